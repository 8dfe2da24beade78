"""Whole recordings through `fisheye3r map` at its default settings, scored against their truth."""

import json
import subprocess
import sys

import numpy as np
import pytest
from commands import read_report, read_trajectory, succeed
from dense_checks import check_chassis, check_hall_grid

from fisheye3r_ros.geometry.transforms import length

pytestmark = pytest.mark.slow

CALIBRATED, STREET = ["--calibrated"], ["--cameras", "front,front_left,front_right"]
DENSE = {"depth_cover": 0.7, "complete": 0.8}
EXACT = {"ate_percent": 0.1, "scale_error": 0.01, "depth_rel": 0.04, "floaters": 0.03, "depth_scale_error": 0.05}


def tool(shared, name, *arguments):
    command = [sys.executable, shared / "tools" / name, *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


def mapped(shared, folder, recording, bag_flags=(), map_flags=()):
    tool(shared, "make_bag.py", shared / "data" / recording, folder / "bag", *bag_flags)
    succeed("map", folder / "bag", "--out", folder / "map", "--device", "cpu", *map_flags)
    return folder / "map"


@pytest.mark.parametrize(
    ("recording", "flags", "least", "most"),
    [
        ("rendered_hall", CALIBRATED, {"auc30": 0.99, "precise": 0.9, **DENSE}, EXACT),
        ("gopro_walk", [], {"auc30": 0.9}, {"ate_percent": 0.3}),
        ("robot_floor_front", [], {"auc30": 0.93}, {}),
        ("aria_gen2_office", [], {"auc30": 0.8}, {}),
        ("pandaset_street", STREET, {"auc30": 0.9}, {"depth_rel": 0.12, "depth_scale_error": 0.05}),
        ("sevenscenes_kitchen", [], {"auc30": 0.8, "precise": 0.85, **DENSE}, {"depth_rel": 0.08}),
        ("strecha_fountain", [], {"auc30": 0.97}, {}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_scores(shared, tmp_path, recording, flags, least, most):
    out = mapped(shared, tmp_path, recording, flags, ["--save-depth", "--export", "nav2"])
    score = json.loads(tool(shared, "score.py", shared / "data" / recording, out, *STREET * (flags is STREET)))
    assert score["placed"] == 1
    assert {name: score[name] for name in least if score[name] < least[name]} == {}
    assert {name: score[name] for name in most if score[name] > most[name]} == {}
    if check := {"rendered_hall": check_hall_grid, "robot_floor_front": check_chassis}.get(recording):
        check(shared / "data" / recording, out)


def test_unknown_fisheyes_are_mapped_without_tokens_through_virtual_views(shared, tmp_path):
    out = mapped(shared, tmp_path, "rendered_hall", map_flags=["--tokens", "none", "--duration", "1.9"])
    score, cameras = (
        json.loads(tool(shared, "score.py", shared / "data/rendered_hall", out)),
        read_report(out)["cameras"],
    )
    assert {name: (camera["fisheye"], camera["placed"]) for name, camera in cameras.items()} == {
        "front": (False, 10),
        "left": (True, 10),
        "right": (True, 10),
    }
    assert score["auc30"] > 0.8 * (30 * 29) / (270 * 269)  # the share of all pairs that these frames make


def test_two_laps_of_four_corridors_land_on_each_other(shared, tmp_path):
    """The pictures jump at every corner, so each corridor is a segment."""
    out = mapped(shared, tmp_path, "unlabelled_corridors")
    segments = [out, *out.glob("segments/*")]
    assert len(segments) == 4
    for segment in segments:
        stamps, poses = read_trajectory(segment, "loop")
        first_lap = stamps < 1007.9
        first, later = poses[first_lap, :3, 3], poses[~first_lap, :3, 3]
        assert min(len(first), len(later)) >= 4
        axis = np.linalg.svd(first - first.mean(0))[2][0]
        assert length(np.cross(later - first.mean(0), axis)).max() < 0.15 * np.ptp(first @ axis)
