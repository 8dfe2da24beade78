"""`fisheye3r check`."""

from pathlib import Path
from typing import Annotated

import typer

from fisheye3r_ros.cli.map import flag
from fisheye3r_ros.config import load_config
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.models.registry import BACKBONE_HELP


def check(
    backbone: Annotated[str | None, typer.Option(metavar="NAME", help=f"{BACKBONE_HELP}.")] = None,
    weights: Annotated[str | None, flag("weights", "PATH")] = None,
    tokens: Annotated[str | None, flag("tokens", "FILE|none")] = None,
    device: Annotated[str | None, flag("device", "DEVICE")] = None,
    precision: Annotated[str | None, flag("precision", "NAME")] = None,
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="Settings in YAML. Flags overrule it.")] = None,
) -> None:
    """Say whether this installation works, by running the backbone on real frames with known poses."""
    chosen = load_config(config, backbone=backbone, weights=weights, tokens=tokens, device=device, precision=precision)

    from fisheye3r_ros.cli.console import say, show_log
    from fisheye3r_ros.jobs.check import FRAMES, check_model
    from fisheye3r_ros.jobs.choose_model import choose_model

    show_log()
    model = choose_model(chosen.model)
    result = check_model(model)
    rows = {
        "Backbone": model.name,
        "Weights": model.network.source,
        "Tokens": model.tokens or "none, so virtual pinhole views",
        "Device": model.device,
        "Precision": model.precision,
        **result.errors,
        "Time": f"{result.seconds:.2f} s for {len(FRAMES)} fisheye frames",
        "Memory": f"{result.peak_bytes / 1e9:.2f} GB at the peak",
    }
    for name, value in rows.items():
        say(f"{name:<12}{value}")
    if not result.passed:
        hint = "" if model.precision == "float32" else ", and try --precision float32"
        raise Fisheye3RError(f"{model.name} does not work here: make sure of the weights and the tokens{hint}.")
    say("This installation works.", "green")
