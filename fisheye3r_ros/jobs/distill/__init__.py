"""Distils calibration tokens from recordings: the one job behind `fisheye3r distill` and `distill_node`."""
