"""With random weights the network's output is nonsense. Whatever the mapper still puts out must be true."""

import json
import logging
from dataclasses import replace

import numpy as np
import pytest
from plyfile import PlyData
from stand_ins import stand_in, write_stand_in
from typer.testing import CliRunner

from fisheye3r_ros.cli import app
from fisheye3r_ros.formats.scene_bag import write_bag
from fisheye3r_ros.geometry.grids import nearest
from fisheye3r_ros.geometry.transforms import from_quaternion, invert, length, to_step, transform
from fisheye3r_ros.models.tokens import Tokens
from fisheye3r_ros.samples import load_sample

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("backbone", ["mapanything", "vggt", "pi3"])]

DRIVE = load_sample("drive")
SCENE = replace(DRIVE, views=[view for view in DRIVE.views if 8 <= view.index <= 12])
POSES = {(view.camera, view.stamp): view.world_from_camera for view in SCENE.views}
POSES |= {("base_link", stamp): pose @ invert(SCENE.mounts[camera]) for (camera, stamp), pose in POSES.items()}


@pytest.fixture
def folder(backbone, tmp_path):
    write_bag(SCENE, tmp_path / "bag", calibrated=True)
    write_stand_in(backbone, tmp_path / "model.safetensors")
    Tokens.initial(stand_in(backbone)).write(tmp_path / "tokens")
    return tmp_path


def assert_true(poses, points, metric):
    """`poses` are keyed like POSES. Nothing at all is a right answer too, but points need poses."""
    if not poses:
        assert not len(points)
        return
    ours, true = np.array(list(poses.values())), np.array([POSES[key] for key in poses])
    scale = 1 if metric else length(true[:, :3, 3].std(0)) / length(ours[:, :3, 3].std(0))
    ours[:, :3, 3] *= scale
    points, world_from_map = scale * points, true[0] @ invert(ours[0])
    errors = to_step(invert(true) @ world_from_map @ ours)
    assert length(errors[:, :3]).max() < 0.3
    assert np.degrees(length(errors[:, 3:])).max() < 2

    on_a_surface, in_the_sky, seen = np.zeros((3, len(points)), bool)
    for view in SCENE.views:
        if view.depth_file:
            lens, local = SCENE.lenses[view.camera], transform(invert(view.world_from_camera) @ world_from_map, points)
            true = nearest(view.depth(), lens.project(local), (lens.width, lens.height), outside=np.inf)
            seen |= np.isfinite(true)
            in_the_sky |= np.isnan(true) & (local[:, 1] < 0) & (local[:, 2] > 0) & (length(local) < 50)
            on_a_surface |= abs(length(local) / true - 1) < 0.2
    assert in_the_sky.sum() <= 0.05 * len(points)
    assert on_a_surface.sum() >= 0.8 * seen.sum()


@pytest.mark.parametrize("with_tokens", [False, True])
def test_the_command_writes_nothing_unconfirmed(backbone, folder, with_tokens, monkeypatch):
    monkeypatch.setattr(type(stand_in(backbone)), "input_size", lambda *_: (168, 210))  # for the test's speed
    monkeypatch.setattr(logging.getLogger("fisheye3r_ros"), "handlers", [])  # the command sets its own
    out, tokens = folder / "map", folder / "tokens" if with_tokens else "none"
    flags = ["--out", out, "--backbone", backbone, "--weights", folder, "--tokens", tokens, "--device", "cpu"]
    result = CliRunner().invoke(app, ["map", str(folder / "bag"), *map(str, flags)])
    assert result.exit_code == 0 or "No frame could be placed" in str(result.exception), result.exception

    report = json.loads((out / "report.json").read_text())
    assert report["backbone"] == backbone
    assert any("distil" in warning for warning in report["warnings"]) != with_tokens
    for segment in (out, *out.glob("segments/*")):
        poses, points = {}, np.empty((0, 3))
        for path in segment.glob("trajectory/*.tum"):
            for row in (np.array(line.split(), float) for line in path.read_text().splitlines() if line[0] != "#"):
                poses[path.stem, round(row[0] * 1e3) * 10**6] = from_quaternion(row[1:4], row[4:])
        if (segment / "cloud.ply").exists():
            vertices = PlyData.read(segment / "cloud.ply")["vertex"]
            points = np.stack([vertices[axis] for axis in "xyz"], -1)
        assert_true(poses, points, metric=segment == out and report["metric"])


def test_the_node_publishes_nothing_unconfirmed(backbone, folder):
    pytest.importorskip("rclpy", reason="needs ROS 2")
    from node_support import probing, read_cloud

    with probing() as probe:
        model = {"backbone": backbone, "weights": folder, "tokens": folder / "tokens", "device": "cpu"}
        probe.start("replay", folder / "bag", output_dir=folder / "map", window=2, **model)
        probe.finish()
        assert "Traceback" not in probe.log()
        assert f"Backbone {backbone} on cpu" in probe.log()
        links = {child: link for (_, child), link in probe.links().items()}
        clouds = {}
        # The map may turn metric on the way, so each frame and each cloud is judged in its own unit.
        for message in probe.heard["points"] + probe.heard["map"]:
            stamp = message.header.stamp.sec * 10**9 + message.header.stamp.nanosec
            metric = stamp >= min(links.get("base_link", [np.inf]))
            clouds.setdefault("base_link" if metric else "front_unscaled", []).append(read_cloud(message)[0])
        for child in links.keys() | clouds.keys():
            poses = {(child.removesuffix("_unscaled"), at): pose for at, pose in links.get(child, {}).items()}
            points = np.concatenate([np.empty((0, 3)), *clouds.get(child, [])])
            assert_true(poses, points, metric=child == "base_link" or len(poses) == 1)
