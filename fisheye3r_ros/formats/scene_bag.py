"""Writes a scene as the ROS 2 bag that its cameras would have recorded."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fisheye3r_ros.formats.bag_writing import Entry, new, new_header, new_link, write_mcap_bag
from fisheye3r_ros.formats.calibration import exact_matrices
from fisheye3r_ros.formats.scene import Scene
from fisheye3r_ros.geometry.lens import Lens


def write_bag(scene: Scene, path: Path, calibrated: bool) -> None:
    """An MCAP bag with /<camera>/image_raw/compressed, and if `calibrated`, /<camera>/camera_info and /tf_static."""
    write_mcap_bag(path, scene_messages(scene, calibrated), latched=["/tf_static"])


def scene_messages(scene: Scene, calibrated: bool) -> Iterator[Entry]:
    start = scene.views[0].stamp
    if calibrated and scene.mounts:
        links = [
            new_link(new_header(start, "base_link"), f"{name}_optical", pose) for name, pose in scene.mounts.items()
        ]
        yield "/tf_static", start, new("tf2_msgs/TFMessage", transforms=links)
    for view in scene.views:
        header = new_header(view.stamp, f"{view.camera}_optical")
        if calibrated and view.camera in scene.lenses:
            yield f"/{view.camera}/camera_info", view.stamp, _camera_info(header, scene.lenses[view.camera])
        image = new("sensor_msgs/CompressedImage", header=header, format="jpeg", data=np.fromfile(view.file, np.uint8))
        yield f"/{view.camera}/image_raw/compressed", view.stamp, image


def _camera_info(header: Any, lens: Lens) -> Any:
    model, d, k, p = exact_matrices(lens)
    return new(
        "sensor_msgs/CameraInfo",
        header=header,
        width=lens.width,
        height=lens.height,
        distortion_model=model,
        d=d,
        k=k,
        r=np.eye(3).ravel(),
        p=p,
        binning_x=0,
        binning_y=0,
        roi=new("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False),
    )
