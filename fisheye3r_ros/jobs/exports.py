"""The forms of a map that are written only when asked for."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.colmap import write_colmap
from fisheye3r_ros.formats.kitti import write_kitti
from fisheye3r_ros.formats.nav2 import write_nav2_map
from fisheye3r_ros.formats.output_folder import EXPORTS
from fisheye3r_ros.formats.pcd import write_pcd
from fisheye3r_ros.formats.topics import file_name
from fisheye3r_ros.formats.trajectory import Trajectory
from fisheye3r_ros.frames import Frame
from fisheye3r_ros.geometry.lens import Equirectangular, Lens
from fisheye3r_ros.mapping.results import Segment


def chosen_exports(names: Iterable[str]) -> list[str]:
    """The exports that a setting asks for, checked. PLY and TUM need no asking."""
    wanted = {name.lower() for name in names}
    if unknown := sorted(wanted - {*EXPORTS, "all", "ply", "tum"}):
        raise Fisheye3RError(f"Cannot export '{unknown[0]}'. Choose from: {', '.join(EXPORTS)}, or all.")
    return [name for name in EXPORTS if wanted & {name, "all"}]


def write_exports(
    exports: Collection[str],
    place: Path,
    segment: Segment,
    trajectories: Mapping[str, Trajectory],
    lenses: Mapping[str, Lens],
    frames: Iterable[Frame],
) -> list[str]:
    """Returns a warning for whatever a format cannot hold."""
    warnings = []
    if "pcd" in exports:
        write_pcd(place / EXPORTS["pcd"], segment.cloud)
    if "kitti" in exports:
        for camera, trajectory in trajectories.items():
            write_kitti(place / EXPORTS["kitti"] / f"{file_name(camera)}.kitti", trajectory.poses)
    if "colmap" in exports:
        usable = {c: lens for c, lens in lenses.items() if c in trajectories and not isinstance(lens, Equirectangular)}
        write_colmap(place / EXPORTS["colmap"], segment.cloud, trajectories, usable, frames)
        warnings += [f"The COLMAP model leaves out the panorama camera '{c}'." for c in trajectories if c not in usable]
    if "nav2" in exports:
        if grid := segment.grid():
            write_nav2_map(place, grid.cells, grid.resolution, grid.origin)
        else:
            warnings.append("No Nav2 map was written. It needs metres, from a rig, odometry or camera_height.")
    # These two import libraries that nothing else here needs.
    if "mcap" in exports:
        from fisheye3r_ros.formats.map_bag import write_map_bag

        write_map_bag(place / EXPORTS["mcap"], segment.cloud, trajectories)
    if "html" in exports:
        from fisheye3r_ros.formats.web_page import write_web_page

        write_web_page(place / EXPORTS["html"], segment.cloud, trajectories, segment.metric)
    return warnings
