"""The grid and the body mask on whole recordings, with the real network."""

from itertools import groupby

import cv2
import numpy as np
import pytest
from scipy.spatial import KDTree

import fisheye3r_ros
from fisheye3r_ros.config import MappingConfig
from fisheye3r_ros.formats.scene import read_scene
from fisheye3r_ros.frames import Frame, Instant
from fisheye3r_ros.geometry.transforms import transform
from fisheye3r_ros.mapping.mapper import Mapper
from fisheye3r_ros.mapping.occupancy import FREE, OCCUPIED

pytestmark = pytest.mark.slow


def mapped(scene, calibrated):
    mapper = Mapper(fisheye3r_ros.load("compact"), list(scene.lenses), MappingConfig())
    for camera, lens in scene.lenses.items() if calibrated else ():
        mapper.calibrate(camera, lens, scene.mounts[camera])
    for _, views in groupby(scene.views, lambda view: view.index):
        mapper.add(Instant(tuple(Frame(view.camera, view.stamp, view.image()) for view in views)))
    return mapper, mapper.finish()[0]


def test_in_the_hall_the_driven_path_is_free_and_the_walls_are_occupied(shared):
    scene = read_scene(shared / "data/rendered_hall")
    _, segment = mapped(scene, calibrated=True)
    grid, poses = segment.grid(), {(p.camera, p.stamp): p.map_from_camera for p in segment.placements}

    def cells(points):
        return ((points[:, :2] - grid.origin[:2]) // grid.resolution).astype(int)[:, ::-1]

    path = cells(np.array([pose[:3, 3] for pose in poses.values()]))
    assert (grid.cells[tuple(path.T)] == FREE).all()

    seen = []
    for view in filter(lambda view: view.depth_file, scene.views):
        ranges = view.depth()
        points = (scene.lenses[view.camera].rays(*ranges.shape) * ranges[..., None])[np.isfinite(ranges)]
        heights = transform(view.world_from_camera, points)[:, 2]
        layers = np.c_[cells(transform(poses[view.camera, view.stamp], points)), (heights // 0.1).astype(int)]
        seen.append(layers[(heights > 0.2) & (heights < 1.5)])
    places, layers = np.unique(np.unique(np.concatenate(seen), axis=0)[:, :2], axis=0, return_counts=True)
    walls = places[layers >= 5]  # cells of which half a metre of height was in view
    gaps = KDTree(np.argwhere(grid.cells == OCCUPIED)).query(walls)[0]
    assert len(walls) > 1000
    assert (gaps < 1.5).mean() >= 0.9  # the cell itself or a neighbour


def test_a_robots_chassis_gives_no_depth(shared):
    folder = shared / "data/robot_floor_front"
    scene = read_scene(folder)
    mapper, _ = mapped(scene, calibrated=False)
    usable = cv2.imread(str(folder / "masks/front.png"), 0) > 0
    images = (cv2.resize(image.range, (640, 480), interpolation=cv2.INTER_NEAREST) for image in mapper.depth_images())
    known = np.isfinite(list(images))
    # The true mask is a box with some floor in it; the chassis is what is always dark there.
    chassis = ~usable & (np.max([view.image().mean(-1) for view in scene.views], 0) < 80)
    chassis[:385] = chassis[:, :100] = chassis[:, 505:] = False
    assert chassis.sum() > 20_000
    assert not known[:, chassis].any()
    assert len(known) == len(scene.views)
    assert known[:, usable].mean(1).min() > 0.5
