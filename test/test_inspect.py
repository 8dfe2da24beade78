import pytest
from recordings import SECOND, camera_info, compressed_image, flat, link, raw_image, tf, write_bag
from typer.testing import CliRunner

from fisheye3r_ros.cli import app
from fisheye3r_ros.config import Config, load_config
from fisheye3r_ros.formats import scene_bag
from fisheye3r_ros.formats.recording import open_recording
from fisheye3r_ros.jobs.inspection import inspect_recording
from fisheye3r_ros.samples import load_sample

MS = 10**6


def robot(path, stamped=True):
    """A calibrated fisheye at 20 Hz, and a camera at 5 Hz that is 12 ms behind it."""
    records = [
        ("/tf_static", 1, tf(link("base_link", "l"))),
        ("/left/camera_info", 2, camera_info("fisheye", k=(200,) * 4)),
    ]
    for stamp in range(SECOND, 3 * SECOND, 50 * MS):
        records.append(("/tf", stamp, tf(link("odom", "base_link", stamp=stamp))))
        records.append(("/left/image_raw", stamp, raw_image(flat(0), "bgr8", stamp=stamp * stamped, frame="l")))
        if stamp % (200 * MS) == 0:
            records.append(("/no/image/compressed", stamp + 12 * MS, compressed_image(flat(0), stamp=stamp + 12 * MS)))
    return write_bag(path, records)


def inspect(*arguments):
    return CliRunner().invoke(app, ["inspect", "--no-detect", *map(str, arguments)])


def test_the_cameras_are_listed(tmp_path):
    assert [" ".join(line.split()) for line in inspect(robot(tmp_path / "bag")).output.splitlines()] == [
        "left: /left/image_raw",
        "images 40 of 8x6 bgr8",
        "time 20.0 Hz, skew +0.0 ms",
        "calibration equidistant for 640x480, on the rig",
        "lens fisheye, by its calibration",
        "no: /no/image/compressed",
        "images 10 of 8x6 png",
        "time 5.0 Hz, skew +12.0 ms",
        "calibration none",
        "lens unknown",
        "Odometry: TF from odom to base_link",
    ]


def test_the_written_config_mends_what_would_be_refused_and_replaces_nothing_unasked(tmp_path):
    path, file = robot(tmp_path / "bag", stamped=False), tmp_path / "robot.yaml"
    assert "no stamp" in inspect(path, "--write-config", file).output
    config = load_config(file)
    assert config == load_config(image_topics="/left/image_raw,/no/image/compressed", use_arrival_time=True)
    with open_recording(path, config.input) as recording:
        assert recording.count == 50
    file.write_text("mine")
    assert "--overwrite" in str(inspect(path, "--write-config", file).exception)
    assert file.read_text() == "mine"


@pytest.mark.slow
def test_lens_types_are_detected(tmp_path):
    scene_bag.write_bag(load_sample("drive"), tmp_path / "bag", calibrated=False)
    cameras = inspect_recording(tmp_path / "bag", Config()).cameras
    assert {name: facts.fisheye for name, facts in cameras.items()} == {"front": False, "left": True, "right": True}
