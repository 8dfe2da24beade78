"""Which image topics are cameras, and what those cameras are called."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from fisheye3r_ros.errors import Fisheye3RError

_NOT_A_PHOTOGRAPH = re.compile(
    r"(?<![a-z])(depths?|disparity|confidence|overlay|debug|annotated|detections?|segmentation|semantic|masks?"
    r"|vis|viz|visuali[sz]ation|thumbnails?|thumbs)(?![a-z])|compresseddepth"
)
# The last word of a topic that is one of several forms of the same picture.
_FORM = re.compile(r"(image|raw|rect)(_(raw|rect|rectified|color|colour|mono|gray|undistorted|compressed))*")


def _words(topic: str) -> list[str]:
    """The parts of a topic, less the transport."""
    words = [word for word in topic.split("/") if word]
    return words[:-1] if words[-1:] == ["compressed"] else words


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


def name_cameras(topics: Iterable[str]) -> dict[str, str]:
    """Each topic under its camera's name, which is numbered where it would not be unique."""
    cameras: dict[str, str] = {}
    for topic in dict.fromkeys(topics):
        name = stem = file_name(camera_name(topic))
        number = 1
        while name.lower() in map(str.lower, cameras):
            number += 1
            name = f"{stem}_{number}"
        cameras[name] = topic
    return cameras


def choose_cameras(topics: Iterable[str], wanted: Sequence[str] = ()) -> dict[str, str]:
    """The image topics that `wanted` gives by camera name or topic, or else each physical camera's best."""
    ranked = sorted(topics, key=lambda t: (is_rectified(t), "mono" in t.split("/")[-1], t.endswith("compressed"), t))
    if wanted:
        return name_cameras(_find(entry, ranked) for entry in wanted)
    best: dict[tuple[str, ...], str] = {}
    for topic in ranked:
        if is_photograph(topic):
            best.setdefault(tuple(word for word in _words(topic) if not _FORM.fullmatch(word)), topic)
    if not best:
        raise Fisheye3RError(f"These topics look like depth or overlays: {', '.join(ranked)}. Name one to use it.")
    return name_cameras(sorted(best.values()))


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
