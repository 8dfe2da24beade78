"""The checks that come before any work, and the folder that holds an unfinished run. Imports no torch."""

from __future__ import annotations

import hashlib
import os
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile

from fisheye3r_ros.config import TYPE_SETTINGS, Distillation
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.labels import Labels
from fisheye3r_ros.formats.shots import Recording
from fisheye3r_ros.formats.training_input import open_training_input

SCHEMES = ("ssl", "sl", "sl+")

Inputs = dict[Path, tuple[Recording, Labels | None]]


def result_files(config: Distillation) -> tuple[Path, Path]:
    """The token file and its picture."""
    out = Path(config.distill.out).expanduser().absolute()
    return out, Path(f"{out}.png")


@contextmanager
def opened(config: Distillation) -> Iterator[Inputs]:
    """The inputs, once all is refused that can be before the backbone loads."""
    options = config.distill
    if options.scheme not in SCHEMES:
        raise Fisheye3RError(f"There is no scheme '{options.scheme}'. Choose from: {', '.join(SCHEMES)}.")
    if not options.inputs:
        raise Fisheye3RError("There is nothing to learn from. Set inputs to bags or folders.")
    if options.batch % (processes := int(os.environ.get("WORLD_SIZE", "1"))):
        raise Fisheye3RError(f"A batch of {options.batch} clips cannot be shared evenly by {processes} processes.")
    _check_result_files(config)
    with ExitStack() as stack:
        paths = dict.fromkeys(Path(name).expanduser().resolve() for name in options.inputs)
        inputs = {path: stack.enter_context(open_training_input(path, config)) for path in paths}
        cameras = dict.fromkeys(camera for recording, _ in inputs.values() for camera in recording.cameras)
        for name in (name for setting in TYPE_SETTINGS for name in getattr(config.mapping, setting)):
            if name not in cameras and not config.input.image_topics:  # a choice of cameras may leave it out
                raise Fisheye3RError(f"A type is set for '{name}', which is none of the cameras {', '.join(cameras)}.")
        yield inputs


def work_folder(config: Distillation, inputs: Inputs, model: str) -> Path:
    """It is named after all that shapes the result but the budget, so that only the same run goes on from it."""
    options = replace(
        config.distill, inputs=(), out="", overwrite=False, minutes=0, steps=0, autostart=False, hand_to=""
    )
    contents = [
        (path, found.cameras, found.count, found.lenses, [zlib.crc32(mask.tobytes()) for mask in found.masks.values()])
        for path, (found, _) in inputs.items()
    ]
    digest = hashlib.sha256(repr((options, config.input, config.mapping, contents, model)).encode()).hexdigest()
    return Path(f"{result_files(config)[0]}.unfinished-{digest[:8]}")


def _check_result_files(config: Distillation) -> None:
    out, picture = result_files(config)
    for file in (out, picture):
        if file.is_dir():
            raise Fisheye3RError(f"{file} is a folder. Give a file, such as {out / 'tokens.safetensors'}.")
        if file.exists() and not config.distill.overwrite:
            raise Fisheye3RError(
                f"{file} exists. Choose another file, or replace it with --overwrite (overwrite:=true for the node)."
            )
    try:
        TemporaryFile(dir=next(place for place in out.parents if place.exists())).close()
    except OSError as error:
        raise Fisheye3RError(f"Cannot write to {out.parent}: {error.strerror}.") from None
