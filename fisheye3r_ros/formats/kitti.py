"""Trajectories in KITTI's odometry format: the top three rows of a pose on each line."""

from __future__ import annotations

from pathlib import Path

import numpy as np


def write_kitti(path: Path, poses: np.ndarray) -> None:
    np.savetxt(path, poses[:, :3].reshape(-1, 12), "%.12g")
