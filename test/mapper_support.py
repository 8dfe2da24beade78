"""The bundled samples as instants, and their truth."""

from dataclasses import replace
from functools import cache
from itertools import groupby

import numpy as np

import fisheye3r_ros
from fisheye3r_ros.config import MappingConfig
from fisheye3r_ros.frames import Frame, Instant
from fisheye3r_ros.geometry.transforms import fit_similarity, invert, length, to_step, transform
from fisheye3r_ros.mapping.mapper import Mapper
from fisheye3r_ros.samples import load_sample

DRIVE, WALK = load_sample("drive"), load_sample("walk")


@cache
def model():
    return fisheye3r_ros.load("compact")


def instants(scene, start=0, stop=None):
    groups = [list(views) for _, views in groupby(scene.views, lambda view: view.index)][start:stop]
    return [Instant(tuple(Frame(view.camera, view.stamp, view.image()) for view in views)) for views in groups]


def restamped(sequence):
    return [
        Instant(tuple(replace(frame, stamp=10**12 + i * 2 * 10**8) for frame in instant.frames))
        for i, instant in enumerate(sequence)
    ]


def edited(instant, edit):
    return Instant(tuple(replace(frame, image=edit(frame)) for frame in instant.frames))


def make_mapper(scene, calibrated, predictor=None, **settings):
    mapper = Mapper(predictor or model(), list(scene.lenses), MappingConfig(**settings))
    for camera, lens in scene.lenses.items() if calibrated else ():
        mapper.calibrate(camera, lens, scene.mounts.get(camera))
    return mapper


def run(mapper, sequence):
    for instant in sequence:
        mapper.add(instant)
    return mapper.finish()


def compare(scene, placements):
    """The scale to the truth, the worst position error as a share of the path, and the worst turn in degrees."""
    truth = {(view.camera, view.stamp): view.world_from_camera for view in scene.views}
    true = np.array([truth[placement.camera, placement.stamp] for placement in placements])
    found = np.array([placement.map_from_camera for placement in placements])
    scale, pose = fit_similarity(found[:, :3, 3], true[:, :3, 3])
    shift = length(transform(pose, scale * found[:, :3, 3]) - true[:, :3, 3]).max()
    turn = length(to_step(invert(invert(true[0]) @ true) @ invert(found[0]) @ found)[:, 3:]).max()
    return scale, shift / length(np.ptp(true[:, :3, 3], axis=0)), np.degrees(turn)
