"""`fisheye3r fetch`."""

from pathlib import Path
from typing import Annotated

import typer

from fisheye3r_ros.cli.map import flag
from fisheye3r_ros.config import load_config
from fisheye3r_ros.models.registry import BACKBONE_HELP


def fetch(
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Also copy them here, for another machine.")] = None,
    backbone: Annotated[str | None, typer.Option(metavar="NAME", help=f"{BACKBONE_HELP}.")] = None,
    weights: Annotated[str | None, flag("weights", "PATH")] = None,
    tokens: Annotated[str | None, flag("tokens", "FILE|none")] = None,
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="Settings in YAML. Flags overrule it.")] = None,
) -> None:
    """Download the weights that these settings need, for a robot with no network. Here `auto` is `compact`."""
    chosen = load_config(config, backbone=backbone, weights=weights, tokens=tokens)

    from fisheye3r_ros.cli.console import say, show_log
    from fisheye3r_ros.jobs.choose_model import needed_downloads
    from fisheye3r_ros.models.hub import copy_to_cache

    show_log()
    for source in needed_downloads(chosen.model):
        say(f"{source}: {source.path if out is None else copy_to_cache(source, out.expanduser())}")
    if out is None:
        say("This machine now needs no network.", "green")
    else:
        say(f"Copy what {out} holds into the robot's ~/.cache/huggingface/hub, or set HF_HUB_CACHE to it.", "green")
