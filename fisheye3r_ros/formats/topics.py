"""Which image topics are cameras, and what those cameras are called."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from fisheye3r_ros.errors import Fisheye3RError

TRANSPORTS = "compressed", "ffmpeg", "foxglove", "h264", "h265"  # endings of a topic, the best first
_NOT_A_PHOTOGRAPH = re.compile(
    r"(?<![a-z])(depths?|disparity|confidence|overlay|debug|annotated|detections?|segmentation|semantic|masks?"
    r"|vis|viz|visuali[sz]ation|thumbnails?|thumbs)(?![a-z])|compresseddepth"
)
# The last word of a topic that is one of several forms of the same picture.
_FORM = re.compile(
    r"(compressed_)?(image|raw|rect)(_(raw|rect|rectified|color|colour|mono|gray|undistorted|compressed))*"
)


def _words(topic: str) -> list[str]:
    """The parts of a topic, less the transport."""
    words = [word for word in topic.split("/") if word]
    return words[:-1] if words and words[-1] in TRANSPORTS else words


def camera_name(topic: str) -> str:
    words = _words(topic)
    return "_".join(words[:-1] if words[-1:] in (["image_raw"], ["image"]) else words) or "camera"


def info_topic(topic: str) -> str:
    return "/" * topic.startswith("/") + "/".join([*_words(topic)[:-1], "camera_info"])


def is_rectified(topic: str) -> bool:
    # RealSense's image_rect_raw is rectified; ZED's raw/image is not.
    return any(re.search(r"(^|_)(rect|rectified|undistorted)(_|$)", word) for word in _words(topic)[-2:])


def is_photograph(topic: str) -> bool:
    """False for a topic or folder that is named like depth or an overlay."""
    return not _NOT_A_PHOTOGRAPH.search("/".join(_words(topic)[-2:]).lower())


def file_name(name: str) -> str:
    """`name` as one harmless part of a path."""
    return re.sub(r'[/\\:*?"<>|\x00-\x1f]|^\.', "_", name)[:100] or "camera"


def plain_name(name: str) -> str:
    """For comparing names, since file systems differ in how they keep accents and letter case."""
    return unicodedata.normalize("NFC", name).casefold().strip("/")


def _unique(stem: str, taken: Collection[str]) -> str:
    name, number = stem, 1
    while name.lower() in map(str.lower, taken):
        number += 1
        name = f"{stem}_{number}"
    return name


def name_cameras(topics: Iterable[str]) -> dict[str, str]:
    """Each topic under its camera's name, which is numbered where it would not be unique."""
    cameras: dict[str, str] = {}
    for topic in dict.fromkeys(topics):
        cameras[_unique(file_name(camera_name(topic)), cameras)] = topic
    return cameras


def choose_cameras(topics: Iterable[str], wanted: Sequence[str] = ()) -> dict[str, str]:
    """The image topics that `wanted` gives by camera name or topic, or else each physical camera's best."""
    ranked = sorted(topics, key=lambda t: (is_rectified(t), "mono" in t.split("/")[-1], _transport_rank(t), t))
    if wanted:
        return name_cameras(_find(entry, ranked) for entry in wanted)
    best: dict[tuple[str, ...], str] = {}
    for topic in ranked:
        if is_photograph(topic):
            best.setdefault(tuple(word for word in _words(topic) if not _FORM.fullmatch(word)), topic)
    if not best:
        raise Fisheye3RError(f"These topics look like depth or overlays: {', '.join(ranked)}. Name one to use it.")
    return name_cameras(sorted(best.values()))


def _transport_rank(topic: str) -> int:
    return next(
        (rank for rank, transport in enumerate(TRANSPORTS) if transport in topic.rsplit("/", maxsplit=1)[-1]), -1
    )


def choose_files(found: Mapping[Path, str], wanted: Sequence[str]) -> tuple[dict[str, Path], list[str]]:
    """Of folders or files and their names: those that are `wanted`, or else all, by camera. And every camera's name."""
    cameras: dict[str, Path] = {}
    for path, name in found.items():
        cameras[_unique(file_name(name), cameras)] = path
    names = {plain_name(key): camera for camera, path in cameras.items() for key in (path.name, camera)}
    for entry in wanted:
        if entry not in cameras and plain_name(entry) not in names:
            place = next(iter(found)).parent
            raise Fisheye3RError(f"There is no camera '{entry}' in {place}. Choose from: {', '.join(cameras)}.")
    chosen = [entry if entry in cameras else names[plain_name(entry)] for entry in wanted]
    return {camera: cameras[camera] for camera in chosen or cameras}, list(cameras)


def _find(entry: str, ranked: Sequence[str]) -> str:
    exact = [topic for topic in ranked if topic.strip("/") == entry.strip("/")]
    # A base topic stands for its compressed transport too.
    named = [topic for topic in ranked if entry == camera_name(topic) or _words(topic) == _words(entry)]
    if not exact + named:
        choices = ", ".join(f"{camera_name(topic)} ({topic})" for topic in sorted(ranked))
        raise Fisheye3RError(f"There is no camera or image topic '{entry}'. Choose from: {choices}.")
    return (exact + named)[0]


def optical_frames(frame_ids: Mapping[str, str]) -> dict[str, str]:
    """Each camera's TF frame. A `frame_id` that is empty or shared cannot be one camera's optical frame."""
    frames = {camera: frame.lstrip("/") for camera, frame in frame_ids.items()}
    users = Counter(frames.values())
    return {camera: frame if frame and users[frame] == 1 else f"{camera}_optical" for camera, frame in frames.items()}
