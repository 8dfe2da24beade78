"""Saves maps: where the user asks, and unasked only where nothing is replaced."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from rclpy.node import Node

from fisheye3r_ros.config import Config
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.output_folder import check_output
from fisheye3r_ros.jobs.saving import extends, save_map
from fisheye3r_ros.models.prediction import Predictor
from fisheye3r_ros.nodes.parameters import read_settings
from fisheye3r_ros.nodes.pipeline import Run


class Keeper:
    """Its methods are for the workers' threads, and return a line for the log."""

    def __init__(self, node: Node, model: Predictor) -> None:
        self._node, self._model = node, model
        self._writing = threading.Lock()  # one folder holds both kinds of save
        self._laps: dict[int, tuple[int, Path]] = {}  # by the stamp that a rewind ended them at: their first, and where

    def save(self, run: Run, warnings: Sequence[str]) -> str:
        config, folder = self._settings()
        own = run.saved_in == folder  # a map may replace its own earlier state
        keep_earlier = not own and extends(folder, config.input.load_map)
        return self._write(run, folder, warnings, own or config.node.overwrite, keep_earlier)

    def rescue(self, run: Run, stopping: bool) -> str:
        """Save a map that is about to be forgotten, since the node is `stopping` or else the clock has jumped back."""
        config, folder = self._settings()
        if run.saved_instants == run.instants:
            return f"The map is in {run.saved_in}."
        if not config.node.autosave:
            return "The map so far was not saved, since autosave is off."
        # A bag that loops all night must not fill the disk.
        if run.last in self._laps and run.first >= self._laps[run.last][0]:
            return f"The same recording has played again. Its map is in {self._laps[run.last][1]}."
        if not (stopping and _is_free(folder)):
            numbered = (folder / "autosave" / str(number) for number in count(1))
            folder = next(place for place in numbered if not place.exists())
        cause = "The node stopped" if stopping else "The clock jumped back"
        line = self._write(run, folder, [f"{cause} at {run.last / 1e9:.3f} s, so the map ends there."])
        self._laps[run.last] = (run.first, folder)
        return line

    def _settings(self) -> tuple[Config, Path]:
        config = read_settings(self._node, Config)
        return config, Path(config.node.output_dir).expanduser().absolute()

    def _write(
        self, run: Run, folder: Path, warnings: Sequence[str], overwrite: bool = False, keep_earlier: bool = False
    ) -> str:
        instants = run.instants  # tracking goes on meanwhile
        with self._writing:
            report = save_map(
                run.mapper,
                self._model,
                folder,
                seconds=time.monotonic() - run.started,
                warnings=warnings,
                overwrite=overwrite,
                keep_earlier=keep_earlier,
                exports=self._settings()[0].node.export,
            )
        run.saved_in, run.saved_instants = folder, instants
        return f"Saved {report['points']:,} points in {folder}."


def _is_free(folder: Path) -> bool:
    try:
        check_output(folder, overwrite=False)
    except Fisheye3RError:
        return False
    return True
