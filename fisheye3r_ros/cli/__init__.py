"""The `fisheye3r` command. Its modules import what is heavy only once a command runs."""

from __future__ import annotations

import sys

import typer

from fisheye3r_ros.cli.bench import ROW_LIST, bench
from fisheye3r_ros.cli.check import check
from fisheye3r_ros.cli.demo import demo
from fisheye3r_ros.cli.distill import distill
from fisheye3r_ros.cli.eval import eval_command
from fisheye3r_ros.cli.fetch import fetch
from fisheye3r_ros.cli.inspect import inspect
from fisheye3r_ros.cli.map import map_command
from fisheye3r_ros.errors import Fisheye3RError

app = typer.Typer(
    help="Poses and dense maps from any mix of fisheye and perspective cameras.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("map")(map_command)
app.command()(inspect)
app.command()(distill)
app.command("eval")(eval_command)
app.command()(check)
app.command(epilog=ROW_LIST)(bench)
app.command()(fetch)
app.command()(demo)


def main() -> None:
    try:
        app(prog_name="fisheye3r")
    except Fisheye3RError as error:
        sys.exit("Error: " + " ".join(str(error).splitlines()))
    except OSError as error:
        sys.exit(f"Error: {error}")
