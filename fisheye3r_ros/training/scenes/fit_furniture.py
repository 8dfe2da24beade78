"""Makes `assets/furniture.npz` and its credits: the meshes of Sweet Home 3D's libraries, as primitives."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated
from zipfile import ZipFile

import cv2
import numpy as np
import typer

from fisheye3r_ros.training.scenes.catalogue import FILE
from fisheye3r_ros.training.scenes.fitting import fit

LICENCES = {
    "BlendSwap-CC-0": "[CC0](https://creativecommons.org/publicdomain/zero/1.0/)",
    "BlendSwap-CC-BY": "[CC BY 3.0](https://creativecommons.org/licenses/by/3.0/)",
    "KatorLegaz": "[CC BY 3.0 US](https://creativecommons.org/licenses/by/3.0/us/)",
    "Reallusion": "[CC BY 3.0 US](https://creativecommons.org/licenses/by/3.0/us/)",
    "Scopia": "[CC BY 3.0](https://creativecommons.org/licenses/by/3.0/)",
}
INDOORS = "(Kitchen|Office|Miscellaneous|Living room|Bedroom|Lights|Bathroom)/"
# The first that suits: group, "category/name", least and greatest size in metres, primitives, largest mesh in MB.
GROUPS = (
    ("person", "Characters/(Female|Male|Boy|Girl|Holding|Mannequin)", 1.4, 2, 32, 3),
    ("vehicle", "Vehicles/", 2.5, 6.5, 48, 5),
    ("outdoor", "Vehicles/|Exterior/(?!.*(?i:hedge|bush|pool|pine))", 0.55, 2.6, 24, 1),
    ("plant", "Living room/.*(?i:plant|ficus|yucca|lily|tulips|flowers|orchids|bonsai|spathi)", 0.2, 2, 20, 2),
    ("seat", INDOORS + ".*(?i:chair|stool)", 0.4, 1.2, 24, 1),
    ("small", INDOORS, 0.09, 0.5, 12, 0.5),
    ("furniture", INDOORS + "(?!.*(?i:glass|shower|curtain|mat|rug|carpet|cook))", 0.55, 2.6, 24, 0.5),
)
POINTS = 5000
Z_UP = np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]])
CREDITS = """# Credits for `furniture.npz`

