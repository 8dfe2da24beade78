"""The optimisation of tokens: in one process or several, resumable, and on its guard against bad batches."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

from fisheye3r_ros.config import DistillConfig
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.files import atomically
from fisheye3r_ros.models.backbone import Backbone
from fisheye3r_ros.models.block import Block
from fisheye3r_ros.models.compact import Compact
from fisheye3r_ros.models.dpt import Dpt
from fisheye3r_ros.models.readers import Kind
from fisheye3r_ros.models.tokens import Tokens, layer_name
from fisheye3r_ros.training.distillation.clips import Clip
from fisheye3r_ros.training.distillation.lessons import Lesson, distorted, placed, varied
from fisheye3r_ros.training.distillation.losses import lesson_losses
from fisheye3r_ros.training.distillation.processes import from_first, rank, world_size
from fisheye3r_ros.training.distillation.teacher import Teacher

DEFAULT_MINUTES = 15
REAL_SHARE = 0.85  # of the lessons, where there are both real and synthetic fisheye frames
WARM_UP_STEPS = 10
SAVE_SECONDS = 30
NORMS_KEPT = 50
OUTLIER = 10  # times the median of recent gradient norms


@dataclass(frozen=True)
class Course:
    """An endless sequence of lessons. Lesson n depends on n and the seed alone, whoever asks for it and when."""

    real: Sequence[Clip]
    perspective: Sequence[Clip]
    kinds: Sequence[Kind]  # whose tokens are learnt
    teacher: Teacher
    network: Backbone
    seed: int

    def __getitem__(self, index: int) -> Lesson:
        rng = np.random.default_rng([self.seed, index])
        real = self.real and (not self.perspective or rng.random() < REAL_SHARE)
        clips = self.real if real else self.perspective
        clip = clips[rng.choice(len(clips))]
        lesson = Lesson.of(clip, self.teacher(clip))
        if not real:
            lesson = distorted(lesson, rng, self.network, self.kinds[rng.choice(len(self.kinds))])
        return varied(lesson, rng)


def first_tokens(course: Course, given: Tokens | None) -> Tokens:
    """The given tokens, and for each kind that they lack, patches of the first lesson."""
    network = course.network
    tokens = Tokens.initial(network)
    with torch.random.fork_rng([]):
        torch.manual_seed(course.seed)
        tokens.start_from_patches(network, placed(network, course[0].images)[0])
    layers = {
        layer_name(kind, name): tokens.tensors[name] for kind in course.kinds for name in network.adapted_blocks()
    }
    tensors = tokens.classifier | layers | (given.tensors if given else {})
    return replace(tokens, tensors={name: x.detach().clone() for name, x in tensors.items()})


class Student(nn.Module):
    """The tokens as a module, which is what DistributedDataParallel wants. The backbone is no part of it."""

    def __init__(self, network: Backbone, tokens: Tokens) -> None:
        super().__init__()
        learnt = {name: nn.Parameter(x) for name, x in tokens.tensors.items() if name not in tokens.classifier}
        self.layers = nn.ParameterList(learnt.values())
        self.tokens = replace(tokens, tensors=tokens.tensors | learnt)
        self._losses = partial(lesson_losses, network, self.tokens)

    def forward(self, lesson: Lesson) -> Tensor:
        return torch.stack(list(self._losses(lesson).values())).sum()


@dataclass
class Standing:
    step: int = 0
    seconds: float = 0.0  # of training, over every start
    loss: float = math.nan  # a running mean
    dropped: int = 0  # batches
    norms: list[float] = field(default_factory=list)  # of the last gradients


class Trainer:
    def __init__(self, network: Backbone, tokens: Tokens, config: DistillConfig, file: Path) -> None:
        """Goes on from the checkpoint `file` if there is one."""
        self._network, self._config, self._file = network, config, file
        self._student = Student(network, tokens)
        self._parallel = None
        if distributed.is_initialized():  # a lesson uses only the tokens of the kinds in it
            self._parallel = DistributedDataParallel(self._student, find_unused_parameters=len(tokens.kinds) > 1)
        self._optimiser = torch.optim.Adam(self._student.parameters(), betas=(0.9, 0.98))
        self._scaler = torch.amp.GradScaler(network.device.type, 1024, enabled=network.dtype == torch.float16)
        self._parts: dict[str, Any] = {"tokens": self._student, "optimiser": self._optimiser, "scaler": self._scaler}
        self.standing = Standing()
        if state := from_first(lambda: torch.load(file, "cpu", weights_only=True) if file.exists() else None):
            self.standing = Standing(**state["standing"])
            for name, part in self._parts.items():
                part.load_state_dict(state[name])

    @property
    def tokens(self) -> Tokens:
        tokens = self._student.tokens
        return replace(tokens, tensors={name: x.detach().clone() for name, x in tokens.tensors.items()})

    @property
    def done(self) -> float:
        """The share of the budget that is spent."""
        steps, minutes = self._config.steps, self._config.minutes or DEFAULT_MINUTES * (not self._config.steps)
        by_time = self.standing.seconds / 60 / minutes if minutes else 0
        return min(1.0, max(by_time, self.standing.step / steps if steps else 0))

    def train(self, course: Course, after_step: Callable[[], None]) -> None:
        """Until the budget is spent. What `after_step` raises ends it, and then no step is lost."""
        standing, batch = self.standing, self._config.batch or world_size()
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

    def step(self, lessons: Sequence[Lesson]) -> None:
        """One optimiser step on this process's share of a batch, unless the gradient is not to be trusted."""
        standing, parallel, loss = self.standing, self._parallel, 0.0
        self._optimiser.zero_grad()
        with _training(self._network):
            for lesson in lessons:
                with parallel.no_sync() if parallel and lesson is not lessons[-1] else nullcontext():
                    share = (parallel or self._student)(lesson) / len(lessons)
                    self._scaler.scale(share).backward()
                loss += share.item()
        self._scaler.unscale_(self._optimiser)

        usual = statistics.median(standing.norms) if len(standing.norms) >= WARM_UP_STEPS else math.inf
        norm = nn.utils.clip_grad_norm_(self._student.parameters(), 2 * usual).item()
        if math.isfinite(norm):  # an outlier counts too, so that a lasting change becomes the norm
            standing.norms = [*standing.norms[1 - NORMS_KEPT :], norm]
        if math.isfinite(norm) and norm <= OUTLIER * usual:
            pace = min((standing.step + 1) / WARM_UP_STEPS, 1, (1 - self.done) / 0.7)
            self._optimiser.param_groups[0]["lr"] = self._config.learning_rate * pace
            self._optimiser.step()
            standing.loss = loss if math.isnan(standing.loss) else 0.95 * standing.loss + 0.05 * loss
        else:
            standing.dropped += 1
        self._scaler.update()
        standing.step += 1

    def _save(self) -> None:
        if rank() == 0:
            state = {name: part.state_dict() for name, part in self._parts.items()}
            with atomically(self._file) as partial_file:
                torch.save(state | {"standing": asdict(self.standing)}, partial_file)


@contextmanager
def _training(network: Backbone) -> Iterator[None]:
    """A large backbone keeps only the input of each layer, and works out the rest again on the way back."""
    layers = [] if isinstance(network, Compact) else [x for x in network.modules() if isinstance(x, Block | Dpt)]
    for layer in layers:
        vars(layer)["forward"] = partial(checkpoint, layer.forward, use_reentrant=False, preserve_rng_state=False)
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise Fisheye3RError(f"{network.name} ran out of memory on {network.device}: lower the views") from error
    finally:
        for layer in layers:
            del layer.forward
