"""Each export, read back by the program or library that it is meant for."""

import os
import re
import shutil
import struct
import subprocess
import tracemalloc
from html.parser import HTMLParser

import cv2
import numpy as np
import pytest
import yaml
from rosbags.highlevel import AnyReader

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats import map_bag, ply
from fisheye3r_ros.formats.messages import stamp_of
from fisheye3r_ros.formats.pcd import write_pcd
from fisheye3r_ros.formats.tf_tree import pose_of
from fisheye3r_ros.formats.trajectory import Trajectory
from fisheye3r_ros.formats.tum import write_tum
from fisheye3r_ros.frames import Frame
from fisheye3r_ros.geometry.cloud import Cloud
from fisheye3r_ros.geometry.lens import DoubleSphere, Equirectangular, KannalaBrandt, Pinhole
from fisheye3r_ros.geometry.transforms import from_step, invert, transform
from fisheye3r_ros.jobs.exports import chosen_exports, write_exports
from fisheye3r_ros.mapping.occupancy import OccupancyGrid
from fisheye3r_ros.mapping.results import Segment

RANDOM = np.random.default_rng(0)
CLOUD = Cloud(
    RANDOM.normal(size=(250, 3)).astype(np.float32),
    RANDOM.integers(0, 256, (250, 3), np.uint8),
    RANDOM.integers(0, 2, 250, np.uint8),
)
STAMPS = [1757502238_002_648_699 + 10**8 * index for index in range(4)]
LENSES = {
    "ideal": Pinhole(64, 48, 50, 51, 31, 24),
    "front": Pinhole(64, 48, 50, 51, 31, 24, (-0.1, 0.02, 0.001, -0.002, 0)),
    "rational": Pinhole(64, 48, 50, 51, 31, 24, (0.1, 0.02, 0.001, 0.002, 0.003, 0.2, 0.01, 0.001)),
    "left eye": KannalaBrandt(64, 48, 25, 26, 32, 23, (0.02, -0.003)),
    "sphere": DoubleSphere(64, 48, 20, 20, 32, 23, (-0.2, 0.6)),
    "all_round": Equirectangular.whole_sphere(64, 32),
}
TRAJECTORIES = {camera: Trajectory(STAMPS, from_step(RANDOM.normal(size=(4, 6)))) for camera in LENSES}
OFFLINE_BROWSER = (
    "--headless --disable-quic --no-first-run --disable-background-networking --disable-component-update "
    "--disable-sync --use-angle=swiftshader --enable-unsafe-swiftshader --dump-dom"
)


def export(name, folder, trajectories=TRAJECTORIES, frames=(), grid=None, cloud=CLOUD):
    (folder / "trajectory").mkdir()
    return write_exports([name], folder, Segment([], cloud, "rig", grid=lambda: grid), trajectories, LENSES, frames)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(ply, "CHUNK", 100)
    monkeypatch.setattr(map_bag, "CHUNK", 100)


def test_exports_are_chosen_as_people_type_them():
    assert chosen_exports(["HTML", "ply", "pcd"]) == ["pcd", "html"]
    assert len(chosen_exports(["all"])) == 6
    with pytest.raises(Fisheye3RError, match=r"'las'\. Choose from: pcd, kitti"):
        chosen_exports(["pcd", "las"])


def test_a_pcd_is_laid_out_as_pcl_reads_it(tmp_path, small_chunks):
    export("pcd", tmp_path)
    header, _, body = (tmp_path / "cloud.pcd").read_bytes().partition(b"DATA binary\n")
    assert {"FIELDS x y z rgb", "SIZE 4 4 4 4", "WIDTH 250", "POINTS 250"} < set(header.decode().splitlines())
    rows = list(struct.iter_unpack("<fffI", body))
    assert [list(row[:3]) for row in rows] == CLOUD.points.tolist()
    assert [[row[3] >> shift & 255 for shift in (16, 8, 0)] for row in rows] == CLOUD.colours.tolist()


@pytest.mark.parametrize("write", [ply.write_ply, write_pcd])
def test_a_cloud_is_written_in_less_memory_than_it_takes(write, tmp_path, monkeypatch):
    monkeypatch.setattr(ply, "CHUNK", 10_000)
    cloud = CLOUD[np.arange(500_000) % len(CLOUD)]
    tracemalloc.start()
    write(tmp_path / "cloud", cloud)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (tmp_path / "cloud").stat().st_size / 10


def test_nav2_reads_each_cell_where_and_as_the_grid_has_it(tmp_path):
    cells = np.int8([[0, 0, 100], [-1, 0, 0]])
    assert not export("nav2", tmp_path, grid=OccupancyGrid(cells, 0.05, (-1e-5, 2.5, 0.1)))
    description = yaml.safe_load((tmp_path / "nav2/map.yaml").read_text())
    assert (description["resolution"], description["origin"], description["negate"]) == (0.05, [-1e-5, 2.5, 0], 0)
    # The rule of Nav2's map server, for which the origin is the picture's lower left corner.
    occupancy = 1 - cv2.imread(str(tmp_path / "nav2" / description["image"]), 0)[::-1] / 255
    rules = [occupancy > description["occupied_thresh"], occupancy < description["free_thresh"]]
    np.testing.assert_array_equal(np.select(rules, [100, 0], -1), cells)


def test_a_map_without_metres_gets_a_warning_for_a_nav2_map(tmp_path):
    assert "needs metres" in export("nav2", tmp_path)[0]
    assert not (tmp_path / "nav2").exists()


