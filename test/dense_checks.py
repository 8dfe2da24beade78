"""Checks of the grid and the body mask in the output folders of whole recordings."""

import cv2
import numpy as np
import yaml
from scipy.spatial import KDTree

from fisheye3r_ros.formats.scene import read_scene
from fisheye3r_ros.geometry.transforms import from_quaternion, transform


def check_hall_grid(truth, out):
    """The driven path is free and the walls are occupied. Needs a calibrated run with `--export nav2`."""
    scene, description = read_scene(truth), yaml.safe_load((out / "nav2/map.yaml").read_text())
    grey = cv2.imread(str(out / "nav2/map.pgm"), 0)[::-1]
    poses = {
        (path.stem, round(row[0] * 1e3) * 10**6): from_quaternion(row[1:4], row[4:])
        for path in out.glob("trajectory/*.tum")
        for row in np.loadtxt(path)
    }

    def cells(points):
        return ((points[:, :2] - description["origin"][:2]) // description["resolution"]).astype(int)[:, ::-1]

    driven = cells(np.array([pose[:3, 3] for pose in poses.values()]))
    assert (grey[tuple(driven.T)] == 254).all()

    seen = []
    for view in filter(lambda view: view.depth_file, scene.views):
        ranges = view.depth()
        points = (scene.lenses[view.camera].rays(*ranges.shape) * ranges[..., None])[np.isfinite(ranges)]
        heights = transform(view.world_from_camera, points)[:, 2]
        layers = np.c_[cells(transform(poses[view.camera, view.stamp], points)), (heights // 0.1).astype(int)]
        seen.append(np.unique(layers[(heights > 0.2) & (heights < 1.5)], axis=0))
    places, layers = np.unique(np.unique(np.concatenate(seen), axis=0)[:, :2], axis=0, return_counts=True)
    walls = places[layers >= 5]  # cells of which half a metre of height was in view
    found = KDTree(np.argwhere(grey == 0)).query(walls)[0] < 1.5  # the cell itself or a neighbour
    assert len(walls) > 1000
    assert found.mean() >= 0.9
    return found.mean()


def check_chassis(truth, out):
    """The floor robot's chassis has no depth in any frame, and the rest has. Needs `--save-depth`."""
    scene, usable = read_scene(truth), cv2.imread(str(truth / "masks/front.png"), 0) > 0
    ranges = (np.load(out / f"depth/front/{view.stamp}.npy") for view in scene.views)
    known = np.isfinite([cv2.resize(some, usable.shape[::-1], interpolation=cv2.INTER_NEAREST) for some in ranges])
    # The true mask is a box with some floor in it; the chassis is what is always dark there.
    chassis = ~usable & (np.max([view.image().mean(-1) for view in scene.views], 0) < 80)
    chassis[:385] = chassis[:, :100] = chassis[:, 505:] = False
    assert chassis.sum() > 20_000
    assert not known[:, chassis].any()
    assert known[:, usable].mean(1).min() > 0.5
