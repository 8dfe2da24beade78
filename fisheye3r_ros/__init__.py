"""Poses and dense maps from any mix of fisheye and perspective cameras."""

from fisheye3r_ros.models.loading import load

__all__ = ["load"]
