"""Many bags in one command, here and on a real Dask cluster."""

import json

import pytest
from commands import fisheye3r, path_error, read_report, succeed, write_walk

from fisheye3r_ros.cli.fleet import Task, assign_folders


def test_each_input_has_a_folder_of_its_own_and_keeps_it_among_other_inputs(tmp_path):
    first, second, third = (tmp_path / name for name in ("robot1/drive", "robot2/Drive", "robot2/night.mcap"))
    third.parent.mkdir()
    third.touch()
    out = tmp_path / "maps"
    together = assign_folders([first, second, third, third], out)
    assert len({folder.name.lower() for folder in together.values()}) == len(together) == 3
    assert together[third] == out / "night"
    assert together[first].name.startswith("robot1-drive-")
    together[second].mkdir(parents=True)
    assert assign_folders([second], out) == {second: together[second]}

    (out / "drive").mkdir()
    (out / "drive/report.json").write_text(json.dumps({"input": str(first)}))
    assert assign_folders([first, second], out)[first] == out / "drive"
    other = tmp_path / "robot3/drive"
    assert assign_folders([other], out)[other].name.startswith("robot3-drive-")


def test_a_crash_is_the_failure_of_its_own_input(tmp_path):
    task = Task(tmp_path / "bag", tmp_path / "map", (), tmp_path)
    process = task.start()
    process.kill()
    assert task.failure(process).startswith("Killed")


def test_without_dask_a_scheduler_is_refused_with_the_remedy(tmp_path):
    without = "import sys; sys.modules['distributed'] = None"
    result = fisheye3r("map", "bag", "--out", "maps", "--scheduler", "127.0.0.1:0", cwd=tmp_path, before=without)
    assert (result.returncode, "pip install 'dask[distributed]'" in result.stderr) == (1, True)


@pytest.mark.slow
def test_a_cluster_maps_all_but_the_bad_bag_and_a_rerun_does_only_that_one(tmp_path):
    from distributed import LocalCluster

    views = write_walk(tmp_path / "good [1]", 0, 8)
    (tmp_path / "-bad.mcap").write_text("not a bag")
    (tmp_path / "yaml.py").write_text("raise SystemExit('imported from the working directory')")
    arguments = "map", "./-bad.mcap", "good [1]", "--out=maps", "--backbone=compact", "--export=pcd", "--duration=0.9"
    elsewhere = "import sys; del sys.path[0]"
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, scheduler_kwargs=scheduler, **options) as cluster:
        result = fisheye3r(*arguments, "--scheduler", cluster.scheduler_address, cwd=tmp_path, before=elsewhere)
        assert cluster.scheduler.n_tasks == 2
    assert result.returncode == 1
    assert "1 of 2 inputs failed: -bad." in result.stderr
    assert "-bad: Cannot read" in result.stdout
    good = tmp_path / "maps/good [1]"
    assert path_error(good, [view for view in views if view.stamp < views[0].stamp + 0.9e9])[0] < 0.05
    assert (good / "cloud.pcd").exists()

    report = read_report(good)
    write_walk(tmp_path / "mended", 8, 12)
    (tmp_path / "mended/mended.mcap").replace(tmp_path / "-bad.mcap")
    assert "good [1]: finished earlier" in succeed(*arguments, cwd=tmp_path, before=elsewhere)
    assert read_report(good) == report
    assert read_report(tmp_path / "maps/-bad")["points"] > 1000
