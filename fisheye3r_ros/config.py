"""Every setting and its default. Flags, YAML files and ROS parameters all use these names."""

from __future__ import annotations

import difflib
import math
from collections.abc import Collection, Mapping
from dataclasses import Field, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.yaml_file import read_yaml

MAX_CAMERAS = 32


def setting(default: Any, description: str, minimum: float = 0, maximum: float = math.inf) -> Any:
    """A dataclass field that carries its own manual entry and, for a number, its bounds."""
    return field(default=default, metadata={"description": description, "minimum": minimum, "maximum": maximum})


@dataclass(frozen=True)
class InputConfig:
    image_topics: tuple[str, ...] = setting((), "Image or CompressedImage topics, one per camera.")
    calibration: str = setting("", "ROS camera YAML, a folder of them, or a Kalibr camchain. Overrules CameraInfo.")
    lens_models: tuple[str, ...] = setting((), "A CameraInfo's true model, as CAMERA=MODEL. 'unknown' ignores it.")
    use_arrival_time: bool = setting(False, "Date images by their arrival, for drivers whose stamps are wrong.")
    time_offsets: tuple[str, ...] = setting((), "Seconds to add to a camera's stamps, as CAMERA=SECONDS.")
    masks: str = setting("", "A folder of CAMERA.png images, black where nothing is to be tracked or mapped.")
    odometry: str = setting("", "An Odometry topic, or 'none'. Empty takes the TF tree's odometry, if it has any.")
    load_map: str = setting("", "A saved map to localise in and to extend.")


@dataclass(frozen=True)
class ModelConfig:
    backbone: str = setting(
        "auto", "auto, compact or mapanything (Apache-2.0), vggt or pi3 (CC BY-NC 4.0), or genception (CC BY 4.0)."
    )
    weights: str = setting("", "Checkpoint file, folder or hub id. Empty takes the backbone's own.")
    tokens: str = setting("", "Calibration token file, or 'none'. Empty takes the shipped tokens, if there are any.")
    device: str = setting("auto", "auto, cpu, cuda or cuda:N.")
    precision: str = setting("auto", "auto, float32, bfloat16 or float16.")
    keep_out: tuple[str, ...] = setting((), "What genception leaves out of the map: phrases, or 'foreground'.")


TYPE_SETTINGS = ("fisheye_cameras", "perspective_cameras", "panorama_cameras")


@dataclass(frozen=True)
class MappingConfig:
    fisheye_cameras: tuple[str, ...] = setting((), "Cameras to treat as fisheye, whatever is detected.")
    perspective_cameras: tuple[str, ...] = setting((), "Cameras to treat as perspective, whatever is detected.")
    panorama_cameras: tuple[str, ...] = setting((), "Cameras whose images are equirectangular, 360 by 180 degrees.")
    sync_tolerance: float = setting(0.1, "Seconds by which the frames of one instant may differ.", maximum=60)
    refine: bool = setting(True, "Correct the network's poses and depth with feature tracks.")
    window: int = setting(4, "Keyframes in one network pass, the last pass's newest included.", minimum=2, maximum=128)
    voxel_size: float = setting(0.0, "Voxel edge in map units. Zero picks it from the scene's depth.")
    max_voxels: int = setting(2_000_000, "Points in the live map. A saved one has all.", minimum=1000, maximum=10**9)
    camera_height: float = setting(0.0, "Metres from the ground to the first camera, for the scale.", maximum=1000)
    close_loops: bool = setting(True, "Recognise places, to close loops and to merge segments.")
    grid_resolution: float = setting(0.05, "Cell edge of the occupancy grid, in metres.", minimum=0.01, maximum=10)
    min_obstacle_height: float = setting(0.15, "Metres above the ground from which points are obstacles.")
    max_obstacle_height: float = setting(1.5, "Metres above the ground up to which points are obstacles.")

    def among(self, cameras: Collection[str]) -> MappingConfig:
        """The same, with no word of other cameras."""
        kept: dict[str, Any] = {name: tuple(c for c in getattr(self, name) if c in cameras) for name in TYPE_SETTINGS}
        return replace(self, **kept)


