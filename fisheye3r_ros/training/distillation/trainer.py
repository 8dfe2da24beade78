"""The lessons that tokens learn from, and their optimisation."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from fisheye3r_ros.config import DistillConfig
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.models.backbone import Backbone
from fisheye3r_ros.models.block import Block
from fisheye3r_ros.models.compact import Compact
from fisheye3r_ros.models.dpt import Dpt
from fisheye3r_ros.models.readers import Kind
from fisheye3r_ros.models.tokens import Tokens, layer_name
from fisheye3r_ros.training.distillation.clips import Clip
from fisheye3r_ros.training.distillation.lessons import Lesson, distorted, placed, varied
from fisheye3r_ros.training.distillation.losses import lesson_losses
from fisheye3r_ros.training.distillation.optimisation import Budget, Optimisation
from fisheye3r_ros.training.distillation.teacher import Teacher

DEFAULT_MINUTES = 15
REAL_SHARE = 0.85  # of the lessons, where there are both real and synthetic fisheye frames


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


class Trainer(Optimisation[Lesson]):
    learnt = "tokens"

    def __init__(self, network: Backbone, tokens: Tokens, config: DistillConfig, file: Path) -> None:
        student = Student(network, tokens)
        self._network, self._tokens = network, student.tokens
        super().__init__(
            student,
            {"optimiser": torch.optim.Adam(student.parameters(), config.learning_rate, betas=(0.9, 0.98))},
            Budget(config.steps, config.minutes or DEFAULT_MINUTES * (not config.steps), config.batch),
            file,
            float16=network.dtype == torch.float16,
            partly_used=len(tokens.kinds) > 1,  # a lesson uses only the tokens of the kinds in it
        )

    @property
    def tokens(self) -> Tokens:
        return replace(self._tokens, tensors={name: x.detach().clone() for name, x in self._tokens.tensors.items()})

    def step(self, lessons: Sequence[Lesson]) -> None:
        with _training(self._network):
            super().step(lessons)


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
