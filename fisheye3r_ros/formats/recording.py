"""Opens whatever the user points at."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from fisheye3r_ros.config import InputConfig
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.calibration_files import read_calibration
from fisheye3r_ros.formats.files import bag_files
from fisheye3r_ros.formats.folder_recording import folder_recording
from fisheye3r_ros.formats.shots import Recording

_CHOICES = "Give a bag (its folder, or a .mcap, .db3 or .bag file) or a folder of images."


@contextmanager
def open_recording(path: Path, config: InputConfig) -> Iterator[Recording]:
    if not path.exists():
        raise Fisheye3RError(f"{path} does not exist. {_CHOICES}")
    with ExitStack() as stack:
        if bag_files(path):
            # Folders of images must work where rosbags is not installed.
            from fisheye3r_ros.formats.bag import Bag
            from fisheye3r_ros.formats.bag_recording import bag_recording

            recording = bag_recording(stack.enter_context(Bag(path)), config)
        elif path.is_dir():
            recording = folder_recording(path, config.image_topics)
        else:
            raise Fisheye3RError(f"{path} is not a kind of input that can be mapped. {_CHOICES}")
        yield calibrated(recording, config)


def calibrated(recording: Recording, config: InputConfig) -> Recording:
    """The recording, with the user's calibration in place of its own."""
    if config.calibration:
        calibration = read_calibration(Path(config.calibration).expanduser(), recording.cameras)
        recording.lenses |= calibration.lenses
        recording.mounts = calibration.mounts or recording.mounts
        if left_out := [camera for camera in recording.cameras if camera not in recording.lenses]:
            recording.warnings.append(f"{config.calibration} has no lens for {', '.join(left_out)}.")
    return recording
