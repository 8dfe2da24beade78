"""The model as the mapper uses it."""

from __future__ import annotations

from fisheye3r_ros.config import ModelConfig
from fisheye3r_ros.models.loading import load
from fisheye3r_ros.models.prediction import Predictor


def load_predictor(config: ModelConfig) -> Predictor:
    return load(config.backbone, config.weights, config.tokens, config.device, config.precision)
