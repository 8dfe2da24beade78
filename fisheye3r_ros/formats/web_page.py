"""A map as one web page that needs no network."""

from __future__ import annotations

import html
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import plotly.io

from fisheye3r_ros.formats.trajectory import Trajectory
from fisheye3r_ros.geometry.cloud import Cloud

MAX_POINTS = 200_000  # what a laptop's browser turns smoothly
# Plotly's own choice of buttons has one that uploads the figure.
_CONTROLS = {"displaylogo": False, "modeBarButtons": [["toImage", "pan3d", "tableRotation", "resetCameraLastSave3d"]]}
_PAGE = """<!DOCTYPE html>
<meta charset="utf-8">
<title>fisheye3r map</title>
<style>body {{ margin: 0; height: 100vh; overflow: hidden; background: #111 }}</style>
{plot}
"""


def write_web_page(path: Path, cloud: Cloud, trajectories: Mapping[str, Trajectory], metric: bool) -> None:
    total, cloud = len(cloud), cloud.thinned(MAX_POINTS)
    digits = cloud.colours.tobytes().hex()
    marker = {"size": 1, "color": ["#" + digits[at : at + 6] for at in range(0, len(digits), 6)]}
    traces = [_trace("cloud", cloud.points) | {"mode": "markers", "marker": marker, "hoverinfo": "x+y+z"}]
    traces += [
        _trace(camera, trajectory.poses[:, :3, 3]) | {"mode": "lines", "line": {"width": 5}}
        for camera, trajectory in trajectories.items()
    ]
    axes = {f"{axis}axis": {"title": {"text": f"{axis} (m)" if metric else axis}} for axis in "xyz"}
    layout = {
        "template": {"layout": plotly.io.templates["plotly_dark"].layout.to_plotly_json()},
        "title": {"text": f"{len(cloud):,} of {total:,} points"},
        "scene": {
            "aspectmode": "data",
            "dragmode": "turntable",
            "camera": {"eye": {"x": -0.9, "y": -0.5, "z": 0.7}},
            **axes,
        },
        "margin": {"l": 0, "r": 0, "b": 0, "t": 40},
    }
    figure = {"data": traces, "layout": layout}
    plot = plotly.io.to_html(figure, _CONTROLS, include_plotlyjs=True, full_html=False, validate=False, div_id="map")
    path.write_text(_PAGE.format(plot=plot), "utf-8")


def _trace(name: str, points: np.ndarray) -> dict[str, object]:
    x, y, z = points.T.astype(float).round(3).tolist()
    return {"type": "scatter3d", "name": _as_text(name), "x": x, "y": y, "z": z}


def _as_text(name: str) -> str:
    """Plotly reads tags and entities in its labels."""
    return html.escape(name, quote=False)
