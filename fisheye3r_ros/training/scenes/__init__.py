"""Procedural scenes with the sizes of the real world."""

from fisheye3r_ros.training.scenes.indoors import corridor, hall, room
from fisheye3r_ros.training.scenes.layout import Layout, Scene
from fisheye3r_ros.training.scenes.outdoors import park, street
from fisheye3r_ros.training.scenes.workplaces import home, workshop

__all__ = ["KINDS", "Scene", "make_scene"]

PLAIN = {"room": room, "corridor": corridor, "hall": hall, "street": street, "park": park}
DETAILED = {"home": home, "workshop": workshop, "avenue": street, "plaza": park}
KINDS = PLAIN | DETAILED


def make_scene(kind: str, seed: int) -> Scene:
    """The same kind and seed always give the same scene."""
    return KINDS[kind](Layout(seed, detailed=kind in DETAILED))
