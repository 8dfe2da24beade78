"""Opens whatever the user points at."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from fisheye3r_ros.config import InputConfig
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.files import bag_files
from fisheye3r_ros.formats.folder_recording import folder_recording, video_files
from fisheye3r_ros.formats.shots import Recording, Stretch

_CHOICES = "Give a bag (its folder, or a .mcap, .db3 or .bag file), a video, or a folder of videos or images."


@contextmanager
def open_recording(
    path: Path, config: InputConfig, *, start: float = 0.0, duration: float | None = None
) -> Iterator[Recording]:
    """`start` and `duration` are seconds from the first image."""
    stretch = Stretch(start, duration)
    if not path.exists():
        raise Fisheye3RError(f"{path} does not exist. {_CHOICES}")
    with ExitStack() as stack:
        # Folders of images must work where rosbags and PyAV are not installed.
        if bag_files(path):
            from fisheye3r_ros.formats.bag import Bag
            from fisheye3r_ros.formats.bag_recording import bag_recording

            yield bag_recording(stack.enter_context(Bag(path)), config, stretch)
        elif videos := video_files(path):
            from fisheye3r_ros.formats.video_recording import video_recording

            yield video_recording(videos, config, stretch)
        elif path.is_dir():
            yield folder_recording(path, config, stretch)
        else:
            raise Fisheye3RError(f"{path} is not a kind of input that can be mapped. {_CHOICES}")
