"""The installed command, on real bags and folders."""

import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import yaml
from commands import fisheye3r, path_error, read_trajectory, succeed, write_walk
from plyfile import PlyData
from recordings import compressed_image, flat, write_bag
from typer.testing import CliRunner

from fisheye3r_ros.cli import app, console
from fisheye3r_ros.formats import scene_bag
from fisheye3r_ros.formats.calibration_files import read_calibration
from fisheye3r_ros.formats.images import write_image
from fisheye3r_ros.geometry.transforms import invert, length, to_step
from fisheye3r_ros.jobs import map_recording
from fisheye3r_ros.mapping.mapper import Mapper
from fisheye3r_ros.samples import load_sample


def test_a_calibrated_bag_gives_a_metric_map(tmp_path):
    scene, out = load_sample("drive"), tmp_path / "map"
    scene = replace(scene, views=[view for view in scene.views if 6 <= view.index < 13])
    scene_bag.write_bag(scene, tmp_path / "bag", calibrated=True)
    printed = succeed("map", tmp_path / "bag", "--out", out, "--backbone", "compact", "--save-depth", "--export=all")
    assert printed.startswith("Camera front: /front/image_raw/compressed (plumb_bob lens, on the rig)")

    report = json.loads((out / "report.json").read_text())
    assert (report["metric"], report["scale_source"], report["backbone"]) == (True, "rig", "compact")
    for name, lens in scene.lenses.items():
        camera, views = report["cameras"][name], [view for view in scene.views if view.camera == name]
        assert (camera["fisheye"], camera["frames"], camera["placed"]) == (name != "front", 7, 7)
        assert camera["lens"]["fx"] == pytest.approx(lens.fx)
        stamps, poses = read_trajectory(out, name)
        np.testing.assert_allclose(stamps, [view.stamp / 1e9 for view in views], rtol=0, atol=1e-9)
        true_motion = invert(views[0].world_from_camera) @ views[-1].world_from_camera
        error = to_step(invert(true_motion) @ invert(poses[0]) @ poses[-1])
        assert length(error[:3]) < 0.1 * length(true_motion[:3, 3])
        assert np.degrees(length(error[3:])) < 1
        assert sorted(file.name for file in (out / "depth" / name).iterdir()) == [f"{v.stamp}.npy" for v in views]

    for view in (view for view in scene.views if view.depth_file):
        depth = np.load(out / "depth" / view.camera / f"{view.stamp}.npy")
        true = cv2.resize(view.depth(), depth.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        assert depth.dtype == np.float32
        assert np.nanmedian(np.abs(depth / true - 1)) < 0.2
    heights = PlyData.read(out / "cloud.ply")["vertex"]["z"]
    assert len(heights) == report["points"] > 5000
    assert np.percentile(heights, 15) == pytest.approx(0, abs=0.5)  # the road
    assert len(list(out.glob("colmap/images/*/*.jpg"))) == 21
    grid = yaml.safe_load((out / "nav2/map.yaml").read_text())
    column, row = ((poses[-1, :2, 3] - grid["origin"][:2]) / grid["resolution"]).astype(int)
    assert cv2.imread(str(out / "nav2/map.pgm"), 0)[-1 - row, column] == 254  # free where the car has driven
    found = read_calibration(out / "map_calibration/camchain.yaml", {name: name for name in scene.lenses})
    for name, mount in scene.mounts.items():
        np.testing.assert_allclose(found.mounts[name], mount, atol=1e-6)
    assert cv2.imread(str(out / "preview.png")).std() > 20


def test_a_folder_needs_no_calibration_no_ros_and_no_rosbags(tmp_path):
    views, folder = load_sample("walk").views[:8], tmp_path / "garden [1]"
    folder.mkdir()
    for view in views:
        shutil.copy(view.file, folder / f"Frame {view.index + 5}.JPG")
    (folder / "Frame 99.JPG").touch()
    (tmp_path / "robot.yaml").write_text("backbone: vggt\nfisheye_cameras: [rear]")
    flags = "--config", "robot.yaml", "--backbone", "compact", "--cameras", "garden [1]"
    without_ros = "import sys; sys.modules.update(rosbags=None, rclpy=None)"
    printed = succeed("map", folder, "--out", "map", *flags, cwd=tmp_path, before=without_ros)
    assert "Frame 99.JPG is damaged" in printed
    assert json.loads((tmp_path / "map/report.json").read_text())["metric"] is False
    assert path_error(tmp_path / "map", [replace(view, camera=folder.name) for view in views])[0] < 0.03
    assert not (tmp_path / "map/depth").exists()
    assert "--overwrite" in fisheye3r("map", folder, "--out", tmp_path / "map").stderr


@pytest.mark.slow
def test_places_that_never_join_are_written_apart(tmp_path):
    street = [view for view in load_sample("drive").views if view.camera == "front"]
    (tmp_path / "cut").mkdir()
    for index, view in enumerate(load_sample("walk").views[:12] + street[16:]):
        write_image(tmp_path / f"cut/{index}.jpg", cv2.resize(view.image(), (640, 400)))
    succeed("map", "cut", "--out", "map", "--backbone", "compact", "--save-depth", cwd=tmp_path)
    for folder, indices in (tmp_path / "map", range(12)), (tmp_path / "map/segments/1", range(12, 20)):
        assert json.loads((folder / "report.json").read_text())["cameras"]["cut"]["placed"] == len(indices)
        np.testing.assert_allclose(read_trajectory(folder, "cut")[0], np.array(indices) / 5)
        assert {int(file.stem) // 200_000_000 for file in (folder / "depth/cut").iterdir()} == set(indices)
        assert len(PlyData.read(folder / "cloud.ply")["vertex"]) > 1000


@pytest.mark.slow
def test_blank_images_are_a_failure_with_a_report(tmp_path):
    (tmp_path / "0").mkdir()
    write_image(tmp_path / "0/0.png", flat(0, (160, 120)))
    result = fisheye3r("map", tmp_path / "0", "--out", tmp_path / "map", "--backbone", "compact", "--export=all")
    assert (result.returncode, result.stderr[:31]) == (1, "Error: No frame could be placed")
    assert json.loads((tmp_path / "map/report.json").read_text())["points"] == 0

    (tmp_path / "map/cloud.ply").write_text("an earlier map")
    result = fisheye3r("map", tmp_path / "0", "--out", tmp_path / "map", "--backbone", "compact", "--overwrite")
    assert (result.returncode, "was kept" in result.stderr) == (1, True)
    assert (tmp_path / "map/cloud.ply").read_text() == "an earlier map"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nowhere", "nowhere does not exist. Give a bag"),
        ("cut.mcap", "Cannot read cut.mcap"),
        ("broken", "1.jpg is damaged"),
        ("bag --cameras rear", "no camera or image topic 'rear'. Choose from: left (/left/image_raw/compressed)"),
        ("bag --config typo.yaml", "Did you mean 'backbone'?"),
        ("bag --calibration nothing.yaml", "Cannot read nothing.yaml: No such file"),
        ("bag --export pcd --export las", "Cannot export 'las'"),
        ("bag --load-map typo.yaml", "typo.yaml is not a saved map"),
        ("bag --start 60", "past the end"),
        pytest.param("bag --backbone colmap", "compact", marks=pytest.mark.slow),
    ],
)
def test_a_mistake_gets_one_line(tmp_path, arguments, message):
    write_bag(tmp_path / "bag", [("/left/image_raw/compressed", 1, compressed_image(flat(0)))])
    (tmp_path / "cut.mcap").write_bytes((tmp_path / "bag/bag.mcap").read_bytes()[:200])
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/1.jpg").write_text("not a picture")
    (tmp_path / "typo.yaml").write_text("backbon: compact")
    result = fisheye3r("map", *arguments.split(), "--out", "map", cwd=tmp_path)
    assert result.returncode == 1
    assert len(result.stderr.splitlines()) == 1
    assert message in result.stderr
    assert not (tmp_path / "map").exists()


