"""A training loop: in one process or several, resumable, and on its guard against bad batches."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from fisheye3r_ros.formats.files import atomically
from fisheye3r_ros.training.distillation.processes import from_first, rank, world_size

WARM_UP_STEPS = 10
SAVE_SECONDS = 30
NORMS_KEPT = 50
OUTLIER = 10  # times the median of recent gradient norms

AnyLesson = TypeVar("AnyLesson")
Lesson_co = TypeVar("Lesson_co", covariant=True)


class Lessons(Protocol[Lesson_co]):
    def __getitem__(self, index: int, /) -> Lesson_co:
        """Lesson n of an endless sequence. It depends on n alone, whoever asks for it and when."""


@dataclass(frozen=True)
class Budget:
    """Whichever of the steps and the minutes ends first. Zero is no limit."""

    steps: int = 0
    minutes: float = 0
    batch: int = 0  # lessons in a step, over all processes; zero is one for each


@dataclass
class Standing:
    step: int = 0
    seconds: float = 0.0  # of training, over every start
    loss: float = math.nan  # a running mean
    dropped: int = 0  # batches
    norms: list[float] = field(default_factory=list)  # of the last gradients


class Optimisation(Generic[AnyLesson]):
    """Trains a module that takes a lesson and gives its loss. The optimisers come with their peak rates."""

    learnt = "weights"  # what the checkpoint calls the module

    def __init__(
        self,
        student: nn.Module,
        optimisers: Mapping[str, Optimizer],
        budget: Budget,
        file: Path,
        *,
        float16: bool = False,
        partly_used: bool = False,
    ) -> None:
        """Goes on from the checkpoint `file` if there is one. With `partly_used`, a lesson may leave weights out."""
        self._student, self._optimisers, self._budget, self._file = student, list(optimisers.values()), budget, file
        self._peaks = [group["lr"] for group in self._groups]
        self._parallel = None
        if distributed.is_initialized():
            self._parallel = DistributedDataParallel(student, find_unused_parameters=partly_used)
        self._scaler = torch.amp.GradScaler(next(student.parameters()).device.type, 1024, enabled=float16)
        self._parts: dict[str, Any] = {self.learnt: student, **optimisers, "scaler": self._scaler}
        self.standing = Standing()
        if state := from_first(lambda: torch.load(file, "cpu", weights_only=True) if file.exists() else None):
            self.standing = Standing(**state["standing"])
            for name, part in self._parts.items():
                part.load_state_dict(state[name])

    @property
    def done(self) -> float:
        """The share of the budget that is spent."""
        steps, minutes = self._budget.steps, self._budget.minutes
        by_time = self.standing.seconds / 60 / minutes if minutes else 0
        return min(1.0, max(by_time, self.standing.step / steps if steps else 0))

    def train(self, course: Lessons[AnyLesson], after_step: Callable[[], None]) -> None:
        """Until the budget is spent. What `after_step` raises ends it, and then no step is lost."""
        standing, batch = self.standing, self._budget.batch or world_size()
        start, saved = time.monotonic() - standing.seconds, standing.seconds
        while self.done < 1:
            self.step([course[standing.step * batch + index] for index in range(rank(), batch, world_size())])
            standing.seconds = from_first(lambda: time.monotonic() - start)  # one clock, or ranks would part ways
            try:
                after_step()
            except BaseException:
                self._save()
                raise
            if standing.seconds > saved + SAVE_SECONDS or self.done == 1:
                self._save()
                saved = standing.seconds

    def step(self, lessons: Sequence[AnyLesson]) -> None:
        """One optimiser step on this process's share of a batch, unless the gradient is not to be trusted."""
        standing, parallel, loss = self.standing, self._parallel, 0.0
        self._student.zero_grad()
        for lesson in lessons:
            with parallel.no_sync() if parallel and lesson is not lessons[-1] else nullcontext():
                share = (parallel or self._student)(lesson) / len(lessons)
                self._scaler.scale(share).backward()
            loss += share.item()
        for optimiser in self._optimisers:
            self._scaler.unscale_(optimiser)

        usual = statistics.median(standing.norms) if len(standing.norms) >= WARM_UP_STEPS else math.inf
        norm = nn.utils.clip_grad_norm_(self._student.parameters(), 2 * usual).item()
        if math.isfinite(norm):  # an outlier counts too, so that a lasting change becomes the norm
            standing.norms = [*standing.norms[1 - NORMS_KEPT :], norm]
        if math.isfinite(norm) and norm <= OUTLIER * usual:
            pace = min((standing.step + 1) / WARM_UP_STEPS, 1, (1 - self.done) / 0.7)
            for group, peak in zip(self._groups, self._peaks, strict=True):
                group["lr"] = peak * pace
            for optimiser in self._optimisers:
                optimiser.step()
            standing.loss = loss if math.isnan(standing.loss) else 0.95 * standing.loss + 0.05 * loss
        else:
            standing.dropped += 1
        self._scaler.update()
        standing.step += 1

    @property
    def _groups(self) -> list[dict[str, Any]]:
        return [group for optimiser in self._optimisers for group in optimiser.param_groups]

    def _save(self) -> None:
        if rank() == 0:
            state = {name: part.state_dict() for name, part in self._parts.items()}
            with atomically(self._file) as partial_file:
                torch.save(state | {"standing": asdict(self.standing)}, partial_file)
