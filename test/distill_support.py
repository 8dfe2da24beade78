"""Small inputs for distillation, and a way to run it."""

import json
from pathlib import Path

import cv2
import numpy as np

from fisheye3r_ros import samples
from fisheye3r_ros.config import Distillation
from fisheye3r_ros.formats.images import write_image
from fisheye3r_ros.geometry.lens import Equirectangular
from fisheye3r_ros.jobs.distill.workplace import opened

DRIVE = Path(samples.__file__).parent / "drive"


def short_drive(folder, instants, cameras=("front", "left", "right")):
    """The start of the sample as a labelled scene. Every frame borrows the one depth image that its camera has."""
    scene = json.loads((DRIVE / "scene.json").read_text())
    scene["frames"] = [
        frame | {"file": str(DRIVE / frame["file"]), "depth": str(DRIVE / "depth" / frame["camera"] / "000010.png")}
        for frame in scene["frames"]
        if frame["index"] < instants and frame["camera"] in cameras
    ]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "scene.json").write_text(json.dumps(scene))
    return folder


def panorama_walk(folder, instants):
    """A camera called `ball` in a rendered room."""
    from fisheye3r_ros.geometry.transforms import BODY_FROM_OPTICAL, compose
    from fisheye3r_ros.training.render import Renderer
    from fisheye3r_ros.training.scenes import make_scene

    scene, lens = make_scene("hall", 5), Equirectangular.whole_sphere(512, 256)
    render, mount = Renderer(scene), compose(np.eye(3), np.array([0, 0, 1.2])) @ BODY_FROM_OPTICAL
    (folder / "ball").mkdir(parents=True)
    for index, pose in enumerate(scene.ground_path(instants, 0.6 * instants)):
        write_image(folder / "ball" / f"{index}.jpg", render(lens, pose @ mount, 1)[0])
    return folder


def texture(shift=0, size=(320, 240)):
    """A sharp random picture, seen `shift` pixels further to the right."""
    wide = cv2.resize(
        np.random.default_rng(0).integers(0, 256, (60, 600, 3), np.uint8), None, fx=4, fy=4, interpolation=0
    )
    return wide[: size[1], shift % 2000 : shift % 2000 + size[0]].copy()


def configured(inputs, out, **settings):
    return Distillation().updated({"inputs": list(map(str, inputs)), "out": str(out), "device": "cpu"} | settings)


def distilled(inputs, out, report=lambda progress: None, **settings):
    from fisheye3r_ros.jobs.distill.run import distill

    config = configured(inputs, out, **settings)
    with opened(config) as recordings:
        return distill(config, recordings, report)
