from pathlib import Path

import cv2
import numpy as np
import pytest

from fisheye3r_ros import samples
from fisheye3r_ros.config import InputConfig
from fisheye3r_ros.formats.recording import open_recording
from fisheye3r_ros.formats.scene import read_scene
from fisheye3r_ros.formats.scene_bag import write_bag
from fisheye3r_ros.geometry.transforms import invert, length, transform
from fisheye3r_ros.samples import load_sample


def check_truth(scene):
    """What the front camera sees must lie, by the poses and lenses, where the fisheyes see the same surfaces."""
    front, *sides = (view for view in scene.views if view.depth_file)
    points = (scene.lenses["front"].rays() * front.depth()[..., None])[::8, ::8].reshape(-1, 3)
    for side in sides:
        local = transform(invert(side.world_from_camera) @ front.world_from_camera, points)
        pixels = scene.lenses[side.camera].project(local).astype(np.float32)
        seen = scene.lenses[side.camera].contains(pixels)
        error = cv2.remap(side.depth(), pixels[None, seen], None, cv2.INTER_LINEAR)[0] / length(local[seen]) - 1
        assert np.isfinite(error).sum() > 500
        assert np.nanmedian(np.abs(error)) < 0.01
    bases = [view.world_from_camera @ invert(scene.mounts[view.camera]) for view in (front, *sides)]
    np.testing.assert_allclose(bases, [bases[0]] * 3, atol=1e-5)
    assert bases[0][2, 2] > 0.99


def test_the_samples_stay_under_four_megabytes():
    files = [path for path in Path(samples.__file__).parent.rglob("*.*") if path.suffix != ".pyc"]
    assert sum(path.stat().st_size for path in files) < 4e6


def test_the_drive_agrees_with_its_truth():
    check_truth(load_sample("drive"))


@pytest.mark.slow
def test_a_newly_rendered_drive_agrees_with_its_truth(tmp_path):
    from fisheye3r_ros.training.drive import render_drive

    render_drive(tmp_path / "new", seed=3, instants=2, length=5, turn=20, samples=1, depth_every=2)
    check_truth(read_scene(tmp_path / "new"))


@pytest.mark.parametrize("name", samples.SAMPLES)
def test_a_sample_survives_being_a_bag(tmp_path, name):
    scene = load_sample(name)
    write_bag(scene, tmp_path / "bag", calibrated=True)
    with open_recording(tmp_path / "bag", InputConfig()) as recording:
        shots = list(recording.shots(recording.span))
    assert [(shot.camera, shot.stamp) for shot in shots] == [(view.camera, view.stamp) for view in scene.views]
    assert np.array_equal(shots[-1].decode(), scene.views[-1].image())
    assert recording.lenses == scene.lenses
    assert recording.mounts.keys() == scene.mounts.keys()
    for camera, mount in scene.mounts.items():
        np.testing.assert_allclose(recording.mounts[camera], mount, atol=1e-6)
