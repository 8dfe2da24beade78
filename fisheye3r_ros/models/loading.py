"""From a backbone's name, weights and tokens to a model."""

from __future__ import annotations

import logging
from pathlib import Path
from pkgutil import resolve_name

import torch

from fisheye3r_ros.config import ModelConfig
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.models.backbone import Backbone
from fisheye3r_ros.models.checkpoint import Checkpoint
from fisheye3r_ros.models.hub import find_checkpoint
from fisheye3r_ros.models.model import Model
from fisheye3r_ros.models.precision import choose_device, choose_precision
from fisheye3r_ros.models.registry import BACKBONE_HELP, BACKBONES, GENCEPTION, RELEASES
from fisheye3r_ros.models.tokens import Tokens, fingerprint
from fisheye3r_ros.models.virtual_views import VirtualViews

logger = logging.getLogger(__name__)


def load_backbone(config: ModelConfig) -> Model:
    """The bare adapted network. Here `auto` is whatever the given tokens or weights belong to, and else `compact`."""
    name = config.backbone
    if name == GENCEPTION:
        raise Fisheye3RError(f"{name} serves only map, eval and the node; use {', '.join(BACKBONES)}")
    if name != "auto" and name not in BACKBONES:
        raise Fisheye3RError(f"unknown backbone '{name}'; use {BACKBONE_HELP}")
    device = choose_device(config.device)
    dtype = choose_precision(config.precision, device)
    tokens = Tokens.read(Path(config.tokens).expanduser(), device) if names_a_file(config.tokens) else None
    if name == "auto":
        name = tokens.backbone if tokens else _backbone_of(config.weights)
    if name not in BACKBONES or (tokens and tokens.backbone != name):
        raise Fisheye3RError(f"{config.tokens} holds tokens for {tokens and tokens.backbone}, not {config.backbone}")

    # Tokens bring the very revision that they were made for, since a hub id may later hold other weights.
    weights = config.weights or (tokens and (tokens.hub_id or _release(tokens.fingerprint))) or BACKBONES[name].weights
    source = find_checkpoint(weights, tokens.revision if tokens and tokens.hub_id == weights else "")
    try:
        network = resolve_name(BACKBONES[name].network).load(source, device, dtype)
    except torch.OutOfMemoryError as error:
        raise Fisheye3RError(f"{name} does not fit in the memory of {device}: use the backbone 'compact'") from error
    network.source = source

    model = Model(network)
    model.use_tokens(*find_tokens(config.tokens, network))
    logger.info(
        "Backbone %s on %s in %s; weights: %s; tokens: %s",
        *(name, model.device, model.precision, source, model.tokens or "none"),
    )
    return model


def find_tokens(setting: str, network: Backbone) -> tuple[Tokens | None, str | None]:
    """The tokens that the setting names for this network, if any, and their label."""
    if names_a_file(setting):
        return Tokens.read(Path(setting).expanduser(), network.device), setting
    if not setting and (release := _release(fingerprint(network))):
        return Tokens.read(RELEASES / f"{release}-tokens.safetensors", network.device), "shipped"
    return None, None


def _release(wanted: str) -> str | None:
    """The name of the released weights that have this fingerprint."""
    files = RELEASES.glob("*-tokens.safetensors")
    return next((x.stem.removesuffix("-tokens") for x in files if Tokens.read(x).fingerprint == wanted), None)


def as_predictor(model: Model) -> VirtualViews:
    """The model, with virtual pinhole views of the kinds of frame that it has no tokens for, guided by `compact`."""

    def load_guide() -> Model:
        logger.info("Loading compact, to tell the types and lenses of cameras without calibration")
        return load_backbone(ModelConfig("compact", device=model.device))

    return VirtualViews(model, load_guide)


def names_a_file(tokens: str) -> bool:
    return tokens.lower() not in ("", "none")


def _backbone_of(weights: str) -> str:
    if not weights:
        return "compact"
    checkpoint = Checkpoint(find_checkpoint(weights))
    return next((name for name, entry in BACKBONES.items() if entry.marker in checkpoint), "compact")
