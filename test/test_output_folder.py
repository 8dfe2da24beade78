import errno
import json
from types import SimpleNamespace

import numpy as np
import pytest
from plyfile import PlyData

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.output_folder import check_output, replacing
from fisheye3r_ros.formats.ply import write_ply
from fisheye3r_ros.formats.tum import write_tum
from fisheye3r_ros.frames import Frame
from fisheye3r_ros.geometry.cloud import Cloud
from fisheye3r_ros.geometry.lens import Pinhole
from fisheye3r_ros.jobs.saving import save_map
from fisheye3r_ros.mapping.results import CameraSummary, DepthImage, Placement, Segment

FIRST = {"report.json": "1", "trajectory/left.tum": "1", "depth/left/5.npy": "1", "segments/1/cloud.ply": "1"}
SECOND = {"report.json": "2", "trajectory/front.tum": "2"}


def put(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def save(folder, files, overwrite=False, failure=None):
    with replacing(folder, overwrite) as scratch:
        put(scratch, files)
        if failure:
            raise failure


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".fisheye3r")
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def test_an_earlier_result_goes_whole_and_only_when_asked_and_other_files_stay(tmp_path):
    save(tmp_path, FIRST)
    theirs = {"notes.txt": "mine", "trajectory/truth.tum": "mine"}
    put(tmp_path, theirs)
    with pytest.raises(Fisheye3RError, match=r"earlier map.*--overwrite"):
        save(tmp_path, SECOND)
    assert contents(tmp_path) == FIRST | theirs
    save(tmp_path, SECOND, overwrite=True)
    assert contents(tmp_path) == SECOND | theirs
    assert not (tmp_path / "segments").exists()
    with pytest.raises(Fisheye3RError, match=r"truth\.tum is in the way"):
        save(tmp_path, {"trajectory/truth.tum": "3"}, overwrite=True)
    assert contents(tmp_path) == SECOND | theirs


@pytest.mark.parametrize("name", ["cloud.ply", "depth/000001.png"])
def test_files_of_other_programs_are_never_overwritten(tmp_path, name):
    put(tmp_path, {name: "mine"})
    with pytest.raises(Fisheye3RError, match="not written by fisheye3r"):
        check_output(tmp_path, overwrite=True)


@pytest.mark.parametrize(
    ("failure", "seen"), [(OSError(errno.ENOSPC, "No space"), Fisheye3RError), (KeyboardInterrupt(), KeyboardInterrupt)]
)
def test_a_failed_save_leaves_the_earlier_result(tmp_path, failure, seen):
    save(tmp_path, FIRST)
    with pytest.raises(seen):
        save(tmp_path, SECOND, overwrite=True, failure=failure)
    assert contents(tmp_path) == FIRST


def test_a_file_cannot_be_the_folder(tmp_path):
    put(tmp_path, {"map": ""})
    with pytest.raises(Fisheye3RError, match=r"Cannot write to .*map"):
        check_output(tmp_path / "map", overwrite=False)


def test_another_library_reads_the_cloud(tmp_path):
    cloud = Cloud(np.float32([[1, 2, 3], [4, 5, 6.5]]), np.uint8([[7, 8, 9], [10, 11, 255]]), np.uint8([0, 1]))
    write_ply(tmp_path / "cloud.ply", cloud)
    vertices = PlyData.read(tmp_path / "cloud.ply")["vertex"].data
    assert vertices.dtype.names == ("x", "y", "z", "red", "green", "blue")
    assert vertices.tolist() == [(1, 2, 3, 7, 8, 9), (4, 5, 6.5, 10, 11, 255)]


def test_a_trajectory_keeps_every_nanosecond(tmp_path):
    half_turn = np.array([[[-1.0, 0, 0, 1], [0, -1, 0, 2], [0, 0, 1, 3.5], [0, 0, 0, 1]]])
    write_tum(tmp_path / "a.tum", [1757502238_002_648_699], half_turn)
    assert (tmp_path / "a.tum").read_text() == "1757502238.002648699 1 2 3.5 0 0 1 0\n"


