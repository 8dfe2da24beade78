"""The file that users keep: it opens for good, and whatever else it may hold does no harm."""

import json
from zipfile import ZipFile

import numpy as np
import pytest
from commands import read_points, read_report, read_trajectory, snapshot, succeed, write_walk
from saved_maps import VERSION_1, opened
from scipy.spatial import cKDTree

import fisheye3r_ros
from fisheye3r_ros.config import MappingConfig
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.saved_map import open_saved_map, write_saved_map
from fisheye3r_ros.frames import Frame, Instant
from fisheye3r_ros.geometry.transforms import length
from fisheye3r_ros.jobs.saving import load_map
from fisheye3r_ros.mapping.mapper import Mapper
from fisheye3r_ros.mapping.occupancy import FREE
from fisheye3r_ros.samples import load_sample

RECORDS = {"index": b"{}", "records/0": bytes(range(256)), "../é": b""}


def read_all(path):
    with open_saved_map(path) as saved:
        return {name: saved.read(name) for name in RECORDS}, saved.notes


def test_a_map_is_found_by_its_file_or_its_folder(tmp_path):
    write_saved_map(tmp_path / "map.f3r", RECORDS.items(), {"frames": 3})
    assert read_all(tmp_path) == read_all(tmp_path / "map.f3r") == (RECORDS, {"frames": 3})


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"header.json": json.dumps({"format": "fisheye3r map", "version": 2})}, "version 2.*Upgrade"),
        ({"header.json": json.dumps({"format": "another program's", "version": 1})}, "not a saved map"),
        ({"data.pkl": "torch's files are zips too"}, "not a saved map"),
        ({"header.json": json.dumps({"format": "fisheye3r map", "version": 1, "notes": {}})}, "damaged.*index"),
    ],
)
def test_other_files_are_refused_for_what_they_are(tmp_path, entries, message):
    with pytest.raises(Fisheye3RError, match="no saved map"):
        read_all(tmp_path)
    with ZipFile(tmp_path / "map.f3r", "w") as archive:
        for name, text in entries.items():
            archive.writestr(name, text)
    with pytest.raises(Fisheye3RError, match=message):
        read_all(tmp_path)


def test_no_cut_and_no_flipped_byte_passes_for_another_map(tmp_path):
    write_saved_map(file := tmp_path / "map.f3r", RECORDS.items())
    whole, refused = file.read_bytes(), 0
    for at in range(len(whole)):
        file.write_bytes(whole[:at])
        with pytest.raises(Fisheye3RError, match="damaged" if at > 64 else None):
            read_all(file)
        file.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :])
        try:
            assert read_all(file) == (RECORDS, {})
        except Fisheye3RError:
            refused += 1
    assert refused > len(whole) / 2


def test_a_map_of_version_1_opens_whole():
    (segment,) = opened(VERSION_1).finish()
    assert (segment.scale_source, len(segment.cloud) > 40_000) == ("height", True)
    np.testing.assert_allclose(np.median(segment.cloud.points, axis=0), [4.76, 1.99, -1.07], atol=0.4)
    assert (segment.grid().cells == FREE).any()
    (segment,) = opened(VERSION_1, resume=True).finish()
    np.testing.assert_allclose(segment.placements[0].map_from_camera[:3, 3], 0, atol=1e-3)


def test_a_camera_finds_itself_in_a_map_of_version_1():
    walk, mapper = load_sample("walk"), Mapper(fisheye3r_ros.load("compact"), ["gopro"], MappingConfig())
    mapper.calibrate("gopro", walk.lenses["gopro"])
    load_map(mapper, VERSION_1)
    for view in walk.views[2:5]:
        mapper.add(Instant((Frame("gopro", view.stamp, view.image()),)))
    (segment,) = mapper.finish()
    np.testing.assert_allclose(segment.placements[-1].map_from_camera[:3, 3], [0.874, 0.084, -0.021], atol=0.05)


@pytest.mark.slow
def test_a_map_is_extended_in_its_own_folder_and_nothing_is_lost(tmp_path):
    views, out = write_walk(tmp_path / "bag", 0, 16), tmp_path / "map"
    seconds = [(view.stamp - views[0].stamp) / 1e9 for view in views]
    succeed("map", "bag", "--out", out, "--backbone", "compact", "--duration", seconds[9], cwd=tmp_path)
    earlier, before, cloud = snapshot(out), read_trajectory(out, "gopro")[1][:, :3, 3], read_points(out)

    flags = "--start", seconds[6], "--load-map", "map", "--overwrite"
    succeed("map", "bag", "--out", out, "--backbone", "compact", *flags, cwd=tmp_path)
    assert snapshot(out / "earlier/1") == earlier
    after, size = read_trajectory(out, "gopro")[1][:, :3, 3], length(before[-1] - before[0])
    assert (len(after), read_report(out)["segments"]) == (10, 1)
    assert length(after[:3] - before[6:]).max() < 0.02 * size
    gaps = cKDTree(read_points(out)).query(cloud[::50])[0] / length(cloud[::50] - before[4])
    assert np.percentile(gaps, 90) < 0.03  # of the range: the first cloud is still there
