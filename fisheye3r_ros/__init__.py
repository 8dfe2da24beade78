"""Poses and dense maps from any mix of fisheye and perspective cameras."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fisheye3r_ros.models.model import Model
    from fisheye3r_ros.models.prediction import Predictor

__all__ = ["load"]


def load(
    backbone: str = "auto",
    weights: str | Path | None = None,
    tokens: str | Path | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> Model | Predictor:
    """Load a backbone with its calibration tokens. Torch is imported by this call, not before.

    Args:
        backbone: `auto`, `compact`, `mapanything` (both Apache 2.0), `vggt` or `pi3` (both CC BY-NC 4.0), or
            `genception` (CC BY 4.0), which takes one camera's frames in the order of time.
        weights: A checkpoint file, a folder laid out like the hub's, or a hub id. By default, those that the tokens
            were made for, or else the backbone's own.
        tokens: A token file, or `none`. By default, those shipped for the backbone, if there are any.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        precision: `auto`, `float32`, `bfloat16` or `float16`.
    """
    from fisheye3r_ros.config import ModelConfig
    from fisheye3r_ros.jobs.choose_model import choose_model, load_predictor
    from fisheye3r_ros.models.registry import GENCEPTION

    config = ModelConfig(backbone, str(weights or ""), str(tokens or ""), str(device), precision)
    return load_predictor(config) if backbone == GENCEPTION else choose_model(config)