def test_an_earlier_result_can_be_set_aside_whole_and_is_then_never_touched(tmp_path):
    save(tmp_path, FIRST)
    for _ in range(2):
        with replacing(tmp_path, overwrite=True, keep_earlier=True) as scratch:
            put(scratch, SECOND)
    save(tmp_path, {"report.json": "3"}, overwrite=True)
    assert (contents(tmp_path / "earlier/1"), contents(tmp_path / "earlier/2")) == (FIRST, SECOND)
    assert {path.name for path in tmp_path.iterdir()} == {"report.json", "earlier", ".fisheye3r"}


def test_two_runs_cannot_share_a_folder_and_a_killed_one_leaves_nothing_for_long(tmp_path):
    put(tmp_path, {".unfinished-killed/cloud.ply": "half"})
    with replacing(tmp_path, overwrite=False) as scratch:
        put(scratch, FIRST)
        with pytest.raises(Fisheye3RError, match="Another run is writing"):
            save(tmp_path, SECOND)
    assert contents(tmp_path) == FIRST


def test_neither_the_list_of_files_nor_a_link_leads_outside_the_folder(tmp_path):
    out, outside = tmp_path / "map", tmp_path / "outside"
    put(outside, {"5.npy": "mine"})
    save(out, {"report.json": "1", "depth/front/5.npy": "1"})
    (out / "depth/left").symlink_to(outside)
    listed = ["depth/front/5.npy", "depth/left/5.npy", "../outside/5.npy", str(outside / "5.npy"), "report.json"]
    (out / ".fisheye3r").write_text(json.dumps({"files": listed}))
    with pytest.raises(Fisheye3RError, match="in the way"):
        save(out, {"depth/left/6.npy": "2"}, overwrite=True)
    save(out, SECOND, overwrite=True)
    assert contents(outside) == {"5.npy": "mine"}


def test_no_name_of_a_camera_leads_outside_the_folder(tmp_path):
    names = ["../../../up", str(tmp_path / "absolute"), "..", "a\\..\\b\0", "long" * 100]
    placements = [Placement(name, stamp, np.eye(4)) for name in names for stamp in (1, 2)]
    points = np.random.default_rng(0).normal(size=(100, 3)).astype(np.float32)
    cloud = Cloud(points, np.zeros((100, 3), np.uint8), np.zeros(100, np.uint8))
    mapper = SimpleNamespace(
        finish=lambda: [Segment(placements, cloud, "height", loops=2), Segment(placements[:2], cloud, "network")],
        summary=lambda: dict.fromkeys(names, CameraSummary(False, 2, Pinhole(8, 6, 5, 5, 4, 3), True, np.eye(4))),
        depth_images=lambda keyframes_only: [DepthImage(name, 1, 0, np.ones((6, 8))) for name in names],
        records=tuple,
        metric=True,
        warnings=[],
    )
    model, out = SimpleNamespace(name="", tokens=None, device="cpu", warnings=[]), tmp_path / "a/b/c/map"
    frames = [Frame(name, 1, np.zeros((6, 8, 3), np.uint8)) for name in names]
    save_map(mapper, model, out, seconds=0, exports=["kitti", "colmap"], frames=lambda *_: frames, save_depth=True)
    assert all(out in path.parents for path in tmp_path.rglob("*") if path.is_file())
    for pattern in "trajectory/*.tum", "trajectory/*.kitti", "depth/*/1.npy", "colmap/images/*/1.jpg":
        assert len(list(out.glob(pattern))) == len(names)
    reports = [json.loads((place / "report.json").read_text()) for place in (out, out / "segments/1")]
    assert [(r["metric"], r["scale_source"], r["loops"]) for r in reports] == [
        (True, "height", 2),
        (False, "network", 0),
    ]
