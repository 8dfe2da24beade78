"""Moved to jobs/choose_model.py."""

from fisheye3r_ros.config import ModelConfig
from fisheye3r_ros.models.loading import as_predictor, load_backbone
from fisheye3r_ros.models.prediction import Predictor


def load_predictor(config: ModelConfig) -> Predictor:
    return as_predictor(load_backbone(config))
