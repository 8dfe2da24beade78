"""The settings of `config.py` as ROS parameters."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
from rclpy.node import Node
from rclpy.parameter import Parameter

from fisheye3r_ros.config import AnyConfig, Config, settings
from fisheye3r_ros.errors import Fisheye3RError

CHANGEABLE = ("output_dir", "overwrite", "export", "autosave", "tokens")  # while the node is configured
RCLPY_OWN = ("use_sim_time", "start_type_description_service")


def declare_settings(node: Node, kind: type[Config] = Config, names: Collection[str] = ()) -> None:
    """Declare these settings, or all. Overrides must be declared automatically, the only way to see a misspelt one."""
    for name in [name for name in node.get_parameters_by_prefix("") if name not in RCLPY_OWN]:
        if name in settings(kind) or name.startswith("qos_overrides."):
            node.undeclare_parameter(name)  # to be declared again, with a description
            continue
        try:
            kind().updated({name: ""})
        except Fisheye3RError as unknown:  # no reason to stop: it may be meant for all of a robot's nodes
            node.get_logger().warning(str(unknown))
    for name in names or settings(kind):
        entry = settings(kind)[name]
        # With dynamic typing `1` is as good as `1.0`, and Config checks the rest.
        descriptor = ParameterDescriptor(description=entry.metadata["description"], dynamic_typing=True)
        default = list(entry.default) or [""] if isinstance(entry.default, tuple) else entry.default
        node.declare_parameter(name, default, descriptor)  # an empty list would be one of bytes


def check_changes(changes: Sequence[Parameter], configured: bool) -> SetParametersResult:
    """Refuses a wrong value, and a change that would have no effect."""
    values = {change.name: change.value for change in changes if change.name in settings()}
    try:
        Config().updated(values)
    except Fisheye3RError as error:
        return SetParametersResult(successful=False, reason=str(error))
    if configured and (fixed := [name for name in values if name not in CHANGEABLE]):
        return SetParametersResult(successful=False, reason=f"{fixed[0]} can only change while unconfigured.")
    return SetParametersResult(successful=True)


def read_settings(node: Node, kind: type[AnyConfig]) -> AnyConfig:
    values = {name: node.get_parameter(name).value for name in settings(kind) if node.has_parameter(name)}
    return kind().updated({name: value for name, value in values.items() if value is not None})
