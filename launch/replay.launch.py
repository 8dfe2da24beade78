"""Replay a bag at the mapper's pace, and save the map. Takes every argument of reconstruction.launch.py.

ros2 launch fisheye3r_ros replay.launch.py bag:=my_bag output_dir:=my_map
"""

from pathlib import Path

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, IncludeLaunchDescription


def generate_launch_description() -> LaunchDescription:
    return LaunchDescription(
        [
            DeclareLaunchArgument("bag", description="A bag's folder, or a .mcap, .db3 or .bag file."),
            IncludeLaunchDescription(str(Path(__file__).with_name("reconstruction.launch.py"))),
        ]
    )
