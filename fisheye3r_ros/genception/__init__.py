"""GenCeption (arXiv 2607.09024): a video diffusion transformer as a one-pass perception model. An optional extra."""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.models.registry import GENCEPTION

if TYPE_CHECKING:
    from fisheye3r_ros.genception.pipeline import Pipeline


def require(*libraries: str) -> None:
    """Say what to install, before an import fails."""
    if missing := [name for name in libraries or ("diffusers",) if not find_spec(name)]:
        raise Fisheye3RError(
            f"{GENCEPTION} needs {' and '.join(missing)}: in the project's folder, run pip install '.[{GENCEPTION}]'"
        )


def load(weights: str | Path = "", device: str = "auto", precision: str = "auto") -> Pipeline:
    """`weights` is 1.3b (the default), 14b, small, a file that training wrote, or the authors' file or its folder."""
    require()
    from fisheye3r_ros.genception.storage import load_pipeline

    return load_pipeline(str(weights), device, precision)
