"""Renders a drive of a left, right and front rig, with its truth, in the layout that `formats.scene` reads."""

from __future__ import annotations

import json
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import cv2
import numpy as np
import typer
from scipy.spatial.transform import Rotation

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.images import write_image
from fisheye3r_ros.geometry.lens import KannalaBrandt, Lens, Pinhole
from fisheye3r_ros.geometry.transforms import BODY_FROM_OPTICAL, compose
from fisheye3r_ros.training.raycast import compiled_on_cpu
from fisheye3r_ros.training.render import Renderer
from fisheye3r_ros.training.scenes import KINDS, make_scene
from fisheye3r_ros.training.scenes.layout import Scene

HALF_FIELD = 95  # degrees from a fisheye's axis to the edge of its image circle

LENSES = {
    "front": Pinhole(640, 400, 380, 380, 321.3, 198.2),
    "left": KannalaBrandt(512, 512, 156, 156, 257.1, 254.4, (-0.012, 0.001)),
    "right": KannalaBrandt(512, 512, 152, 152, 253.8, 256.9, (0.009, -0.002)),
}
# A car's cameras: metres forward, left and up from the base, then degrees to the left and downwards.
_MOUNTS = {"front": (1.3, 0, 1.5, 0, 3), "left": (0.6, 0.9, 1.3, 88, 9), "right": (0.6, -0.9, 1.3, -87, 7)}


def render_drive(
    out: Annotated[Path, typer.Argument(help="A new folder.")],
    kind: Annotated[str, typer.Option(help=", ".join(KINDS))] = "street",
    seed: int = 901148,
    instants: Annotated[int, typer.Option(min=2)] = 24,
    length: Annotated[float, typer.Option(help="Metres.")] = 20,
    turn: Annotated[float, typer.Option(help="Degrees to the left, in the first half of the route.")] = 80,
    samples: Annotated[int, typer.Option(min=1, help="Rays along each side of a pixel.")] = 2,
    quality: Annotated[int, typer.Option(help="Of the JPEG files.")] = 85,
    depth_every: Annotated[int, typer.Option(min=1, help="Instants between those with true depth.")] = 8,
    size: Annotated[tuple[int, int] | None, typer.Option(help="Width and height of all cameras' images.")] = None,
    compiled: Annotated[bool, typer.Option(help="Quicker for a long drive. It needs a C++ compiler.")] = False,
) -> None:
    """Render a drive through a procedural scene."""
    if kind not in KINDS:
        raise Fisheye3RError(f"There is no kind of scene '{kind}'. Choose from: {', '.join(KINDS)}.")
    if out.exists():
        raise Fisheye3RError(f"{out} exists already. Choose a new folder.")
    scene = make_scene(kind, seed)
    lenses = {camera: _on_sensor(lens, *size) if size else lens for camera, lens in LENSES.items()}
    circles = {camera: _image_circle(lens) for camera, lens in lenses.items()}
    scale = 1 if np.isinf(scene.ceiling) else 0.4  # indoors, the vehicle is a trolley
    mounts = {camera: _mount(scale * np.array(mount[:3]), *mount[3:]) for camera, mount in _MOUNTS.items()}
    renderer, frames = Renderer(scene), []
    for index, world_from_base in enumerate(_route(scene, instants, length, turn, clearance=1.6 * scale)):
        for camera, lens in lenses.items():
            pose = world_from_base @ mounts[camera]
            with compiled_on_cpu() if compiled else nullcontext():
                image, depth = renderer(lens, pose, samples)
            lit = circles[camera]
            frame = {"camera": camera, "index": index, "file": f"images/{camera}/{index:06d}.jpg"}
            write_image(_new_file(out, frame["file"]), (image * lit[..., None]).astype(np.uint8), quality)
            if index % depth_every == depth_every // 2:
                frame["depth"] = f"depth/{camera}/{index:06d}.png"
                millimetres = np.where((lit == 1) & (depth < 65), 1000 * depth, 0).round().astype(np.uint16)
                png = cv2.imencode(".png", millimetres, [cv2.IMWRITE_PNG_COMPRESSION, 9])[1]
                _new_file(out, frame["depth"]).write_bytes(png.tobytes())
            frames.append(frame | {"timestamp": index / 5, "camera_to_world": pose.round(7).tolist()})
    description = {
        "name": out.name,
        "description": f"{length:g} m with a turn of {turn:g} degrees through the rendered {kind} of seed {seed}.",
        "credit": "Rendered by fisheye3r_ros, with textures from Poly Haven (CC0)",
        "real": False,
        "depth_kind": "range",
        "cameras": {camera: _describe(lens, mounts[camera]) for camera, lens in lenses.items()},
        "frames": frames,
    }
    (out / "scene.json").write_text(json.dumps(description) + "\n")


