"""Opens an input to learn from: whatever can be mapped, and labelled scenes, TUM RGB-D folders and bags."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from fisheye3r_ros.config import Distillation, InputConfig
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.camera_settings import read_camera_settings
from fisheye3r_ros.formats.files import bag_files, files_in
from fisheye3r_ros.formats.images import depth_from_png
from fisheye3r_ros.formats.labels import Labels
from fisheye3r_ros.formats.recording import open_recording
from fisheye3r_ros.formats.scene import Scene, read_scene
from fisheye3r_ros.formats.shots import Recording, Stretch
from fisheye3r_ros.formats.tum import nanoseconds, read_tum
from fisheye3r_ros.geometry.lens import Pinhole

TUM_LENS = Pinhole(640, 480, 525, 525, 319.5, 239.5)  # the default of the driver that registered its depth
TUM_PER_METRE = 5000


@contextmanager
def open_training_input(path: Path, config: Distillation) -> Iterator[tuple[Recording, Labels | None]]:
    """The labels are None under the scheme that needs none."""
    labelled, start, duration = config.distill.scheme != "ssl", config.distill.start, config.distill.duration or None
    if (path / "scene.json").is_file():
        scene = _within(_scene(path, config.input), Stretch(start, duration))
        recording = scene.recording(calibrated=True)
        settings = read_camera_settings(config.input, recording.cameras, scene.lenses)
        yield settings.applied(recording), _scene_labels(scene) if labelled else None
        return
    with ExitStack() as stack:
        recording, labels = (
            stack.enter_context(open_recording(path, config.input, start=start, duration=duration)),
            None,
        )
        if (path / "groundtruth.txt").is_file() and list(recording.cameras) == ["rgb"] and (path / "depth").is_dir():
            recording.lenses.setdefault("rgb", TUM_LENS)
            labels = _tum_labels(path) if labelled else None
        elif labelled and bag_files(path):
            from fisheye3r_ros.formats.bag import Bag
            from fisheye3r_ros.formats.bag_labels import bag_labels

            bag = stack.enter_context(Bag(path))
            labels = bag_labels(bag, recording.cameras, config.distill, config.input.use_arrival_time)
        elif labelled:
            raise Fisheye3RError(
                f"{path} has no labels. Give a folder with a scene.json, a TUM RGB-D folder or a bag with depth and "
                "poses. Only distilling with the scheme ssl needs none."
            )
        yield recording, labels and _on_corrected_clocks(labels, recording.offsets)


def _on_corrected_clocks(labels: Labels, offsets: dict[str, int]) -> Labels:
    """Depth is stamped by its camera's clock, and poses by the one that the offsets lead to."""
    return replace(labels, depths=lambda name: ((stamp + offsets[name], read) for stamp, read in labels.depths(name)))


def _within(scene: Scene, stretch: Stretch) -> Scene:
    stamps = [view.stamp for view in scene.views]
    span = stretch.span(min(stamps, default=0), max(stamps, default=0))
    return replace(scene, views=[view for view in scene.views if span.holds(view.stamp)])


def _scene(folder: Path, config: InputConfig) -> Scene:
    try:
        scene = read_scene(folder)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise Fisheye3RError(f"{folder / 'scene.json'} is not a scene's description: {error!r}.") from None
    cameras = dict.fromkeys(view.camera for view in scene.views)
    for name in config.image_topics:
        if name not in cameras:
            raise Fisheye3RError(f"There is no camera '{name}' in {folder}. Choose from: {', '.join(cameras)}.")
    return replace(scene, views=[view for view in scene.views if view.camera in (config.image_topics or cameras)])


def _scene_labels(scene: Scene) -> Labels:
    def poses(camera: str) -> list[tuple[int, np.ndarray]]:
        own = [view for view in scene.views if view.camera == camera]
        return [(view.stamp, view.world_from_camera) for view in own if view.world_from_camera is not None]

    return Labels(
        poses,
        lambda camera: [(view.stamp, view.depth) for view in scene.views if view.camera == camera and view.depth_file],
        is_range=True,
        metric=scene.metric,
    )


def _tum_labels(folder: Path) -> Labels:
    def read(file: Path) -> np.ndarray:
        return depth_from_png(np.fromfile(file, np.uint8), TUM_PER_METRE, str(file))

    poses = read_tum(folder / "groundtruth.txt")
    try:
        files = sorted((nanoseconds(file.stem), file) for file in files_in(folder / "depth", (".png",)))
    except (ValueError, ArithmeticError):
        raise Fisheye3RError(f"The images in {folder / 'depth'} must be named after their time in seconds.") from None
    return Labels(lambda _: poses, lambda _: [(stamp, partial(read, file)) for stamp, file in files], is_range=False)
