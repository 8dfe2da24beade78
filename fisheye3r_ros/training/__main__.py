"""`python -m fisheye3r_ros.training backbone|tokens|stock|together|classifier`: retrain a part of `compact`."""

import logging
import os
from pathlib import Path
from typing import Annotated

import typer

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.models.precision import choose_device
from fisheye3r_ros.training import pairs, recipes
from fisheye3r_ros.training.classifier import train_classifier
from fisheye3r_ros.training.loop import Run
from fisheye3r_ros.training.photographs import read_panoramas, read_photographs
from fisheye3r_ros.training.stock import fill

app = typer.Typer(help="Retrain the compact backbone. Run a command again to resume it.", add_completion=False)

Folder = Annotated[Path, typer.Option(help="The folder for checkpoints and results.")]
Minutes = Annotated[float, typer.Option(min=0.01, help="Training time in all, which sets the learning-rate schedule.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
Panoramas = Annotated[Path | None, typer.Option(help="A folder of level 360-degree pictures, beside the bundled ones.")]


def _run(out: Path, minutes: float, device: str) -> Run:
    target = choose_device(device)
    return Run(out, 60 * minutes, target, workers=min(12, os.cpu_count() or 1) if target.type == "cuda" else 0)


@app.command()
def backbone(out: Folder = Path("out/compact"), minutes: Minutes = 18, device: Device = "auto") -> None:
    """Train the trunk and heads on perspective renderings."""
    recipes.train_backbone(_run(out, minutes, device))


@app.command()
def tokens(out: Folder = Path("out/compact"), minutes: Minutes = 3, device: Device = "auto") -> None:
    """Train calibration tokens for the backbone in the folder, on fisheye and mixed renderings."""
    recipes.train_tokens(_run(out, minutes, device), out / recipes.WEIGHTS_FILE)


@app.command()
def stock(
    out: Folder = Path("out/compact"),
    scenes: Annotated[int, typer.Option(min=1, help="Each gives 27 views, and takes 9 MB.")] = 650,
    panoramas: Panoramas = None,
    device: Device = "auto",
) -> None:
    """Render, photograph and encode the batches for `together`."""
    fill(out / recipes.STOCK, scenes, read_panoramas(panoramas), choose_device(device))


@app.command()
def together(
    out: Folder = Path("out/compact"),
    minutes: Minutes = 60,
    weights: Annotated[str, typer.Option(help="To start from. By default, those in the folder.")] = "",
    device: Device = "auto",
) -> None:
    """Train a backbone and its tokens further, on the stock. This is the step that a CPU can make."""
    start = (weights, "") if weights else (str(out / recipes.WEIGHTS_FILE), str(out / recipes.TOKENS_FILE))
    recipes.train_together(_run(out, minutes, device), *start)


@app.command()
def classifier(
    out: Folder = Path("out/compact"),
    views: Annotated[int, typer.Option(min=12, help="The number of real views to make.")] = 4400,
    panoramas: Panoramas = None,
    photographs: Annotated[Path | None, typer.Option(help="A folder of ordinary photographs, likewise.")] = None,
    device: Device = "auto",
) -> None:
    """Fit the camera-type classifier of the tokens in the folder, to real views and to the stock."""
    sources = pairs.of_panoramas(read_panoramas(panoramas)), pairs.of_photographs(read_photographs(photographs))
    train_classifier(out / recipes.TOKENS_FILE, sources, views, out / recipes.STOCK, choose_device(device))


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    try:
        app()
    except Fisheye3RError as error:
        raise SystemExit(f"error: {error}") from None
