"""Many recordings, each mapped by a `fisheye3r map` of its own, so that not even a crash reaches the others."""

from __future__ import annotations

import hashlib
import signal
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import typer

from fisheye3r_ros.cli.console import say
from fisheye3r_ros.cli.signals import stopping
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.output_folder import earlier_report, writing_to
from fisheye3r_ros.formats.topics import file_name

# Like the installed command, it imports nothing from the working directory.
_PROGRAM = "import sys; sys.path[:] = filter(None, sys.path); from fisheye3r_ros.cli import main; main()"


@dataclass(frozen=True)
class Task:
    source: Path
    folder: Path
    flags: tuple[str, ...]
    working_directory: Path

    @property
    def log(self) -> Path:
        return self.folder.with_name(f"{self.folder.name}.log")

    def start(self) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-c", _PROGRAM, "map", str(self.source), f"--out={self.folder}", *self.flags]
        with self.log.open("ab") as log:
            return subprocess.Popen(
                command, cwd=self.working_directory, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def failure(self, process: subprocess.Popen[bytes]) -> str | None:
        """Wait for the end, and say what went wrong, if anything did."""
        if (status := process.wait()) < 0:
            return f"Killed: {signal.strsignal(-status)}."
        last_line = self.log.read_text("utf-8", "replace").strip().rpartition("\n")[2]
        return last_line.removeprefix("Error: ") if status else None


def map_fleet(sources: Sequence[Path], out: Path, flags: Sequence[str], overwrite: bool, scheduler: str | None) -> None:
    out, tasks = out.absolute(), []
    folders = assign_folders(sources, out)
    for source, folder in folders.items():
        report = earlier_report(folder)
        if _has_a_map(report) and not report.get("interrupted") and not overwrite:
            say(f"{folder.name}: finished earlier")
        else:
            again = ["--overwrite"] if overwrite or (report and not _has_a_map(report)) else []
            tasks.append(Task(source, folder, (*flags, *again), Path.cwd()))
    with writing_to(out):
        out.mkdir(parents=True, exist_ok=True)
    failed = []
    for task, failure in _on_cluster(tasks, scheduler) if scheduler else _in_turn(tasks):
        if failure is None:
            say(f"{task.folder.name}: {earlier_report(task.folder).get('points', 0):,} points", "green")
        else:
            say(f"{task.folder.name}: {failure}", "red")
            failed.append(task.folder.name)
    if failed:
        raise Fisheye3RError(f"{len(failed)} of {len(folders)} inputs failed: {', '.join(failed)}. Logs are in {out}.")
    say(f"All {len(folders)} maps are in {out}", "green")


def assign_folders(sources: Sequence[Path], out: Path) -> dict[Path, Path]:
    """Each input's folder bears its name, and more where that is not its own. A rerun finds it among any inputs."""
    names = {
        source: file_name(source.stem if source.is_file() else source.name) for source in map(Path.resolve, sources)
    }
    users = Counter(name.lower() for name in names.values())
    folders = {}
    for source, name in names.items():
        mark = hashlib.sha256(bytes(source)).hexdigest()[:6]
        plain, marked = out / name, out / f"{file_name(source.parent.name)}-{name}-{mark}"
        owner = earlier_report(plain).get("input")
        is_free = owner is None and users[name.lower()] == 1 and not marked.exists()
        folders[source] = plain if is_free or owner == str(source) else marked
    return folders


def _has_a_map(report: dict[str, Any]) -> bool:
    return any(camera["placed"] for camera in report.get("cameras", {}).values())


def _in_turn(tasks: Sequence[Task]) -> Iterator[tuple[Task, str | None]]:
    for task in tasks:
        say(f"Mapping {task.source} into {task.folder}")
        with task.start() as process, stopping(process.terminate) as signals:
            failure = task.failure(process)
        if signals:
            say("Interrupted. The same command goes on from here.", "yellow")
            raise typer.Exit(128 + signals[0])
        yield task, failure


def _on_cluster(tasks: Sequence[Task], scheduler: str) -> Iterator[tuple[Task, str | None]]:
    try:
        from distributed import Client, as_completed
    except ImportError:
        raise Fisheye3RError("--scheduler needs Dask: pip install 'dask[distributed]'") from None
    try:
        client = Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise Fisheye3RError(f"Cannot reach the Dask scheduler at {scheduler}: {error}") from None
    with client:
        say(f"Handing {len(tasks)} inputs to {len(client.nthreads())} workers")
        futures = {client.submit(_run_on_worker, task, pure=False): task for task in tasks}
        for future in as_completed(futures, loop=client.loop):
            try:
                failure = future.result()
            except Exception as error:  # whatever befell a worker, the others go on
                failure = f"{type(error).__name__}: {error}"
            yield futures[future], failure


def _run_on_worker(task: Task) -> str | None:
    return task.failure(task.start())
