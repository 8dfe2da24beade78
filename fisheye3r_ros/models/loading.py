"""`fisheye3r_ros.load`. Torch is imported by the call, not by this module."""

from __future__ import annotations

import logging
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.models.registry import BACKBONE_HELP, BACKBONES, LICENCES

if TYPE_CHECKING:
    from fisheye3r_ros.models.model import Model

logger = logging.getLogger(__name__)


def load(
    backbone: str = "auto",
    weights: str | Path | None = None,
    tokens: str | Path | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> Model:
    """Load a backbone with its calibration tokens.

    Args:
        backbone: `auto`, `compact`, `mapanything` (Apache 2.0), `vggt` or `pi3` (both non-commercial).
        weights: A checkpoint file, a folder laid out like the hub's, or a hub id. By default, those that the tokens
            were made for, or else the backbone's own.
        tokens: A token file, or `none`. By default, those shipped for the backbone, if there are any.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        precision: `auto`, `float32`, `bfloat16` or `float16`.
    """
    from fisheye3r_ros.models.hub import find_checkpoint
    from fisheye3r_ros.models.model import Model
    from fisheye3r_ros.models.precision import choose_device, choose_precision
    from fisheye3r_ros.models.tokens import Tokens

    if backbone != "auto" and backbone not in BACKBONES:
        raise Fisheye3RError(f"unknown backbone '{backbone}'; use {BACKBONE_HELP}")
    target = choose_device(str(device))
    dtype = choose_precision(precision, target)
    given = Tokens.read(Path(tokens).expanduser(), target) if tokens and tokens != "none" else None
    if backbone == "auto":
        backbone = "compact"
    if given and given.backbone != backbone:
        raise Fisheye3RError(f"{tokens} holds tokens for {given.backbone}, not {backbone}: choose that backbone")

    entry = BACKBONES[backbone]
    chosen = str(weights or (given and given.hub_id) or entry.weights)
    source = find_checkpoint(chosen, given.revision if given and given.hub_id == chosen else "")
    network = resolve_name(entry.network).load(source, target, dtype)
    network.source = source
    model = Model(network)
    if given:
        model.use_tokens(given, str(tokens))
    elif not tokens and network.shipped_tokens:
        model.use_tokens(Tokens.read(network.shipped_tokens, target), "shipped")
    logger.info(
        "Loaded %s from %s (licence: %s) on %s in %s; tokens: %s",
        *(
            backbone,
            chosen,
            LICENCES.get(chosen, "see its source"),
            model.device,
            model.precision,
            model.tokens or "none",
        ),
    )
    return model