@dataclass(frozen=True)
class NodeConfig:
    autostart: bool = setting(True, "Configure and activate at once. False waits for a lifecycle manager.")
    best_effort: bool = setting(False, "Subscribe best-effort even to cameras that publish reliably.")
    map_frame: str = setting("map", "The frame of the map, which is attached above the cameras' TF tree.")
    odom_frame: str = setting("", "Attach the map only to this frame. Empty takes the root of the cameras' tree.")
    base_frame: str = setting("base_link", "The frame that ~/odometry and ~/path follow, if the cameras are on it.")
    camera_frames: tuple[str, ...] = setting((), "Optical frames, one per image topic. Empty takes each frame_id.")
    publish_tf: bool = setting(True, "Publish poses on /tf.")
    tf_rate: float = setting(20.0, "How many times a second map to odom is sent again.", minimum=1, maximum=1000)
    transform_tolerance: float = setting(0.2, "Seconds by which map to odom is dated ahead.", maximum=60)
    map_points: int = setting(500_000, "Points in a cloud message. Saved maps keep all.", minimum=1, maximum=50_000_000)
    map_period: float = setting(1.0, "Seconds between two ~/map or ~/grid messages, at least.", minimum=1)
    output_dir: str = setting("fisheye3r_map", "The folder that ~/save_map writes.")
    overwrite: bool = setting(False, "Let ~/save_map replace another map in output_dir.")
    export: tuple[str, ...] = setting((), "More to save: any of pcd, kitti, colmap, nav2, mcap and html, or all.")
    autosave: bool = setting(True, "Save the map when the node stops or the clock jumps back. Never replaces one.")


@dataclass(frozen=True)
class DistillConfig:
    inputs: tuple[str, ...] = setting((), "Bags or folders to learn from.")
    start: float = setting(0.0, "Seconds to skip at the beginning of each input.")
    duration: float = setting(0.0, "Seconds to take of each input. Zero is all of it.")
    out: str = setting("tokens.safetensors", "The token file to write.")
    overwrite: bool = setting(False, "Replace an earlier token file and its picture.")
    scheme: str = setting("ssl", "ssl needs no labels, sl learns from labelled perspective frames, sl+ also fisheyes.")
    fisheye_teacher: bool = setting(True, "In ssl, also learn from real fisheye frames through virtual pinhole views.")
    minutes: float = setting(0.0, "Minutes of training. With no steps either, it is 15.")
    steps: int = setting(0, "Optimiser steps. With minutes too, whichever ends first.")
    views: int = setting(4, "Frames in a clip.", minimum=2, maximum=128)
    batch: int = setting(0, "Clips in a step, over all processes. Zero is one for each.")
    learning_rate: float = setting(0.25, "Adam's peak rate for new tokens. Given ones get a quarter.")
    seed: int = setting(0, "Of the first tokens, the order of clips and the synthetic lenses.")
    pose_topic: str = setting("", "A labelled bag's true poses. Empty takes its only pose or odometry topic.")
    depth_topics: tuple[str, ...] = setting((), "A labelled bag's depth, as CAMERA=TOPIC. Empty matches by frame_id.")
    depth_is_range: bool = setting(False, "A labelled bag's depth runs along the ray, not along the optical axis.")
    autostart: bool = setting(True, "Let the node begin at once if it has inputs, without a call of ~/start.")
    hand_to: str = setting("", "A running reconstruction node, such as /fisheye3r, that gets the tokens if better.")


AnyConfig = TypeVar("AnyConfig", bound="Config")


