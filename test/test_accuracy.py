"""Whole recordings through `fisheye3r map` at its default settings, scored against their true poses."""

import json
import subprocess
import sys

import pytest


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recording", "bag_flags", "map_flags", "fisheyes", "auc30", "ate_percent"),
    [
        pytest.param("gopro_walk", [], [], {"rgb"}, 0.8, 0.5, id="walk"),
        pytest.param("rendered_hall", ["--calibrated"], [], {"left", "right"}, 0.8, 0.5, id="hall"),
        pytest.param("rendered_hall", ["--calibrated"], ["--tokens", "none"], {"left", "right"}, 0.8, 1, id="views"),
        pytest.param("rendered_hall", [], ["--tokens", "none"], {"left", "right"}, 0.7, 1, id="views-uncalibrated"),
    ],
)
def test_poses(shared, tmp_path, recording, bag_flags, map_flags, fisheyes, auc30, ate_percent):
    def run(*arguments):
        return subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=subprocess.PIPE).stdout

    truth, bag, out = shared / "data" / recording, tmp_path / "bag", tmp_path / "map"
    run(shared / "tools/make_bag.py", truth, bag, *bag_flags)
    run("-c", "from fisheye3r_ros.cli import main; main()", "map", bag, "--out", out, "--device", "cpu", *map_flags)
    score, report = (
        json.loads(run(shared / "tools/score.py", truth, out)),
        json.loads((out / "report.json").read_text()),
    )
    print(score, report["seconds"])
    assert {name for name, camera in report["cameras"].items() if camera["fisheye"]} == fisheyes
    assert score["placed"] >= 0.95
    assert score["auc30"] >= auc30
    assert score["ate_percent"] <= ate_percent
