"""What a recording holds, from its first seconds, and the settings that it needs."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import yaml

from fisheye3r_ros.config import Config, ModelConfig
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.messages import StampError
from fisheye3r_ros.formats.recording import open_recording
from fisheye3r_ros.formats.shots import Recording, Shot, Span, Stream
from fisheye3r_ros.geometry.grids import shrunk
from fisheye3r_ros.geometry.lens import Lens

SECONDS = 30  # looked at, at most
FRAMES = 60  # of each camera, which are enough
_LOOK_EVERY = 15  # frames, at the pixels
_LOOKED_AREA = 410_000

Classifier = Callable[[Sequence[np.ndarray]], np.ndarray]  # how likely each image is to be a fisheye's


@dataclass(frozen=True)
class CameraFacts:
    source: str
    stream: Stream
    size: tuple[int, int] | None
    rate: float | None  # frames a second
    skew: float | None  # seconds by which its stamps usually follow the nearest of the first camera
    lens: Lens | None
    mounted: bool
    masked: bool
    fisheye: bool | None
    evidence: str  # for `fisheye`


@dataclass(frozen=True)
class Inspection:
    cameras: dict[str, CameraFacts]
    odometry: str
    warnings: list[str]
    config: Config  # with which the recording can be mapped

    def config_text(self) -> str:
        """A parameter file for the node and for --config. Detected lens types stay out: mapping judges them better."""
        defaults = Config()
        values = {
            name: list(value) if isinstance(value, tuple) else value
            for group, own in vars(self.config).items()
            for name, value in asdict(own).items()
            if value != getattr(getattr(defaults, group), name)
        }
        document: dict[str, Any] = {Config.sections[0]: {"ros__parameters": values}}
        return yaml.safe_dump(document, sort_keys=False, allow_unicode=True)


@dataclass
class _Sample:
    stamps: list[int] = field(default_factory=list)
    images: list[np.ndarray] = field(default_factory=list)
    size: tuple[int, int] | None = None

    def add(self, shot: Shot) -> None:
        if len(self.stamps) >= _LOOK_EVERY * len(self.images) < FRAMES:
            with suppress(Fisheye3RError):
                image = shot.decode()
                self.size = image.shape[1], image.shape[0]
                self.images.append(cv2.resize(image, shrunk(self.size, _LOOKED_AREA), interpolation=cv2.INTER_AREA))
        self.stamps.append(shot.stamp)

    @property
    def rate(self) -> float | None:
        gaps = np.diff(np.unique(self.stamps))
        return 1e9 / float(np.median(gaps)) if len(gaps) else None

    def skew(self, reference: _Sample) -> float | None:
        if not self.stamps or not reference.stamps:
            return None
        gaps = np.subtract.outer(self.stamps, reference.stamps)
        # Each frame of the slower camera has a partner, but only while both run.
        gaps = gaps.T if (self.rate or 0) > (reference.rate or 0) else gaps
        nearest = gaps[np.arange(len(gaps)), np.abs(gaps).argmin(1)]
        both_run = (gaps.min(1) <= 0) & (gaps.max(1) >= 0)
        return float(np.median(nearest[both_run]) if both_run.any() else min(nearest, key=abs)) / 1e9


def load_classifier() -> Classifier:
    from fisheye3r_ros.models.loading import load_backbone

    return load_backbone(ModelConfig("compact", device="cpu")).fisheye_probability


def inspect_recording(path: Path, config: Config, start: float = 0.0, detect: bool = True) -> Inspection:
    """With `detect`, the type of a lens that has no calibration is found from its images."""
    try:
        return _inspect(path, config, start, detect)
    except StampError as error:
        found = _inspect(path, config.updated({"use_arrival_time": True}), start, detect)
        return replace(found, warnings=[f"{error} The times shown are those of arrival.", *found.warnings])


def _inspect(path: Path, config: Config, start: float, detect: bool) -> Inspection:
    with open_recording(path, config.input, start=start) as recording:
        samples = _sampled(recording)
    types = _types(recording, samples, config, detect)
    reference = next((sample for sample in samples.values() if sample.stamps), _Sample())
    cameras = {
        name: CameraFacts(
            recording.cameras[name],
            recording.streams[name],
            sample.size,
            sample.rate,
            sample.skew(reference),
            recording.lenses.get(name),
            name in recording.mounts,
            name in recording.masks,
            *types.get(name, (None, "")),
        )
        for name, sample in samples.items()
    }
    for name, facts in cameras.items():
        if doubt := _doubt(facts, config):
            recording.warn(f"{name} {doubt}")
    # The node needs a bag's topics. Folders and videos go by their names.
    sources = [name if Path(source).is_relative_to(path) else source for name, source in recording.cameras.items()]
    return Inspection(cameras, recording.odometry, recording.warnings, config.updated({"image_topics": sources}))


def _sampled(recording: Recording) -> dict[str, _Sample]:
    samples = {camera: _Sample() for camera in recording.cameras}
    end = math.inf
    for shot in recording.shots(Span(recording.span.first)):
        if recording.span.holds(shot.stamp):
            samples[shot.camera].add(shot)
            end = min(end, shot.stamp + SECONDS * 10**9)
            if shot.stamp > end or all(len(sample.stamps) >= FRAMES for sample in samples.values()):
                break
    return samples


def _types(
    recording: Recording, samples: dict[str, _Sample], config: Config, detect: bool
) -> dict[str, tuple[bool, str]]:
    """Whether each camera is a fisheye, and on what evidence."""
    types = {name: (lens.is_fisheye, "by its calibration") for name, lens in recording.lenses.items()}
    types |= dict.fromkeys(config.mapping.fisheye_cameras + config.mapping.panorama_cameras, (True, "as set"))
    types |= dict.fromkeys(config.mapping.perspective_cameras, (False, "as set"))
    unknown = {name: sample.images for name, sample in samples.items() if name not in types and sample.images}
    if detect and unknown:
        try:
            classify = load_classifier()
        except Fisheye3RError as error:
            recording.warn(f"Lens types are not detected: {error}")
            return types
        for name, images in unknown.items():
            chance = float(np.mean(classify(images)))
            types[name] = chance > 0.5, f"detected, {max(chance, 1 - chance):.0%} likely"
    return types


def _doubt(facts: CameraFacts, config: Config) -> str | None:
    if facts.size is None:
        return f"has no readable frame in the {SECONDS} s that were looked at. Look further on with --start."
    if facts.skew is not None and abs(facts.skew) > config.mapping.sync_tolerance:
        return f"is {facts.skew:+.3f} s off the first camera. If they expose together, set time_offsets."
    if (lens := facts.lens) and abs(lens.width * facts.size[1] / (lens.height * facts.size[0]) - 1) > 0.02:
        return f"has a calibration for {lens.width}x{lens.height}, which fits only if its images are squeezed, not cut."
    return None