def test_help_imports_nothing_heavy():
    printed = succeed("map", "--help", before="import sys; sys.modules.update(torch=None, numpy=None, cv2=None)")
    assert "--no-refine" in printed


@pytest.mark.slow
def test_the_demo_maps_both_samples(tmp_path):
    succeed("demo", cwd=tmp_path)
    for name, camera in ("walk", "gopro"), ("drive", "front"):
        views = [view for view in load_sample(name).views if view.camera == camera]
        error, scale = path_error(tmp_path / "out" / name, views)
        assert error < 0.01
    assert scale == pytest.approx(1, abs=0.05)


def test_flags_reach_the_mapper(tmp_path, monkeypatch):
    views, seen = write_walk(tmp_path / "bag", 0, 8), []
    (tmp_path / "masks").mkdir()
    write_image(tmp_path / "masks/gopro.png", np.concatenate([flat(255), flat(0)]))
    model = SimpleNamespace(name="none", tokens=None, device="cpu", warnings=[])
    monkeypatch.setattr(console, "load_model", lambda config: model)
    monkeypatch.setattr(Mapper, "calibrate", lambda mapper, camera, lens, mount, mask: seen.append(mask.mean()))
    monkeypatch.setattr(Mapper, "add", lambda mapper, instant: seen.append(instant.stamp))
    monkeypatch.setattr(map_recording, "Mapper", lambda *given: seen.append(given[2].camera_height) or Mapper(*given))
    monkeypatch.chdir(tmp_path)
    flags = "--start 0.3 --duration 0.4 --masks masks --camera-height 1.4 --time-offsets gopro=2"
    CliRunner().invoke(app, f"map bag --out map {flags}")
    assert seen == [1.4, 0.5, views[2].stamp + 2 * 10**9, views[3].stamp + 2 * 10**9]
