"""Labelled clips as latents, encoded once, and the endless course of batches that is drawn from them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.genception import prompts
from fisheye3r_ros.genception.clips import Clip
from fisheye3r_ros.genception.pipeline import TIMESTEPS, Pipeline
from fisheye3r_ros.genception.tasks import TASKS, keypoint_targets

PIXELS_AT_ONCE = 130_000
VARIETY = 2.5  # a task with a share s of the lessons is encoded for this times s of the clips
BRIDGE_STEPS, BRIDGE_NOISE = 4, 0.3


class Example(NamedTuple):
    prompt: str
    latents: Tensor
    target: Tensor | None  # of a dense task
    keypoints: dict[str, Tensor]  # or of the sparse one


Examples = dict[str, list[Example]]  # by task


class Lesson(NamedTuple):
    """A batch of any tasks. What a task does not ask for is NaN."""

    latents: Tensor
    text: Tensor
    time: Tensor
    target: Tensor
    keypoints: dict[str, Tensor]


def make_examples(pipeline: Pipeline, files: Sequence[Path], tasks: Sequence[str]) -> Examples:
    """Each clip serves twice, the second time turned round. Tasks with a small share take only some of the clips."""
    card, total = pipeline.card, sum(TASKS[name].share for name in tasks)
    wanted = {name: max(500, VARIETY * TASKS[name].share / total * 2 * len(files)) for name in tasks}
    examples: Examples = {name: [] for name in tasks}
    clips, at_once = _both_ways(files), max(1, PIXELS_AT_ONCE // (card.frames * card.height * card.width))
    while batch := list(islice(clips, at_once)):
        inputs = _encoded(pipeline, [clip.rgb / np.float32(255) for clip in batch])
        for name, own in examples.items():
            task, pairs = TASKS[name], zip(batch, inputs, strict=True) if len(own) < wanted[name] else ()
            suited = [(clip, latents) for clip, latents in pairs if task.suits(clip)]
            if task.videos:
                asked = [(*pair, latents) for clip, latents in suited for pair in task.videos(clip, card).items()]
                targets = _encoded(pipeline, [video for _, video, _ in asked])
                own += [Example(prompt, x, y, {}) for (prompt, _, x), y in zip(asked, targets, strict=True)]
            else:
                own += [Example(prompts.KEYPOINTS, x, None, _coordinates(pipeline, clip)) for clip, x in suited]
    return {name: own for name, own in examples.items() if own}


def _both_ways(files: Iterable[Path]) -> Iterator[Clip]:
    shape = None
    for file in files:
        clip = Clip.read(file)
        shape = shape or (len(clip.rgb), file)
        if len(clip.rgb) != shape[0]:
            raise Fisheye3RError(f"{file} has {len(clip.rgb)} frames and {shape[1]} has {shape[0]}: make them equal")
        yield from (clip, clip.turned_round())


def _encoded(pipeline: Pipeline, videos: Sequence[np.ndarray]) -> list[Tensor]:
    return list(pipeline.encode(np.array(list(map(pipeline.fitted, videos)))).half().cpu()) if videos else []


def _coordinates(pipeline: Pipeline, clip: Clip) -> dict[str, Tensor]:
    shown = np.arange(pipeline.card.clip_length(len(clip.rgb))).clip(max=len(clip.rgb) - 1)
    return {name: torch.tensor(x[shown], dtype=torch.float32) for name, x in keypoint_targets(clip).items()}


def pack(examples: Examples) -> dict[str, tuple]:
    """A few stacked tensors, which save and load far faster than many small ones."""
    return {
        name: (
            [example.prompt for example in own],
            torch.stack([example.latents for example in own]),
            torch.stack([example.target for example in own if example.target is not None] or [torch.empty(0)]),
            {head: torch.stack([example.keypoints[head] for example in own]) for head in own[0].keypoints},
        )
        for name, own in examples.items()
    }


def unpack(packed: Mapping[str, tuple]) -> Examples:
    return {
        name: [
            Example(text, latents[i], None if heads else targets[i], {head: x[i] for head, x in heads.items()})
            for i, text in enumerate(texts)
        ]
        for name, (texts, latents, targets, heads) in packed.items()
    }


@dataclass(frozen=True)
class Course:
    """Lesson n depends on n and the seed alone.

    With `bridge`, the input is a noisy point on the way from the clip to its answer, which teaches several steps.
    """

    pipeline: Pipeline
    examples: Examples
    batch: int
    seed: int = 0
    bridge: bool = False
    even: bool = False  # the tasks have equal shares, and not a generalist's

    def __getitem__(self, index: int) -> Lesson:
        rng, pools = np.random.default_rng([self.seed, index]), list(self.examples.values())
        shares = np.array([1 if self.even else TASKS[name].share for name in self.examples])
        tasks = rng.choice(len(pools), self.batch, p=shares / shares.sum())
        chosen = [pools[task][rng.integers(len(pools[task]))] for task in tasks]

        def stacked(tensors: Sequence[Tensor | None], like: Tensor) -> Tensor:
            filled = [torch.full_like(like, torch.nan) if x is None else x for x in tensors]
            return torch.stack(filled).to(self.pipeline.device, torch.float32)

        like = chosen[0].latents
        latents, target = stacked([x.latents for x in chosen], like), stacked([x.target for x in chosen], like)
        text = stacked([self.pipeline.prompts[x.prompt] for x in chosen], like)
        heads = {name: x for pool in pools for name, x in pool[0].keypoints.items()}
        keypoints = {name: stacked([x.keypoints.get(name) for x in chosen], like) for name, like in heads.items()}
        way = latents.new_tensor(rng.integers(BRIDGE_STEPS, size=self.batch) / BRIDGE_STEPS * self.bridge)
        if self.bridge:
            t, noise = way.view(-1, 1, 1, 1, 1), latents.new_tensor(rng.standard_normal(latents.shape))
            latents = latents.lerp(target, t) + BRIDGE_NOISE * (t * (1 - t)).sqrt() * noise
        return Lesson(latents, text, self.pipeline.card.timestep + TIMESTEPS * way, target, keypoints)
