"""Learn calibration tokens from recordings, and with `hand_to`, give them to a running reconstruction node.

ros2 launch fisheye3r_ros distill.launch.py inputs:=monday,tuesday out:=rig.safetensors hand_to:=/fisheye3r
"""

from pathlib import Path

from ament_index_python.packages import get_package_share_directory
from launch import LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from fisheye3r_ros.config import Distillation, settings

DEFAULT_CONFIG = Path(get_package_share_directory("fisheye3r_ros"), "config", "distill.yaml")
# Each one that is given overrules the config file.
PARAMETERS = (
    *("inputs", "out", "overwrite", "scheme", "minutes", "steps", "hand_to"),
    *("backbone", "weights", "tokens", "image_topics", "calibration"),
)


def nodes(context: LaunchContext) -> list[Node]:
    given = context.launch_configurations
    config = Path(given["config"]).expanduser().resolve(strict=True)  # launch_ros would carry on without it
    arguments = {name: ParameterValue(given[name], value_type=str) for name in PARAMETERS if given[name]}
    return [
        Node(
            package="fisheye3r_ros",
            executable="distill_node",
            name="fisheye3r_distill",
            namespace="",
            parameters=[config, arguments] if arguments else [config],
            output="screen",
            sigterm_timeout="60",  # it finishes the step in hand and saves it
        )
    ]


def generate_launch_description() -> LaunchDescription:
    manual = {name: settings(Distillation)[name].metadata["description"] for name in PARAMETERS}
    arguments = [DeclareLaunchArgument(name, default_value="", description=text) for name, text in manual.items()]
    config = DeclareLaunchArgument("config", default_value=str(DEFAULT_CONFIG), description="A parameter file.")
    return LaunchDescription([config, *arguments, OpaqueFunction(function=nodes)])
