"""A folder of images as one camera, or a folder of such folders as a rig."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from fisheye3r_ros.config import InputConfig
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.camera_settings import read_camera_settings
from fisheye3r_ros.formats.files import BAG_SUFFIXES, IMAGE_SUFFIXES, files_in, visible
from fisheye3r_ros.formats.images import BitDepth, read_image
from fisheye3r_ros.formats.shots import Recording, Shot, Stream, Stretch
from fisheye3r_ros.formats.topics import choose_files, is_photograph

PERIOD = 200_000_000  # nanoseconds between images whose names hold no time
VIDEO_SUFFIXES = ".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".mts", ".m2ts", ".h264", ".h265", ".hevc"
_UNREAD = ".heic", ".heif", ".avif"


def video_files(path: Path) -> list[Path]:
    """`path` if it is a video, or the videos in it, unless they are strays among photographs or camera folders."""
    videos = files_in(path, VIDEO_SUFFIXES)
    if not videos or not path.is_dir():
        return videos
    names = {video.stem for video in videos}  # frames that were taken out of a video often lie beside it
    folders = [path, *(f for f in visible(path) if f.is_dir() and is_photograph(f.name) and f.name not in names)]
    return [] if any(len(_images(folder)) > len(videos) for folder in folders) else videos


def folder_recording(path: Path, config: InputConfig, stretch: Stretch) -> Recording:
    found = _camera_folders(path, config.image_topics)
    folders, unused = choose_files({folder: folder.absolute().name for folder in found}, config.image_topics)
    cameras = {camera: str(folder) for camera, folder in folders.items()}
    settings = read_camera_settings(config, cameras, unused)
    files = {camera: _images(folder) for camera, folder in folders.items()}
    times = _times_in_names(files)
    stamps, offsets = (times, settings.offsets) if times else (_counted_stamps(files), settings.delays)
    shots, streams = [], {}
    for camera, images in files.items():
        bits = BitDepth()
        size = _usual_size(images, bits)
        dated = zip(images, stamps[camera], strict=True)
        shots += [Shot(camera, stamp + offsets[camera], partial(_read, file, size, bits)) for file, stamp in dated]
        streams[camera] = Stream(", ".join(sorted({file.suffix.lower()[1:] for file in images})), len(images))
    shots.sort(key=lambda shot: shot.stamp)
    span = stretch.span(shots[0].stamp, shots[-1].stamp)
    count = max(sum(span.holds(shot.stamp) for shot in shots), 1)
    recording = Recording(
        cameras, count, lambda wanted: (shot for shot in shots if wanted.holds(shot.stamp)), streams=streams, span=span
    )
    for folder in folders.values():
        if unread := files_in(folder, _UNREAD):
            recording.warn(f"Left out {len(unread)} HEIC or AVIF images in {folder}. Export them as JPEG.")
    return settings.applied(recording)


def _images(folder: Path) -> list[Path]:
    """EuRoC and KITTI keep a camera's images one folder further down."""
    return files_in(folder, IMAGE_SUFFIXES) or files_in(folder / "data", IMAGE_SUFFIXES)


def _camera_folders(path: Path, wanted: Sequence[str]) -> list[Path]:
    subfolders = [folder for folder in visible(path) if folder.is_dir()]
    counts = {folder: count for folder in subfolders if (count := len(_images(folder)))}
    cameras = [folder for folder in counts if is_photograph(folder.name) or folder.name in wanted]
    # A picture beside the cameras' folders is a stray, and so is a folder of thumbnails among the images.
    own = len(files_in(path, IMAGE_SUFFIXES))
    if own and own >= max((counts[folder] for folder in cameras), default=0):
        return [path]
    if cameras:
        return cameras
    deeper = [
        str(inner)
        for folder in subfolders
        for inner in [folder, *visible(folder)]
        if inner.is_dir() and (_images(inner) or files_in(inner, VIDEO_SUFFIXES + BAG_SUFFIXES))
    ]
    hint = f"Try one of: {', '.join(deeper[:8])}." if deeper else f"Images end in {', '.join(IMAGE_SUFFIXES)}."
    hint = "Export its HEIC or AVIF images as JPEG." if files_in(path, _UNREAD) else hint
    raise Fisheye3RError(f"{path} holds no bag, no videos, no images and no camera folders. {hint}")


def _times_in_names(files: dict[str, list[Path]]) -> dict[str, list[int]] | None:
    """Stamps from names that are Unix times in seconds (TUM), milli-, micro- or nanoseconds (EuRoC)."""
    if not all(re.fullmatch(r"[1-9][0-9]{9}(\.[0-9]+|([0-9]{3}){0,3})", f.stem) for fs in files.values() for f in fs):
        return None
    return {
        camera: [int(Decimal(file.stem).scaleb(19 - len(file.stem.split(".")[0]))) for file in images]
        for camera, images in files.items()
    }


def _counted_stamps(files: dict[str, list[Path]]) -> dict[str, list[int]]:
    """Images are one instant if they have the same number, or failing that the same place in their folders."""
    numbers = {camera: [_last_number(file) for file in images] for camera, images in files.items()}
    lists = list(numbers.values())
    equally_many = len({len(each) for each in lists}) == 1
    numbered = all(min(each) >= 0 and each == sorted(set(each)) for each in lists)
    gapless = all(each[-1] - each[0] == len(each) - 1 for each in lists)
    shared = len(set.intersection(*map(set, lists))) >= min(map(len, lists)) / 2
    if numbered and shared and not (equally_many and gapless):
        place = {number: index for index, number in enumerate(sorted(set().union(*lists)))}
        return {camera: [place[number] * PERIOD for number in each] for camera, each in numbers.items()}
    if not equally_many:
        counts = ", ".join(f"{camera} has {len(each)}" for camera, each in numbers.items())
        raise Fisheye3RError(
            f"Cannot tell which images were taken together ({counts}). "
            "Give them the same number in every folder, or choose one camera with --cameras."
        )
    return {camera: [index * PERIOD for index in range(len(each))] for camera, each in numbers.items()}


def _last_number(file: Path) -> int:
    return int((re.findall(r"[0-9]+", file.stem) or [-1])[-1])


def _usual_size(images: list[Path], bits: BitDepth) -> tuple[int, int]:
    sizes: Counter[tuple[int, int]] = Counter()
    for file in images[:: max(len(images) // 5, 1)]:
        with suppress(Fisheye3RError):
            sizes[_size(read_image(file, bits))] += 1
    return sizes.most_common(1)[0][0] if sizes else _size(read_image(images[0]))


def _size(image: np.ndarray) -> tuple[int, int]:
    return image.shape[1], image.shape[0]


def _read(file: Path, size: tuple[int, int], bits: BitDepth) -> np.ndarray:
    """The image at its camera's usual size, since one camera has one lens."""
    image = read_image(file, bits)
    width, height = _size(image)
    if abs(width * size[1] / (height * size[0]) - 1) > 0.01:
        raise Fisheye3RError(f"{file} is {width}x{height}, but its camera's other images are {size[0]}x{size[1]}.")
    return image if (width, height) == size else cv2.resize(image, size, interpolation=cv2.INTER_AREA)