def test_the_bag_holds_every_pose_and_every_point_in_order_of_time(tmp_path, small_chunks):
    export("mcap", tmp_path)
    with AnyReader([tmp_path / "map_bag"]) as bag:
        entries = [(c.topic, time, bag.deserialize(data, c.msgtype)) for c, time, data in bag.messages()]
        latched = [c.topic for c in bag.connections if c.ext.offered_qos_profiles]
    links = [message.transforms[0] for topic, _, message in entries if topic == "/tf"]
    front = [link for link in links if (link.header.frame_id, link.child_frame_id) == ("map", "front_optical")]
    assert [stamp_of(link) for link in front] == STAMPS
    np.testing.assert_allclose([pose_of(link) for link in front], TRAJECTORIES["front"].poses, atol=1e-9)
    parts = [message for topic, _, message in entries if topic == "/fisheye3r/points"]
    points = np.concatenate([part.data.reshape(part.width, part.point_step) for part in parts])
    offsets = {field.name: field.offset for field in parts[0].fields}
    np.testing.assert_array_equal(points[:, offsets["x"] :][:, :12].copy().view("<f4"), CLOUD.points)
    np.testing.assert_array_equal(points[:, offsets["rgb"] :][:, 2::-1], CLOUD.colours)
    assert [(time, message.width) for topic, time, message in entries if topic in latched] == [(STAMPS[0], 100)]


@pytest.mark.slow
def test_evo_reads_both_kinds_of_trajectory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))  # evo writes its settings when it is imported
    from evo.tools import file_interface

    export("kitti", tmp_path)
    write_tum(tmp_path / "front.tum", STAMPS, TRAJECTORIES["front"].poses)
    tum = file_interface.read_tum_trajectory_file(tmp_path / "front.tum")
    np.testing.assert_allclose(tum.timestamps, np.array(STAMPS) / 1e9, rtol=0, atol=1e-6)
    for trajectory in tum, file_interface.read_kitti_poses_file(tmp_path / "trajectory/front.kitti"):
        assert trajectory.check()[0]
        np.testing.assert_allclose(trajectory.poses_se3, TRAJECTORIES["front"].poses, atol=1e-7)


@pytest.mark.slow
def test_colmap_projects_points_to_the_pixels_that_we_do(tmp_path):
    pycolmap = pytest.importorskip("pycolmap")
    red = np.full((96, 128, 3), (255, 0, 0), np.uint8)
    frames = [Frame(camera, stamp, red) for camera in LENSES for stamp in [1, *STAMPS]]
    assert export("colmap", tmp_path, frames=frames) == ["The COLMAP model leaves out the panorama camera 'all_round'."]
    model = pycolmap.Reconstruction(tmp_path / "colmap/sparse/0")
    assert model.num_reg_images() == len(list(tmp_path.glob("colmap/images/*/*"))) == 20
    np.testing.assert_array_equal([model.points3D[index + 1].xyz for index in range(250)], CLOUD.points)
    np.testing.assert_array_equal([model.points3D[index + 1].color for index in range(250)], CLOUD.colours)
    for image in model.images.values():
        camera, stamp = image.name.replace("%20", " ").removesuffix(".jpg").split("/")
        lens, pose = LENSES[camera], TRAJECTORIES[camera].poses[STAMPS.index(int(stamp))]
        points = transform(pose, 3 * lens.rays(3, 3).reshape(-1, 3))
        ours = lens.project(transform(invert(pose), points))
        theirs = [image.project_point(point) - 0.5 for point in points]
        np.testing.assert_allclose(theirs, ours, atol=0.05 if camera == "sphere" else 1e-6)
        picture = cv2.imread(str(tmp_path / "colmap/images" / image.name))
        assert picture.shape[1::-1] == (image.camera.width, image.camera.height)
        np.testing.assert_allclose(picture[0, 0], (0, 0, 255), atol=2)


class _Legend(HTMLParser):
    def __init__(self):
        super().__init__()
        self.names, self.tags, self._inside = [], set(), False

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self._inside = ("class", "legendtext") in attributes

    def handle_data(self, data):
        self.names += [data] * self._inside


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_with_no_network_draws_the_page_and_names_stay_text(tmp_path):
    name = '</script><img src=x onerror="document.title=1"><b>é</b> &amp; %{x} $x$ {plot}'
    green = Cloud(CLOUD.points, np.tile(np.uint8([0, 255, 0]), (250, 1)), CLOUD.cameras)
    export("html", tmp_path, {name: TRAJECTORIES["front"]}, cloud=green)
    flags = OFFLINE_BROWSER.split() + ["--no-sandbox"] * (os.geteuid() == 0)
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path}", f"--screenshot={tmp_path}/s.png"]
    command = ["chromium", *flags, (tmp_path / "map.html").as_uri()]
    document = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=180).stdout
    page = _Legend()
    page.feed(document)
    assert page.names == ["cloud", name]
    assert not page.tags & {"img", "b", "link"}
    assert "<title>fisheye3r map</title>" in document
    buttons = re.findall(r'<button[^<>]* data-title="([^"]*)"', document)
    assert len(buttons) == 4  # and so none that uploads the map
    blue, green, red = cv2.imread(str(tmp_path / "s.png")).astype(int).transpose(2, 0, 1)
    assert (green > 60 + np.maximum(red, blue)).sum() > 200
