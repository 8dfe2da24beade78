"""The node with RViz, live or on a bag. Takes every argument of reconstruction.launch.py.

ros2 launch fisheye3r_ros rviz.launch.py image_topics:=/camera/image_raw
"""

from pathlib import Path

from launch import LaunchDescription
from launch.actions import IncludeLaunchDescription


def generate_launch_description() -> LaunchDescription:
    mapping = str(Path(__file__).with_name("reconstruction.launch.py"))
    return LaunchDescription([IncludeLaunchDescription(mapping, launch_arguments=[("rviz", "true")])])
