"""The experiments by name, and all that can be refused before the backbone loads. Imports no torch."""

from __future__ import annotations

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryFile

from fisheye3r_ros.errors import Fisheye3RError

logger = logging.getLogger(__name__)

FISHEYE, MIXED, DEPTH = "a fisheye camera", "both types of camera in one input", "a fisheye camera with depth"
TOKENS, TRAINING = "fisheye tokens (--tokens)", "input to learn from (--train)"
SUFFIXES = ".md", ".json", ".png"


@dataclass(frozen=True)
class Experiment:
    function: str  # its module and name, imported when it runs
    needs: tuple[str, ...] = ()


EXPERIMENTS = {
    "accuracy": Experiment("tables:accuracy"),
    "schemes": Experiment("tables:schemes"),
    "lenses": Experiment("lenses:lenses", (DEPTH,)),
    "rig": Experiment("tables:rig", (MIXED,)),
    "classifier": Experiment("lenses:classifier", (FISHEYE, TOKENS)),
    "attention": Experiment("insides:attention", (FISHEYE, TOKENS)),
    "embedding": Experiment("insides:embedding", (FISHEYE, TOKENS)),
    "k": Experiment("ablations:token_counts", (FISHEYE, TRAINING)),
    "l0": Experiment("ablations:first_layers", (FISHEYE, TRAINING)),
}
# GenCeption has experiments of its own. Each needs these labels.
SWITCHES = {
    "accuracy": (),
    "ceiling": (),
    "layout": ("poses", TRAINING),
    "heatmaps": ("depth", "keypoints", TRAINING),
    "steps": ("depth", TRAINING),
    "decoder": ("depth", TRAINING),
    "readonly": ("depth", "keypoints", TRAINING),
}


@dataclass(frozen=True)
class Plan:
    inputs: Sequence[Path]
    out: Path
    experiments: Sequence[str] = ("accuracy",)  # or "all": each one that has what it needs
    rivals: Mapping[str, Path] = field(default_factory=dict)  # other token files to score
    instants: int = 4  # in a window
    windows: int = 8  # of each input
    overwrite: bool = False
    choices: Sequence[str] = tuple(EXPERIMENTS)

    @property
    def names(self) -> list[str]:
        return list(self.choices if "all" in self.experiments else dict.fromkeys(self.experiments))

    def admits(self, name: str, needs: Sequence[str], at_hand: Collection[str]) -> bool:
        if missing := [need for need in needs if need not in at_hand]:
            self.leave_out(name, " and ".join(missing))
        return not missing

    def leave_out(self, name: str, need: str) -> None:
        """An error if it was asked for by name."""
        if name in self.experiments:
            raise Fisheye3RError(f"The experiment {name} needs {need}.")
        logger.warning("Leaving out %s, which needs %s.", name, need)

    def check(self, training: Sequence[str]) -> None:
        from fisheye3r_ros.formats.output_folder import writing_to  # `--help` does not wait for NumPy

        for name in self.experiments or [""]:
            if name not in (*self.choices, "all"):
                raise Fisheye3RError(f"There is no experiment '{name}'. Choose from: {', '.join(self.choices)}, all.")
        for path in (Path(name).expanduser() for name in training):
            if not path.exists():
                raise Fisheye3RError(f"{path} does not exist. Give a recording to learn from.")
            if path.resolve() in (scored.resolve() for scored in self.inputs):
                raise Fisheye3RError(f"{path} is both scored and learnt from. Give other input for one of the two.")
        for file in (self.out / (name + suffix) for name in self.names for suffix in SUFFIXES):
            if file.is_dir() or (file.exists() and not self.overwrite):
                raise Fisheye3RError(f"{file} exists. Choose another folder, or replace it with --overwrite.")
        with writing_to(self.out):
            TemporaryFile(
                dir=next(place for place in (self.out, *self.out.absolute().parents) if place.exists())
            ).close()


def named_files(entries: Sequence[str]) -> dict[str, Path]:
    """Token files that are given as FILE or NAME=FILE."""
    files: dict[str, Path] = {}
    for entry in entries:
        name, _, file = ("", "", entry) if "=" not in entry or Path(entry).exists() else entry.partition("=")
        if not (path := Path(file).expanduser()).is_file():
            raise Fisheye3RError(f"There is no token file {path}. Give FILE or NAME=FILE to compare.")
        if files.setdefault(name or path.stem, path) != path:
            raise Fisheye3RError(f"Two token files are called '{name or path.stem}'. Give each as NAME=FILE.")
    return files
