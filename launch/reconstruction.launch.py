"""Map live cameras, or with `bag`, a recording.

ros2 launch fisheye3r_ros reconstruction.launch.py image_topics:=/left/image_raw,/right/image_raw rviz:=true
"""

import os
from pathlib import Path

from ament_index_python.packages import get_package_share_directory
from launch import LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

CONFIG = Path(get_package_share_directory("fisheye3r_ros"), "config")

# Each one that is given overrules the config file.
PARAMETERS = {
    "image_topics": "Image or CompressedImage topics, separated by commas.",
    "calibration": "ROS camera YAML, a folder of them, or a Kalibr camchain.",
    "odometry": "An Odometry topic, or 'none'. By default, the TF tree's.",
    "load_map": "A saved map to localise in and to extend.",
    "backbone": "auto, compact, mapanything, vggt (non-commercial) or pi3 (non-commercial).",
    "tokens": "Calibration token file, or 'none'.",
    "output_dir": "The folder that the map is saved in.",
    "overwrite": "Replace another map in output_dir.",
    "autostart": "false waits for a lifecycle manager.",
}


def nodes(context: LaunchContext) -> list[Node]:
    given = context.launch_configurations
    bag, config = given["bag"], given["config"] and Path(given["config"]).expanduser()
    if config and not config.is_file():  # launch_ros would carry on with the defaults
        raise FileNotFoundError(f"There is no config file {config}.")
    # The node converts text itself, so a folder called 2027 stays a name.
    parameters = {name: ParameterValue(given[name], value_type=str) for name in PARAMETERS if given[name]}
    clock = {"use_sim_time": True} if bag or given["use_sim_time"] == "true" else {}
    rviz = given["rviz"] == "true"
    profile = "FASTRTPS_DEFAULT_PROFILES_FILE"
    mapping = Node(
        package="fisheye3r_ros",
        executable="replay_node" if bag else "reconstruction_node",
        name="fisheye3r",
        namespace="",  # with a full name, the arguments also overrule a config file's section for this node
        arguments=[bag, *["--wait-for-viewer"] * rviz] if bag else [],
        parameters=[source for source in (config, parameters | clock) if source],
        additional_env={profile: os.environ.get(profile, str(CONFIG / "fastdds.xml"))},
        output="screen",
        sigterm_timeout="600",  # it saves the map, and a large one takes minutes
    )
    if not rviz:
        return [mapping]
    view = ["-d", str(CONFIG / "fisheye3r.rviz")]
    return [mapping, Node(package="rviz2", executable="rviz2", arguments=view, parameters=[clock] if clock else [])]


def generate_launch_description() -> LaunchDescription:
    switch = {"default_value": "false", "choices": ["true", "false"]}
    return LaunchDescription(
        [
            DeclareLaunchArgument("config", default_value="", description="A parameter file."),
            *(DeclareLaunchArgument(name, default_value="", description=text) for name, text in PARAMETERS.items()),
            DeclareLaunchArgument("bag", default_value="", description="Replay this bag instead of listening."),
            DeclareLaunchArgument("rviz", description="Also start RViz.", **switch),
            DeclareLaunchArgument("use_sim_time", description="Follow /clock.", **switch),
            OpaqueFunction(function=nodes),
        ]
    )
