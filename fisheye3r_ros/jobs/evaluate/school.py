"""Tokens and classifiers that are trained for the sake of an experiment, by distillation's own trainer."""

from __future__ import annotations

import logging
from pathlib import Path

import torch
from torch import Tensor

from fisheye3r_ros.config import Distillation
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.jobs.distill.footage import Footage
from fisheye3r_ros.jobs.distill.run import CHECKPOINT, FRAMES, course_of, footage_of
from fisheye3r_ros.jobs.distill.workplace import opened
from fisheye3r_ros.models.model import Model
from fisheye3r_ros.models.tokens import TOKENS_PER_LAYER, Tokens
from fisheye3r_ros.training.distillation.camera_types import classifier_for
from fisheye3r_ros.training.distillation.lessons import placed
from fisheye3r_ros.training.distillation.trainer import Course, Trainer, first_tokens

logger = logging.getLogger(__name__)

SCHEMES: dict[str, dict[str, str | bool]] = {
    "SSL": {"scheme": "ssl", "fisheye_teacher": False},
    "SL": {"scheme": "sl"},
    "SL+": {"scheme": "sl+"},
    "SSL, fisheye teacher": {"scheme": "ssl", "fisheye_teacher": True},
}
WARPS_ONLY, TAUGHT = "SSL", "SSL, fisheye teacher"


class School:
    """All that it trains start from nothing, see the same frames and make the same number of steps."""

    def __init__(self, model: Model, config: Distillation, folder: Path) -> None:
        self._model, self._folder = model, folder
        self._config = config.updated({"out": str(folder / "tokens")})
        self._footage: dict[bool, list[Footage]] = {}
        self._trained: dict[tuple[str, int, int], Tokens] = {}
        (folder / FRAMES).mkdir()

    def tokens(self, scheme: str, count: int = TOKENS_PER_LAYER) -> Tokens:
        """For the network as it is now, with its present L0."""
        network = self._model.network
        key = scheme, count, network.encoder.spec.stem_depth
        if key not in self._trained:
            course = self._course(scheme)
            logger.info("Training %s with K = %d and L0 = %d for %d steps", *key, self._config.distill.steps)
            start = Tokens.initial(network, count)
            with torch.random.fork_rng([]):
                torch.manual_seed(course.seed)
                start.start_from_patches(network, placed(network, course[0].images)[0])
            trainer = Trainer(network, first_tokens(course, start), self._config.distill, self._folder / CHECKPOINT)
            trainer.train(course, lambda: None)
            (self._folder / CHECKPOINT).unlink()
            if trainer.standing.dropped == trainer.standing.step:
                raise Fisheye3RError(f"{scheme} learnt nothing, for want of a finite gradient. Try float32.")
            self._model.use_tokens(None, None)
            self._trained[key] = trainer.tokens
        return self._trained[key]

    def classifier(self) -> dict[str, Tensor]:
        course = self._course(TAUGHT)
        return classifier_for(self._model.network, None, [*course.real, *course.perspective], [])

    def _course(self, scheme: str) -> Course:
        config = self._config.updated(SCHEMES[scheme])
        labelled = config.distill.scheme != "ssl"
        self._model.use_tokens(None, None)
        if labelled not in self._footage:
            with opened(config) as inputs:
                self._footage[labelled] = footage_of(config, inputs, self._model, self._folder, lambda progress: None)
        return course_of(self._footage[labelled], config.distill, self._model, self._folder)[0]