@dataclass(frozen=True)
class Config:
    sections: ClassVar[tuple[str, ...]] = ("fisheye3r",)  # the nodes whose part of a parameter file is read

    input: InputConfig = field(default_factory=InputConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    mapping: MappingConfig = field(default_factory=MappingConfig)
    node: NodeConfig = field(default_factory=NodeConfig)

    def updated(self: AnyConfig, values: Mapping[str, Any]) -> AnyConfig:
        """A copy with these settings, each checked. Their names are flat."""
        known = settings(type(self))
        for name in values:
            if name not in known:
                close = difflib.get_close_matches(str(name).lower(), known, n=1)
                hint = f"Did you mean '{close[0]}'?" if close else f"The settings are: {', '.join(known)}."
                raise Fisheye3RError(f"Unknown setting '{name}'. {hint}")
        groups = {
            name: replace(group, **{f.name: _checked(f, values[f.name]) for f in fields(group) if f.name in values})
            for name, group in vars(self).items()
        }
        return type(self)(**groups)


@dataclass(frozen=True)
class Distillation(Config):
    """The settings of mapping, so that a robot's own file can be given, and those of training."""

    sections = (*Config.sections, "fisheye3r_distill")

    distill: DistillConfig = field(default_factory=DistillConfig)


def settings(kind: type[Config] = Config) -> dict[str, Field[Any]]:
    return {entry.name: entry for group in vars(kind()).values() for entry in fields(group)}


def _checked(entry: Field[Any], value: Any) -> Any:
    """`value`, which may still be text as it was typed, in the type of the setting's default."""
    default, minimum, maximum = entry.default, entry.metadata["minimum"], entry.metadata["maximum"]
    text = str(value).strip()
    if isinstance(default, tuple):
        items = value.split(",") if isinstance(value, str) else value
        if isinstance(items, list | tuple) and all(isinstance(item, str) for item in items):
            return tuple(item.strip() for item in items if item.strip())
        expected = "a list of names"
    elif isinstance(default, str):
        if isinstance(value, str):
            return value
        expected = "text"
    elif isinstance(default, bool):
        if text.lower() in ("true", "yes", "on", "false", "no", "off"):
            return text.lower() in ("true", "yes", "on")
        expected = "true or false"
    else:
        try:
            number = float(text)
        except ValueError:
            number = math.nan
        whole = isinstance(default, int)
        if math.isfinite(number) and minimum <= number <= maximum and (number.is_integer() or not whole):
            return int(number) if whole else number
        bound = f"at most {maximum:,}" if number > maximum else f"at least {minimum}"
        expected = f"a {'whole ' * whole}number of {bound}"
    raise Fisheye3RError(f"Setting '{entry.name}' must be {expected}, not {value!r}.")


def load_config(path: Path | None = None, **overrides: Any) -> Config:
    return load_over(Config(), path, **overrides)


def load_over(config: AnyConfig, path: Path | None = None, **overrides: Any) -> AnyConfig:
    """`config`, then a ROS parameter file or a plain mapping of settings, then the overrides that are not None."""
    if path is not None:
        document = read_yaml(path)
        try:
            values = _our_parameters(document, type(config))
            config = config.updated({name: value for name, value in values.items() if value not in ("~", "null")})
        except Fisheye3RError as error:
            raise Fisheye3RError(f"{path}: {error}") from None
    return config.updated({name: value for name, value in overrides.items() if value is not None})


def _our_parameters(document: dict[str, Any], kind: type[Config]) -> dict[str, Any]:
    sections = _node_sections(document)
    if not sections:
        return document
    # A robot's parameter file holds other nodes too, and what it gives to all of them is not all meant for us.
    own = [values for wanted in kind.sections for node, values in sections if node == wanted]
    common = [values for node, values in sections if node in ("*", "**")]
    if not own and not common:
        found = ", ".join(node for node, _ in sections)
        raise Fisheye3RError(f"No parameters for '{kind.sections[-1]}' or '/**', only for {found}.")
    if own or len(common) < len(sections):
        common = [{name: value for name, value in values.items() if name in settings(kind)} for values in common]
    merged = {name: value for values in common + own for name, value in values.items()}
    return {name: value for name, value in merged.items() if name not in ("use_sim_time", "qos_overrides")}


def _node_sections(tree: dict[str, Any], node: str = "") -> list[tuple[str, dict[str, Any]]]:
    """Each `ros__parameters` block with its node's name, under any namespaces."""
    found = []
    for key, value in tree.items():
        if key == "ros__parameters" and (isinstance(value, dict) or not value):
            if len(tree) > 1:
                stray = next(name for name in tree if name != key)
                raise Fisheye3RError(f"'{stray}' stands beside ros__parameters. Indent it further.")
            found.append((node.rsplit("/", 1)[-1] or "**", value or {}))
        elif isinstance(value, dict):
            found += _node_sections(value, key)
    return found
