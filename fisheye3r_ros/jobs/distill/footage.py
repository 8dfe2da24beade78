"""From one recording to clips: its keyframes go to disk, and each camera gets a type and a lens."""

from __future__ import annotations

import logging
import statistics
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fisheye3r_ros.config import Distillation, MappingConfig
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.files import atomically
from fisheye3r_ros.formats.images import read_image, write_image
from fisheye3r_ros.formats.labels import Labels
from fisheye3r_ros.formats.shots import Recording
from fisheye3r_ros.frames import Frame, Instant
from fisheye3r_ros.geometry.grids import shrunk
from fisheye3r_ros.jobs.distill.keyframes import KeyframePicker
from fisheye3r_ros.mapping.cameras import Camera, make_cameras
from fisheye3r_ros.mapping.mapper import Mapper
from fisheye3r_ros.models.prediction import Predictor
from fisheye3r_ros.models.readers import Kind
from fisheye3r_ros.training.distillation.clips import Clip, Keyframe, Source, cut_clips
from fisheye3r_ros.training.distillation.teacher import MAX_CELLS, on_grid

logger = logging.getLogger(__name__)

LENS_INSTANTS = 32  # keyframes that the mapper gets, to estimate a lens


class _Stored(NamedTuple):
    camera: str
    stamp: int
    file: Path
    odometry: np.ndarray | None


@dataclass(frozen=True)
class Footage:
    wide: list[Clip]  # of all cameras, each with a fisheye or a panorama
    perspective: list[Clip]  # of the perspective cameras alone


def read_footage(
    recording: Recording,
    labels: Labels | None,
    model: Predictor,
    config: Distillation,
    prefix: Path,
    quota: int,
    progress: Callable[[float], None],
) -> Footage:
    """At most about `quota` frames are kept, in files whose names begin with `prefix`."""
    mapping = config.mapping.among(recording.cameras)
    cameras = make_cameras(list(recording.cameras), mapping)
    for name, mask in recording.masks.items():
        cameras[name].given_mask = mask
    picker = KeyframePicker(recording, mapping.sync_tolerance, quota)
    stretches: list[list[list[_Stored]]] = []
    refused: dict[str, str] = {}
    count = 0
    for picked, begins in picker:
        progress(min(picker.read / recording.count, 1))
        if picked is None:
            continue
        frames = picked.frames
        refused |= {frame.camera: why for frame in frames if (why := cameras[frame.camera].refusal(frame))}
        usable = [frame for frame in frames if not cameras[frame.camera].refusal(frame)]
        if begins:
            stretches.append([])
        if usable:
            stretches[-1].append([])
        for frame in usable:
            picture = cameras[frame.camera].picture(frame)
            # The teacher's answers are kept under these names, and must not outlive a change of the input.
            file = Path(f"{prefix}-{count}-{zlib.crc32(picture.grey.tobytes()):08x}.jpg")
            with atomically(file) as partial:
                write_image(partial, picture.rgb, quality=95)
            stretches[-1][-1].append(_Stored(frame.camera, frame.stamp, file, picked.odometry))
            count += 1
    for warning in (*recording.warnings, *(f"Left out frames of {name}: {why}." for name, why in refused.items())):
        logger.warning(warning)
    skipped = picker.skipped
    logger.info(
        "Kept %d of %d frames; %d were still and %d blurred", count, picker.read, skipped["still"], skipped["blurred"]
    )
    if not count:
        return Footage([], [])

    seen = {name: camera for name, camera in cameras.items() if camera.frames}
    _settle_lenses(seen, recording, max(stretches, key=len), model, mapping, progress)
    sources = [_source(name, camera) for name, camera in seen.items()]
    stored = [frame for stretch in stretches for instant in stretch for frame in instant]
    keyframes = {frame.file: frame for source in sources for frame in _keyframes(source, stored, labels)}
    runs = [[[keyframes[frame.file] for frame in instant] for instant in stretch] for stretch in stretches]

    def clips(among: Sequence[Source]) -> list[Clip]:
        cuts = [frames for run in runs for frames in cut_clips(run, among, config.distill.views)] if among else []
        if labels is None:
            return [Clip(frames) for frames in cuts]
        posed = (frames for frames in cuts if all(frame.true_pose is not None for frame in frames))
        return [Clip(frames, True, labels.metric) for frames in posed if any(frame.depth_file for frame in frames)]

    aspect = statistics.geometric_mean(source.lens.width / source.lens.height for source in sources)
    wide = [replace(clip, aspect=aspect) for clip in clips(sources) if clip.wide]
    return Footage(wide, clips([source for source in sources if not source.kind]))


def _settle_lenses(
    cameras: dict[str, Camera],
    recording: Recording,
    stretch: list[list[_Stored]],
    model: Predictor,
    config: MappingConfig,
    progress: Callable[[float], None],
) -> None:
    """Give each camera its calibration, or else the lens that a short map arrives at."""
    for name, camera in cameras.items():
        camera.given_lens = recording.lenses.get(name)
    if all(camera.lens for camera in cameras.values()):
        return
    mapper = Mapper(model, list(recording.cameras), replace(config, refine=True))
    for name in cameras:
        mapper.calibrate(name, recording.lenses.get(name), recording.mounts.get(name), recording.masks.get(name))
    for instant in stretch[:LENS_INSTANTS]:
        frames = tuple(Frame(frame.camera, frame.stamp, read_image(frame.file)) for frame in instant)
        mapper.add(Instant(frames, instant[0].odometry))
        progress(1)
    mapper.finish()
    for name, summary in mapper.summary().items():
        if name in cameras and not cameras[name].lens:
            if summary.lens is None:
                raise Fisheye3RError(f"The lens of {name} cannot be estimated. Give a calibration, or leave it out.")
            cameras[name].given_lens, cameras[name].declared_fisheye = summary.lens, summary.fisheye
            logger.info("Camera %s has no calibration, so its lens is the mapper's estimate", name)


def _source(name: str, camera: Camera) -> Source:
    assert camera.lens
    assert camera.lit is not None
    kind = Kind.of(bool(camera.fisheye), camera.lens)
    logger.info("Camera %s: %s", name, kind.name.lower())
    return Source(name, kind, camera.lens, camera.lit, camera.hidden(camera.size[::-1]))


def _keyframes(source: Source, stored: Sequence[_Stored], labels: Labels | None) -> list[Keyframe]:
    own = [frame for frame in stored if frame.camera == source.name]
    if labels is None:
        return [Keyframe(source, frame.file) for frame in own]
    stamps, keyframes = [frame.stamp for frame in own], []
    poses = list(labels.poses_at(source.name, stamps))
    for frame, pose, depth in zip(own, poses, labels.ranges_at(source.name, stamps, source.lens), strict=True):
        file = None
        if depth is not None and np.isfinite(depth).any():
            with atomically(file := frame.file.with_suffix(".npy")) as partial:
                np.save(partial, on_grid(depth, shrunk(depth.shape[::-1], 2 * MAX_CELLS)[::-1]))
        keyframes.append(Keyframe(source, frame.file, pose, file))
    return keyframes
