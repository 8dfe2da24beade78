"""What the paper leaves open, each as a table. Where two sides need training, both get a fine-tune of equal length."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.genception import codecs, prompts
from fisheye3r_ros.genception.autoencoder import LightDecoder
from fisheye3r_ros.genception.clips import Clip
from fisheye3r_ros.genception.lessons import BRIDGE_STEPS, Course, Examples, make_examples
from fisheye3r_ros.genception.pipeline import Pipeline
from fisheye3r_ros.genception.scores import Answer, Exam
from fisheye3r_ros.genception.tasks import TASKS, Errors
from fisheye3r_ros.genception.training import fine_tune, optimise, optimisers, revised
from fisheye3r_ros.training.distillation.optimisation import Budget

logger = logging.getLogger(__name__)

Row = dict[str, str | float]
PACE = 0.2  # of a fine-tune, against a whole training
BATCH_PIXELS = 250_000
DECODER_STEPS = 5  # for each of a fine-tune, since they cost far less
DECODER_BATCHES = 16


@dataclass
class Trial:
    exam: Exam
    files: Sequence[Path]  # of the clips to learn from
    steps: int
    folder: Path  # for checkpoints
    _examples: Examples = field(default_factory=dict)

    @cached_property
    def batch(self) -> int:
        card = self.exam.pipeline.card
        return max(1, BATCH_PIXELS // (card.frames * card.height * card.width))

    def examples(self, *tasks: str) -> Examples:
        if new := [task for task in tasks if task not in self._examples]:
            self._examples |= make_examples(self.exam.pipeline, self.files, new)
        if lacking := [task for task in tasks if task not in self._examples]:
            raise Fisheye3RError(f"None of the clips to learn from has {TASKS[lacking[0]].label}.")
        return {task: self._examples[task] for task in tasks}

    def checkpoint(self) -> Path:
        """A fresh one, so that no training goes on from another."""
        (file := self.folder / "checkpoint.pt").unlink(missing_ok=True)
        return file

    def tuned(self, *tasks: str, bridge: bool = False, new_tokens: bool = False, read_only: bool = True) -> Pipeline:
        """The model after a fine-tune on these tasks in equal shares."""
        logger.info("Fine-tuning on %s", " and ".join(tasks))
        examples = self.examples(*tasks)
        model = revised(self.exam.pipeline, examples, new_tokens, read_only=read_only)
        course = Course(model, examples, self.batch, bridge=bridge, even=True)
        fine_tune(course, Budget(self.steps), self.checkpoint(), PACE)
        return model

    @cached_property
    def depth_alone(self) -> Errors:
        """After a fine-tune that changes nothing else, which the others are held against."""
        return self.errors("depth", self.tuned("depth"))

    def errors(self, task: str, pipeline: Pipeline) -> Errors:
        return self.exam.errors(task, self.exam.answers(pipeline))


def accuracy(trial: Trial) -> list[Row]:
    """Each task that the model has a prompt for, and what is left of it with the wrong clip or the wrong prompt."""
    exam, model = trial.exam, trial.exam.answers(trial.exam.pipeline)
    known, clips = exam.pipeline.prompts, list(exam.seen)
    following = dict(zip(clips, clips[1:] + clips[:1], strict=True))
    methods: dict[str, Answer] = {
        "Model": model,
        "Shown another clip": lambda clip, text, true: model(following[clip], text, true),
        "Given another prompt": lambda clip, text, true: model(
            clip, prompts.NORMALS if text == prompts.DEPTH else prompts.DEPTH, true
        ),
    }
    asked = [
        name
        for name, task in TASKS.items()
        if task.videos
        and (own := exam.clips(name))
        and all(x in known for x in task.videos(own[0], exam.pipeline.card))
    ]
    rows = [_row(method, **{task: exam.errors(task, answer) for task in asked}) for method, answer in methods.items()]
    if prompts.KEYPOINTS in known:
        rows[0] |= _row("Model", tokens=exam.token_errors(exam.pipeline))
        rows[1] |= _row("Shown another clip", tokens=exam.token_errors(exam.pipeline, following.__getitem__))

    def flat(clip: Clip, text: str, true: np.ndarray) -> np.ndarray:
        depth = codecs.decode_depth(model(clip, text, true))
        return codecs.encode_depth(np.where(depth < codecs.SKY, 1, depth))

    constant = exam.errors("depth", lambda _clip, _text, true: codecs.encode_depth(np.ones(true.shape[:3])))
    return [
        *rows,
        _row("A constant", depth=constant),
        _row("A constant, with the model's sky", depth=exam.errors("depth", flat)),
    ]


def ceiling(trial: Trial) -> list[Row]:
    """The truth through 8 bits, and through the VAE: no transformer does better than that."""
    methods: dict[str, Answer] = {
        "Truth in 8 bits": lambda _clip, _text, true: codecs.as_bytes(true) / np.float32(255),
        "Truth through the VAE": trial.exam.round_trip,
    }
    dense = [name for name, task in TASKS.items() if task.videos]
    return [_row(name, **{task: trial.exam.errors(task, x) for task in dense}) for name, x in methods.items()]


def layout(trial: Trial) -> list[Row]:
    rows: list[Row] = []
    for task, middle in (("raymap", "Origin"), ("swapped", "Directions")):
        rows.append({"Method": f"{middle} in the middle: VAE", **trial.exam.errors(task, trial.exam.round_trip)})
        rows.append({"Method": f"{middle} in the middle: model", **trial.errors(task, trial.tuned(task))})
    return rows


def heatmaps(trial: Trial) -> list[Row]:
    tokens, maps = trial.tuned("depth", "keypoints"), trial.exam.answers(trial.tuned("depth", "heatmaps"))
    return [
        {"Method": "Depth alone", **trial.depth_alone},
        {"Method": "With tokens", **trial.errors("depth", tokens), **trial.exam.token_errors(tokens)},
        {"Method": "With heatmaps", **trial.exam.errors("depth", maps), **trial.exam.errors("heatmaps", maps, True)},
    ]


def steps(trial: Trial) -> list[Row]:
    bridge = trial.tuned("depth", bridge=True)
    rows: list[Row] = [{"Method": "Trained for one step", **trial.depth_alone}]
    for taken in (1, 2, BRIDGE_STEPS):
        errors = trial.errors("depth", replace(bridge, steps=taken))
        rows.append({"Method": f"Trained for {BRIDGE_STEPS}, run with {taken}", **errors})
    return rows


def readonly(trial: Trial) -> list[Row]:
    """New tokens, as they are added and once they have learnt."""
    rows: list[Row] = [{"Method": "No tokens", **trial.errors("depth", trial.exam.pipeline)}]
    for name, only in (("Read-only tokens", True), ("Tokens that are read", False)):
        added = revised(trial.exam.pipeline, trial.examples("keypoints"), True, read_only=only)
        tuned = trial.tuned("depth", "keypoints", new_tokens=True, read_only=only)
        rows.append({"Method": f"{name}, as added", **trial.errors("depth", added)})
        rows.append({"Method": f"{name}, trained", **trial.errors("depth", tuned), **trial.exam.token_errors(tuned)})
    return rows


def decoder(trial: Trial) -> list[Row]:
    """The time is that of a whole pass, from pixels to pixels: on a CPU its CPU time."""
    model, clips = trial.exam.pipeline, trial.exam.clips("depth")[:20]
    light, encoder = _distilled(trial), prompts.TextEncoder(model.card, prompts.DEPTH)
    always = model.network, model.autoencoder.wan.encoder

    def row(method: str, pipeline: Pipeline, *parts: nn.Module, first: Callable[[], object] = list) -> Row:
        def seconds(clip: Clip) -> float:
            clock = time.process_time if model.device.type == "cpu" else time.perf_counter
            start = clock()
            first()
            pipeline(clip.rgb).video(prompts.DEPTH)
            return clock() - start

        weights = sum(x.numel() for part in (*always, *parts) for x in part.parameters())
        costs = {"Time (ms)": 1000 * float(np.median(list(map(seconds, clips)))), "Weights (millions)": weights / 1e6}
        return {"Method": method, **trial.errors("depth", pipeline), **costs}

    heavy = model.autoencoder.wan.decoder
    return [
        row("Text encoder, VAE", model, encoder.network, heavy, first=lambda: encoder(prompts.DEPTH)),
        row("Cached prompt, VAE", model, heavy),
        row("Cached prompt, light decoder", replace(model, decoder=light), light),
    ]


@dataclass(frozen=True)
class _Pairs:
    latents: Tensor
    videos: Tensor  # as the VAE decodes them
    batch: int

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        chosen = np.random.default_rng(index).integers(len(self.latents), size=self.batch)
        return self.latents[chosen], self.videos[chosen].to(self.latents.device)


class _Imitation(nn.Module):
    def __init__(self, light: LightDecoder) -> None:
        super().__init__()
        self.light = light

    def forward(self, pair: tuple[Tensor, Tensor]) -> Tensor:
        return nn.functional.l1_loss(self.light(pair[0]), pair[1])


def _distilled(trial: Trial) -> LightDecoder:
    """It learns to do as the VAE does with the transformer's own answers."""
    model, examples = trial.exam.pipeline, trial.examples("depth")["depth"][: DECODER_BATCHES * trial.batch]
    inputs = torch.stack([example.latents for example in examples]).to(model.device, torch.float32)
    answers = [model.predict(batch, prompts.DEPTH) for batch in inputs.split(trial.batch)]
    videos = torch.cat([torch.from_numpy(model.decode(batch)) for batch in answers])
    torch.manual_seed(0)
    student = _Imitation(LightDecoder(inputs.shape[1], model.autoencoder.stride).to(model.device))
    rates = optimisers(student, [x for x in student.parameters() if x.ndim > 1], 2e-3, 0.01)
    pairs = _Pairs(torch.cat(answers), videos, max(1, trial.batch // 4))
    optimise(student, rates, pairs, Budget(DECODER_STEPS * trial.steps), trial.checkpoint())
    return student.light


def _row(method: str, **by_task: Errors) -> Row:
    figures = {f"{task}: {name}": value for task, errors in by_task.items() for name, value in errors.items()}
    return {"Method": method, **figures}
