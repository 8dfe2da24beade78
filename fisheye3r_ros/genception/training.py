"""Fine-tuning the transformer: L2 on latents for the dense tasks, and on coordinates for the sparse one."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.genception.lessons import Course, Examples, Lesson
from fisheye3r_ros.genception.network import Network
from fisheye3r_ros.genception.pipeline import Pipeline
from fisheye3r_ros.models.precision import autocast
from fisheye3r_ros.training.distillation.optimisation import AnyLesson, Budget, Lessons, Optimisation, Standing
from fisheye3r_ros.training.distillation.processes import rank
from fisheye3r_ros.training.muon import Muon

logger = logging.getLogger(__name__)

LARGE = 10**8  # weights, from which activations are worked out again instead of kept
REPORTS = 20


class Student(nn.Module):
    def __init__(self, network: Network, dtype: torch.dtype) -> None:
        super().__init__()
        self.network, self._dtype = network, dtype

    def forward(self, lesson: Lesson) -> Tensor:
        with autocast(lesson.latents.device, self._dtype):
            output = self.network(lesson.latents, lesson.text, lesson.time, sparse=bool(lesson.keypoints))
        pairs = [(output.latents, lesson.target), *((output.sparse[name], x) for name, x in lesson.keypoints.items())]
        return torch.stack([_squared_errors(*pair) for pair in pairs]).sum(0).mean()


def _squared_errors(answers: Tensor, targets: Tensor) -> Tensor:
    """Each clip's mean over what is known of it."""
    known = ~targets.isnan().flatten(1)
    return ((answers - targets.nan_to_num()).flatten(1).square() * known).sum(1) / known.sum(1).clamp_min(1)


def revised(pipeline: Pipeline, examples: Examples, fresh_heads: bool = False, **changes: Any) -> Pipeline:
    """A float32 copy with these changes to its card, and with new heads where it has none that suit the examples."""
    needed = {name: list(x.shape[1:]) for own in examples.values() for name, x in own[0].keypoints.items()}
    card = replace(pipeline.card, heads=pipeline.card.heads | needed, **changes)
    new = tuple(f"heads.{name}." for name in needed if fresh_heads or pipeline.card.heads.get(name) != needed[name])
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        network = Network(card).to(pipeline.device)
    kept = {name: x for name, x in pipeline.network.state_dict().items() if not name.startswith(new)}
    network.load_state_dict(kept, strict=False)
    return replace(pipeline, network=network)


def fine_tune(course: Course, budget: Budget, checkpoint: Path, pace: float = 1) -> Standing:
    """Train the course's network in place, at `pace` times its card's rates. Goes on from the checkpoint."""
    pipeline, network, card = course.pipeline, course.pipeline.network, course.pipeline.card
    pipeline.prompts.prepare(example.prompt for own in course.examples.values() for example in own)
    network.recompute = sum(x.numel() for x in network.parameters()) > LARGE
    inner = network.wan.blocks, network.wan.condition_embedder.text_embedder
    matrices = [x for module in inner for x in module.parameters() if x.ndim == 2 and card.muon_rate]
    rates = optimisers(network, matrices, pace * card.adam_rate, pace * card.muon_rate)
    student = Student(network, pipeline.dtype)
    return optimise(student, rates, course, budget, checkpoint, float16=pipeline.dtype == torch.float16)


def optimisers(module: nn.Module, matrices: Iterable[Tensor], adam: float, muon: float) -> dict[str, Optimizer]:
    """Muon for the `matrices`, which may be kernels, and Adam for the module's other weights."""
    flat = {weight: weight.detach().flatten(1) for weight in matrices}  # the same memory
    others = [weight for weight in module.parameters() if weight not in flat]
    chosen: dict[str, Optimizer] = {"adam": AdamW(others, adam, (0.9, 0.98), weight_decay=0, fused=True)}

    def pass_gradients_on(*_: object) -> None:
        for weight, matrix in flat.items():
            matrix.grad = torch.zeros_like(matrix) if weight.grad is None else weight.grad.flatten(1)

    if flat:
        chosen["muon"] = Muon(flat.values(), muon, weight_decay=0.03)
        chosen["muon"].register_step_pre_hook(pass_gradients_on)
    return chosen


def optimise(
    student: nn.Module,
    rates: Mapping[str, Optimizer],
    course: Lessons[AnyLesson],
    budget: Budget,
    checkpoint: Path,
    float16: bool = False,
) -> Standing:
    loop: Optimisation[AnyLesson] = Optimisation(student, rates, budget, checkpoint, float16=float16, partly_used=True)
    standing, reported = loop.standing, math.floor(loop.done * REPORTS)
    if standing.step:
        logger.info("Resuming after step %d", standing.step)

    def report() -> None:
        nonlocal reported
        if loop.done * REPORTS >= reported + 1 and rank() == 0:
            reported = math.floor(loop.done * REPORTS)
            logger.info("Step %d: loss %.4f, %d batches dropped", standing.step, standing.loss, standing.dropped)

    try:
        loop.train(course, report)
    except torch.OutOfMemoryError as error:
        raise Fisheye3RError("training ran out of memory: lower the batch, or use shorter clips") from error
    if standing.dropped == standing.step:
        raise Fisheye3RError("every batch was dropped, since its gradient was not finite: check the labels")
    return standing
