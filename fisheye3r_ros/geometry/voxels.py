"""A point cloud of bounded size: one averaged point per voxel."""

from __future__ import annotations

import numpy as np

from fisheye3r_ros.geometry.cloud import Cloud

AXIS_BITS = 21
GROWTH = 1.3  # of the voxel edge; a surface then needs 60% of the voxels


class VoxelMap:
    """Voxels grow when there would be more than `limit`. Arrays are replaced, never changed, so copies are cheap."""

    def __init__(self, size: float, limit: int) -> None:
        self.size, self.limit = size, limit
        self._clear()

    def _clear(self) -> None:
        self._keys = np.empty(0, np.int64)  # sorted
        self._means = np.empty((0, 6), np.float32)  # position and colour
        self._weights = np.empty(0, np.float32)
        self._cameras = np.empty(0, np.uint8)

    def add(self, cloud: Cloud) -> None:
        values = np.concatenate([cloud.points, cloud.colours], 1, dtype=np.float32)
        self._merge(values, np.ones(len(cloud), np.float32), cloud.cameras)
        while len(self._keys) > self.limit:
            held = self._means, self._weights, self._cameras
            self._clear()
            self.size *= GROWTH
            self._merge(*held)

    def cloud(self) -> Cloud:
        return Cloud(self._means[:, :3].copy(), self._means[:, 3:].round().astype(np.uint8), self._cameras)

    def _merge(self, values: np.ndarray, weights: np.ndarray, cameras: np.ndarray) -> None:
        x, y, z = np.floor(values[:, :3] / self.size).astype(np.int64).T & ((1 << AXIS_BITS) - 1)
        keys, voxel = np.unique((x << 2 * AXIS_BITS) | (y << AXIS_BITS) | z, return_inverse=True)
        total = np.bincount(voxel, weights)
        means = np.stack([np.bincount(voxel, column * weights) / total for column in values.T], 1)
        seen_by = np.empty(len(keys), np.uint8)
        seen_by[voxel] = cameras

        slots = np.searchsorted(self._keys, keys)
        new = np.append(self._keys, -1)[slots] != keys
        self._keys = np.insert(self._keys, slots[new], keys[new])
        self._means = np.insert(self._means, slots[new], 0, axis=0)
        self._weights = np.insert(self._weights, slots[new], 0)
        self._cameras = np.insert(self._cameras, slots[new], seen_by[new])
        slots = np.searchsorted(self._keys, keys)
        self._weights[slots] += total
        self._means[slots] += (means - self._means[slots]) * (total / self._weights[slots])[:, None]
