"""Frames in, poses and points out."""
