"""Runs that are stopped, killed, or left without room on the disk."""

import signal
from types import SimpleNamespace

import numpy as np
import pytest
from commands import fisheye3r, path_error, read_points, read_report, read_trajectory, snapshot, succeed, write_walk

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.saved_map import open_saved_map
from fisheye3r_ros.jobs import checkpoints
from fisheye3r_ros.jobs.checkpoints import Checkpoints

MAP = "map", "bag", "--out", "map", "--backbone", "compact"


def at_frame(stamp, action):
    """Code that makes a run write a checkpoint at every chance, and take an action as it comes to a frame."""
    return f"""
import os, resource
from fisheye3r_ros.jobs import checkpoints
from fisheye3r_ros.mapping.mapper import Mapper
checkpoints.PERIOD, checkpoints.SHARE, add = 0, 1e9, Mapper.add
def watched(mapper, instant):
    print("frame", instant.stamp, flush=True)
    if instant.stamp == {stamp}:
        {action}
    add(mapper, instant)
Mapper.add = watched
"""


def sending(number):
    return f"os.kill(os.getpid(), {int(number)})"


def first_frame(result):
    return next(int(line.split()[1]) for line in result.stdout.splitlines() if line.startswith("frame "))


@pytest.mark.slow
def test_a_run_that_is_killed_and_stopped_ends_with_one_whole_map(tmp_path):
    views, out = write_walk(tmp_path / "bag", 0, 28), tmp_path / "map"
    stamps = [view.stamp for view in views]
    killed = fisheye3r(*MAP, cwd=tmp_path, before=at_frame(stamps[21], sending(signal.SIGKILL)))
    assert killed.returncode == -signal.SIGKILL
    assert [path.name for path in out.iterdir()] == [".checkpoint"]
    assert "differs in: refine" in fisheye3r(*MAP, "--no-refine", cwd=tmp_path).stderr

    stopped = fisheye3r(*MAP, cwd=tmp_path, before=at_frame(stamps[23], sending(signal.SIGTERM)))
    assert stopped.returncode == 128 + signal.SIGTERM, stopped.stderr
    assert stamps[4] <= first_frame(stopped) <= stamps[21]
    report = read_report(out)
    assert (report["interrupted"], report["cameras"]["gopro"]["placed"]) == (True, 24)
    assert "Interrupted after 24 of 28 frames." in report["warnings"]
    assert len(read_points(out)) == report["points"] > 1000

    succeed(*MAP, "--save-depth", cwd=tmp_path)
    report = read_report(out)
    assert (report["interrupted"], report["segments"], report["cameras"]["gopro"]["frames"]) == (False, 1, 28)
    np.testing.assert_allclose(read_trajectory(out, "gopro")[0], np.array(stamps) / 1e9, rtol=0, atol=1e-6)
    assert path_error(out, views)[0] < 0.01
    assert len(list(out.glob("depth/gopro/*"))) == 28
    assert not {".checkpoint", "earlier"} & {path.name for path in out.iterdir()}


@pytest.mark.slow
def test_neither_ctrl_c_nor_a_full_disk_costs_an_earlier_map(tmp_path):
    views, out = write_walk(tmp_path / "bag", 0, 7), tmp_path / "map"
    succeed(*MAP, "--duration", (views[3].stamp - views[0].stamp) / 1e9, cwd=tmp_path)
    earlier = snapshot(out)

    no_room = "resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))"
    full = fisheye3r(*MAP, "--overwrite", cwd=tmp_path, before=at_frame(views[0].stamp, no_room))
    assert (full.returncode, len(full.stderr.splitlines()), "File too large" in full.stderr) == (1, 1, True)
    assert {path: data for path, data in snapshot(out).items() if ".checkpoint" not in path.parts} == earlier

    stopped = fisheye3r(*MAP, "--overwrite", cwd=tmp_path, before=at_frame(views[4].stamp, sending(signal.SIGINT)))
    assert stopped.returncode == 128 + signal.SIGINT
    assert read_report(out)["cameras"]["gopro"]["placed"] == 5
    assert snapshot(out / "earlier/1") == earlier


def test_checkpoints_take_a_small_share_of_a_run_of_any_length(tmp_path, monkeypatch):
    """A day's mapping on a simulated clock, with a map that takes a second longer to write for every ten minutes."""
    clock = SimpleNamespace(now=0.0, writing=0.0, gap=0.0, last=0.0)
    monkeypatch.setattr(checkpoints, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def records():
        clock.writing += clock.now / 600
        clock.now += clock.now / 600
        clock.gap, clock.last = max(clock.gap, (clock.now - clock.last - checkpoints.PERIOD - 2) / clock.now), clock.now
        return []

    with (keeper := Checkpoints(tmp_path, {}, overwrite=False)).claimed():
        while clock.now < 86_400:
            clock.now += 1
            if keeper.due:
                keeper.write(SimpleNamespace(records=records), {})
    assert 0 < clock.writing < 0.035 * clock.now
    assert clock.gap < 0.06  # of the work so far is the most that a kill can cost


def test_a_checkpoint_that_cannot_be_written_leaves_the_last_one(tmp_path, caplog):
    def failing():
        yield "index", b"new"
        raise OSError(28, "No space left on device")

    with (keeper := Checkpoints(tmp_path, {}, overwrite=False)).claimed():
        keeper.write(SimpleNamespace(records=lambda: [("index", b"old")]), {})
        keeper.write(SimpleNamespace(records=failing), {})
        with pytest.raises(Fisheye3RError, match="Another run"), Checkpoints(tmp_path, {}, overwrite=False).claimed():
            pass
    assert "No space left" in caplog.text
    (file,) = (tmp_path / ".checkpoint").iterdir()
    with open_saved_map(file) as saved:
        assert saved.read("index") == b"old"

    file.write_bytes(file.read_bytes()[:-10])
    with pytest.raises(Fisheye3RError, match=r"damaged.*--overwrite"):
        Checkpoints(tmp_path, {}, overwrite=False)
    assert not Checkpoints(tmp_path, {}, overwrite=True).resumable
