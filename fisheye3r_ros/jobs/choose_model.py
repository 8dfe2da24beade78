"""The model that a configuration asks for, and what `auto` means on this machine."""

from __future__ import annotations

import logging
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import torch

from fisheye3r_ros.config import ModelConfig
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.genception import require
from fisheye3r_ros.jobs.check import check_model
from fisheye3r_ros.models.compact import ENCODER_REVISION
from fisheye3r_ros.models.encoder import DINOV2_SMALL
from fisheye3r_ros.models.hub import Source, find_checkpoint
from fisheye3r_ros.models.loading import as_predictor, load_backbone, names_a_file
from fisheye3r_ros.models.model import Model
from fisheye3r_ros.models.precision import choose_device, choose_precision
from fisheye3r_ros.models.prediction import Predictor
from fisheye3r_ros.models.registry import GENCEPTION
from fisheye3r_ros.models.tokens import fingerprint

logger = logging.getLogger(__name__)

# What MapAnything needs for its weights and a default window of virtual views, for each byte of its precision.
GIGABYTES_PER_BYTE = 4
NVIDIA_SIGNS = Path("/dev/nvidiactl"), Path("/etc/nv_tegra_release")


def load_predictor(config: ModelConfig) -> Predictor:
    """What the mapper runs: sound on fisheye frames with or without tokens."""
    if config.backbone == GENCEPTION:
        require()
        from fisheye3r_ros.genception.predictor import Genception

        return Genception.load(config)
    if config.keep_out:
        raise Fisheye3RError(f"keep_out needs the backbone {GENCEPTION}. With others, fixed regions go in masks.")
    return as_predictor(choose_model(config))


def choose_model(config: ModelConfig) -> Model:
    model = _chosen(config)
    if config.device == "auto" and model.device == "cpu" and any(sign.exists() for sign in NVIDIA_SIGNS):
        warning = (
            f"This machine has an NVIDIA GPU that torch {torch.__version__} cannot use, so the CPU does the work. "
            "Install a torch that is built for it (on a Jetson, NVIDIA's), or set device to cpu."
        )
        logger.warning(warning)
        model.warnings.append(warning)
    return model


def _chosen(config: ModelConfig) -> Model:
    if config.backbone != "auto" or config.weights or names_a_file(config.tokens):
        return load_backbone(config)

    device = choose_device(config.device)
    if obstacle := _obstacle(device, choose_precision(config.precision, device)):
        logger.info("auto chooses compact: %s", obstacle)
        return load_backbone(config)
    logger.info("auto chooses mapanything: %s can hold it", device)
    try:
        return _checked_once(load_backbone(replace(config, backbone="mapanything")))
    except Fisheye3RError as error:
        warning = f"auto falls back to compact: {error}"
    logger.warning(warning)
    torch.cuda.empty_cache()
    model = load_backbone(config)
    model.warnings.append(warning)
    return model


def needed_downloads(config: ModelConfig) -> list[Source]:
    """What these settings take from the hub, now in its cache. Loading shows that it is whole and fits the tokens."""
    backbone = load_backbone(replace(config, device="cpu", precision="auto")).network.source
    encoder = find_checkpoint(DINOV2_SMALL, ENCODER_REVISION)  # compact guides the other backbones too
    return [source for source in (encoder, backbone) if source.hub_id]


def _obstacle(device: torch.device, dtype: torch.dtype) -> str | None:
    """Why MapAnything is no choice for this device."""
    if device.type != "cuda":
        return f"torch {torch.__version__} runs on the CPU"
    if torch.cuda.get_device_properties(device).is_integrated:
        return "the GPU is an integrated one"
    free, needed = torch.cuda.mem_get_info(device)[0] / 1e9, GIGABYTES_PER_BYTE * dtype.itemsize
    return f"the GPU has {free:.1f} GB free, and mapanything wants {needed}" if free < needed else None


def _checked_once(model: Model) -> Model:
    """Check these weights unless they have passed before with this torch, device and precision."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "fisheye3r"
    passed = cache / "-".join(["passed", fingerprint(model.network), torch.__version__, model.device, model.precision])
    if not passed.exists():
        logger.info("Checking %s on the bundled sample, once", model.name)
        result = check_model(model)
        if not result.passed:
            errors = " ".join(f"{name}: {value}." for name, value in result.errors.items())
            raise Fisheye3RError(f"{model.name} failed its check. {errors}")
        with suppress(OSError):  # with a read-only home it is checked at every start
            cache.mkdir(parents=True, exist_ok=True)
            passed.touch()
    return model
