import errno

import numpy as np
import pytest
from plyfile import PlyData

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.output_folder import check_output, replacing
from fisheye3r_ros.formats.ply import write_ply
from fisheye3r_ros.formats.tum import write_tum
from fisheye3r_ros.geometry.cloud import Cloud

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
