"""`python -m fisheye3r_ros.genception render|start|train`."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.genception import require

app = typer.Typer(
    help="Train GenCeption. Run a command again to resume it.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Clips = Annotated[list[Path], typer.Argument(metavar="CLIPS...", help="Labelled clips, or folders of them.")]
Out = Annotated[Path, typer.Option(metavar="FILE", help="The model to write.")]
Steps = Annotated[int, typer.Option(min=1, help="Optimiser steps.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]


@app.command()
def render(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the clips.")],
    clips: Annotated[int, typer.Option(min=1, help="How many, each of a scene of its own.")] = 8000,
    first: Annotated[int, typer.Option(min=0, help="The first scene. Other numbers give unseen scenes.")] = 0,
    frames: Annotated[int, typer.Option(min=2, max=81)] = 5,
    height: Annotated[int, typer.Option(min=8, max=480)] = 32,
    width: Annotated[int, typer.Option(min=8, max=832)] = 48,
) -> None:
    """Render procedural scenes with walking figures, as clips with every label."""
    from fisheye3r_ros.genception.rendering import TILE, render_clip

    if height % TILE or width % TILE:
        raise Fisheye3RError(f"The height and the width must be multiples of {TILE}.")
    out.mkdir(parents=True, exist_ok=True)
    for seed in range(first, first + clips):
        if not (file := out / f"{seed:07}-{frames}x{height}x{width}.npz").exists():
            render_clip(seed, frames, height, width).write(file)


@app.command()
def start(clips: Clips, out: Out, steps: Steps = 2000, device: Device = "auto") -> None:
    """Make a small model: train its VAE, and leave its transformer to `train`."""
    require()
    from fisheye3r_ros.genception.recipes import start_small

    start_small(clips, out, steps, device)


@app.command()
def train(
    clips: Clips,
    out: Out,
    weights: Annotated[str, typer.Option(metavar="PATH", help="1.3b, 14b, small, or a model's file.")],
    tasks: Annotated[str, typer.Option(metavar="A,B", help="One for a specialist, or several, or all.")] = "all",
    steps: Steps = 1000,
    batch: Annotated[int, typer.Option(min=1, help="Clips in a step, in each process.")] = 1,
    pace: Annotated[float, typer.Option(min=0, help="A factor on the learning rates that suit the model.")] = 1,
    read_only: Annotated[bool, typer.Option(help="Keep the video from attending to the sparse tokens.")] = True,
    compiled: Annotated[bool, typer.Option("--compile", help="Use torch.compile. It needs a C++ compiler.")] = False,
    device: Device = "auto",
) -> None:
    """Train a model's transformer on the tasks that the clips have labels for."""
    require()
    from fisheye3r_ros.genception import recipes

    names = [name.strip().lower() for name in tasks.split(",") if name.strip()]
    recipes.train(
        clips,
        weights,
        out,
        names,
        steps=steps,
        batch=batch,
        pace=pace,
        read_only=read_only,
        compiled=compiled,
        device=device,
    )


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("fisheye3r_ros").setLevel(logging.INFO)
    try:
        app()
    except (Fisheye3RError, OSError) as error:
        raise SystemExit(f"Error: {error}") from None
