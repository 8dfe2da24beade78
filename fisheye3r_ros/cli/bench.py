"""`fisheye3r bench`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from fisheye3r_ros.cli.map import flag
from fisheye3r_ros.config import load_config
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.jobs.bench.rows import DEFAULT_ROWS, ROWS

FORMAT_VERSION = 1
# The first line keeps the help's formatter from joining the others.
ROW_LIST = "\b\nRows:\n" + "\n".join(f"  {name:<12}{row.description}" for name, row in ROWS.items())


def bench(
    rows: Annotated[
        list[str] | None, typer.Argument(metavar="ROW", help=f"By default {', '.join(DEFAULT_ROWS)}.")
    ] = None,
    backbone: Annotated[str | None, typer.Option(metavar="NAME", help="By default, each that the row is for.")] = None,
    weights: Annotated[
        str | None, typer.Option(metavar="PATH", help="By default the large backbones get random ones.")
    ] = None,
    device: Annotated[str | None, flag("device", "DEVICE")] = None,
    precision: Annotated[str | None, flag("precision", "NAME")] = None,
    repeats: Annotated[int, typer.Option(min=1, metavar="N", help="Timings to take the median of.")] = 3,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="A new JSON file for the figures.")] = None,
) -> None:
    """Time this installation on this machine, on bundled frames."""
    config = load_config(None, backbone=backbone, weights=weights, device=device, precision=precision).model
    if out and (out.exists() or not out.parent.is_dir()):
        raise Fisheye3RError(f"Cannot write {out}: name a new file in a folder that exists.")

    from fisheye3r_ros.cli.console import say
    from fisheye3r_ros.jobs.bench.run import run_rows

    results: list[dict] = []
    for result in run_rows(rows or DEFAULT_ROWS, config, repeats):
        if result.failure:
            say(f"{result.row}, {result.backbone}: {result.failure}", "yellow")
        else:
            say(f"{result.row}, {result.backbone} in {result.precision} on {result.hardware}", "bold")
        for name, value, unit in result.figures:
            say(f"  {name:<56}{value:>10.4g} {unit}")
        results.append(asdict(result) | {"figures": [figure._asdict() for figure in result.figures]})
        if out:  # after every row, so that a run that is cut short keeps what it has
            out.write_text(json.dumps({"format_version": FORMAT_VERSION, "results": results}, indent=2) + "\n")
    if failed := sum(bool(result["failure"]) for result in results):
        raise Fisheye3RError(f"{failed} of {len(results)} rows could not be timed.")