def _on_sensor(lens: Lens, width: int, height: int) -> Lens:
    """The same field across, with rows added or cut at the top and the bottom."""
    lens = lens.resized(width, round(lens.height * width / lens.width))
    return replace(lens, height=height, cy=lens.cy + (height - lens.height) / 2)


def _mount(position: np.ndarray, yaw: float, pitch: float) -> np.ndarray:
    return compose(Rotation.from_euler("ZY", [yaw, pitch], degrees=True).as_matrix(), position) @ BODY_FROM_OPTICAL


def _route(scene: Scene, count: int, length: float, turn: float, clearance: float) -> np.ndarray:
    """world_from_base along a straight, a turn and a straight, on a suspension that sways a little."""
    rng, along = np.random.default_rng(scene.seed), np.linspace(0, 1, 200)
    bend = np.clip((along - 0.1) / 0.5, 0, 1)
    # Outdoors the route may begin outside the zone, as in a side road.
    reach = replace(scene, zone=(-45, -45, 45, 45)) if np.isinf(scene.ceiling) else scene
    for _ in range(20_000):
        heading = rng.integers(4) * np.pi / 2 + np.radians(turn) * (bend**2 * (3 - 2 * bend) - 1)
        steps = np.stack([np.cos(heading), np.sin(heading), 0 * along], -1) * length / len(along)
        points = np.append(rng.uniform(scene.zone[:2], scene.zone[2:]), 0) + steps.cumsum(0) - steps.sum(0)
        if scene.is_free(points[120::8], clearance).all() and reach.is_free(points[::4], clearance).all():
            chosen = np.linspace(0, len(along) - 1, count)
            x, y, z, yaw = (np.interp(chosen, np.arange(len(along)), values) for values in (*points.T, heading))
            angles = np.column_stack([yaw, rng.normal(0, np.radians(0.3), (count, 2))])
            return compose(Rotation.from_euler("ZYX", angles).as_matrix(), np.column_stack([x, y, z]))
    raise Fisheye3RError(f"Scene {scene.seed} has no room for {length:g} m with this turn. Take less, or another seed.")


def _image_circle(lens: Lens) -> np.ndarray:
    """1 where the lens gives light, fading to 0 at the edge of its field."""
    off_axis = np.degrees(np.arccos(np.clip(lens.rays()[..., 2], -1, 1)))
    return np.nan_to_num(np.clip(HALF_FIELD - off_axis, 0, 1))


def _new_file(folder: Path, name: Any) -> Path:
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    return folder / name


def _describe(lens: Lens, mount: np.ndarray) -> dict[str, Any]:
    fisheye = isinstance(lens, KannalaBrandt)
    terms = dict(zip(("k1", "k2", "k3", "k4"), (*lens.distortion, 0, 0, 0, 0), strict=False)) if fisheye else {}
    return {
        "model": "kannala_brandt" if fisheye else "pinhole",
        "fisheye": fisheye,
        "width": lens.width,
        "height": lens.height,
        "params": {"fx": lens.fx, "fy": lens.fy, "cx": lens.cx, "cy": lens.cy, **terms},
        "camera_to_rig": mount.round(8).tolist(),
        **({"max_angle_deg": HALF_FIELD} if fisheye else {}),
    }


if __name__ == "__main__":
    try:
        typer.run(render_drive)
    except Fisheye3RError as error:
        raise SystemExit(f"Error: {error}") from None
