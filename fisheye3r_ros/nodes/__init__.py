"""The ROS 2 shell. Nothing else in the package imports ROS."""
