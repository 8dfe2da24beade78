"""Learns calibration tokens for a frozen backbone from clips of a recording."""