Models from the furniture libraries of [Sweet Home 3D](https://www.sweethome3d.com), version 1.8, by
Emmanuel Puybaret / eTeks, Scopia Visual Interfaces Systems, s.l. (http://www.scopia.es) and the authors below.
They are changed: each is approximated by boxes, cylinders and ellipsoids of one colour each.
With Debian's `sweethome3d-furniture` installed, `python -m fisheye3r_ros.training.scenes.fit_furniture` makes both
files.

| Library | Licence | Author | Models |
|---|---|---|---|
"""


def _entries(library: ZipFile) -> list[dict[str, str]]:
    entries: dict[str, dict[str, str]] = defaultdict(dict)
    text = library.read("PluginFurnitureCatalog.properties").decode("unicode_escape")
    for key, number, value in re.findall(r"^(\w+)#(\d+)=(.*?)\r?$", text, re.MULTILINE):
        entries[number][key] = value
    return list(entries.values())


def _statements(library: ZipFile, name: str) -> Iterator[list[str]]:
    return filter(None, map(str.split, library.read(name).decode("latin1").splitlines()))


def _skins(library: ZipFile, name: str) -> dict[str, np.ndarray]:
    """Each material of an MTL file as an RGB image; a plain colour is one pixel."""
    skins: dict[str, np.ndarray] = {}
    material, stored = "", library.namelist()
    for word, *rest in _statements(library, name) if name in stored else ():
        if word == "newmtl":
            material = " ".join(rest)
        elif word == "Kd":
            skins.setdefault(material, np.array([[rest[:3]]], float))
        elif word == "map_Kd" and (file := posixpath.join(posixpath.dirname(name), rest[-1])) in stored:
            image = cv2.imdecode(np.frombuffer(library.read(file), np.uint8), cv2.IMREAD_COLOR)
            skins[material] = cv2.resize(np.asarray(image), (64, 64), interpolation=cv2.INTER_AREA)[..., ::-1] / 255
    return skins


def _surface(library: ZipFile, entry: dict[str, str], size: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Points spread evenly over an OBJ model that stands on the origin, their colours, and their materials."""
    name, material = entry["model"][1:], ""
    skins: dict[str, np.ndarray] = {}
    vertices, texels, faces, materials = [], [["0", "0"]], [], []
    for word, *rest in _statements(library, name):
        if word == "v":
            vertices.append(rest[:3])
        elif word == "vt":
            texels.append(rest[:2])
        elif word == "f":
            for second in range(1, len(rest) - 1):
                faces.append((rest[0], rest[second], rest[second + 1]))
                materials.append(material)
        elif word == "usemtl":
            material = " ".join(rest)
        elif word == "mtllib":
            skins = _skins(library, posixpath.join(posixpath.dirname(name), rest[-1]))
    indices = np.array([[int(corner.partition("/")[0]) - 1 for corner in face] for face in faces])
    turn = np.array(entry.get("modelRotation", "1 0 0 0 1 0 0 0 1").split(), float).reshape(3, 3)
    corners = (np.array(vertices, float) @ (Z_UP @ turn).T)[indices]
    corners = ((corners - corners.min((0, 1))) / np.ptp(corners, axis=(0, 1)) - (0.5, 0.5, 0)) * size
    areas = np.linalg.norm(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]), axis=1)
    rng = np.random.default_rng(0)
    chosen, weights = rng.choice(len(faces), POINTS, p=areas / areas.sum()), rng.dirichlet((1, 1, 1), POINTS)[..., None]
    mapped = [[int((corner + "/").split("/")[1] or 0) for corner in faces[face]] for face in chosen]
    u, v = ((np.array(texels, float)[mapped] * weights).sum(1) % 1).T
    (names, labels), colours = np.unique(np.array(materials)[chosen], return_inverse=True), np.empty((POINTS, 3))
    for label, material in enumerate(names):
        skin, own = skins.get(material, np.full((1, 1, 3), 0.7)), labels == label
        colours[own] = skin[((1 - v[own]) * (len(skin) - 1)).astype(int), (u[own] * (len(skin) - 1)).astype(int)]
    return (corners[chosen] * weights).sum(1), colours, labels


def fit_libraries(folder: Annotated[Path, typer.Argument()] = Path("/usr/share/sweethome3d/furniture")) -> None:
    """Fit the libraries in a folder, and write the asset and its credits."""
    groups, sizes, parts, authors = [], [], [], defaultdict(list)
    for title, licence in LICENCES.items():
        with ZipFile(folder / f"{title}.sh3f") as library:
            for entry in _entries(library):
                size = np.array([float(entry[side]) for side in ("width", "depth", "height")]) / 100
                for group, pattern, least, greatest, count, megabytes in GROUPS:
                    if re.match(pattern, f"{entry['category']}/{entry['name']}") and least <= size.max() <= greatest:
                        if "elevation" not in entry and library.getinfo(entry["model"][1:]).file_size < megabytes * 1e6:
                            groups.append(group)
                            sizes.append(size)
                            parts.append(fit(*_surface(library, entry, size), count))
                            authors[f"{title} | {licence} | {entry['creator']}"].append(entry["name"])
                        break
    counts, table = [len(rows) for rows in parts], np.concatenate(parts).astype(np.float16)
    np.savez_compressed(FILE, groups=groups, sizes=sizes, counts=counts, parts=table)
    rows = (f"| {source} | {', '.join(sorted(set(names)))} |\n" for source, names in authors.items())
    FILE.with_suffix(".md").write_text(CREDITS + "".join(rows), encoding="utf-8")


if __name__ == "__main__":
    typer.run(fit_libraries)
