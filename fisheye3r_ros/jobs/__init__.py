"""Whole jobs, written once for the node and the command line."""
