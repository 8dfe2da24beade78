"""Fusing points: one averaged point per voxel, in memory or tile by tile through a file."""

from __future__ import annotations

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
from scipy import sparse

from fisheye3r_ros.geometry.cloud import Cloud

AXIS_BITS = 21
TILE = 256  # voxels along an edge; a power of two, so that rounding never splits a voxel between tiles
BATCH = 1_000_000  # points in memory at a time
ROW = np.dtype([("points", np.float32, 3), ("colours", np.uint8, 3), ("cameras", np.uint8)])


def fused(cloud: Cloud, size: float) -> Cloud:
    """The mean position and colour in each voxel."""
    return _means(cloud, np.ones(len(cloud), np.float32), size)[0]


def fused_on_disk(clouds: Iterable[Cloud], size: float) -> Cloud:
    """The same for any number of points. The result is backed by a file that has no name."""
    with tempfile.TemporaryFile() as sorted_file, tempfile.TemporaryFile() as result:
        runs: dict[int, list[tuple[int, int]]] = defaultdict(list)  # each tile's offsets and lengths in the file
        for batch in _batches(clouds):
            order, tiles, starts = _grouped(_keys(batch.points, size * TILE))
            for tile, rows in zip(tiles.tolist(), np.split(_rows(batch).take(order), starts[1:]), strict=True):
                runs[tile].append((sorted_file.tell(), sorted_file.write(rows.tobytes())))

        def read(offset: int, count: int) -> Cloud:
            sorted_file.seek(offset)
            return _cloud(np.frombuffer(sorted_file.read(count), ROW))

        for places in runs.values():
            cloud, weights = Cloud(), np.empty(0, np.float32)
            for batch in _batches(read(*place) for place in places):
                weights = np.append(weights, np.ones(len(batch), np.float32))
                cloud, weights = _means(Cloud.joined([cloud, batch]), weights, size)
            result.write(_rows(cloud).tobytes())
        result.flush()
        return _cloud(np.asarray(np.memmap(result, ROW, "r"))) if runs else Cloud()


def _means(cloud: Cloud, weights: np.ndarray, size: float) -> tuple[Cloud, np.ndarray]:
    if not len(cloud):
        return cloud, weights
    order, _, starts = _grouped(_keys(cloud.points, size))
    ends = np.append(starts, len(cloud))
    members = sparse.csr_matrix((weights.take(order), order, ends), (len(starts), len(cloud)))
    total = members @ np.ones(len(cloud), np.float32)
    members.data /= np.repeat(total, np.diff(ends))
    points, colours = (members @ np.asarray(values, np.float32) for values in (cloud.points, cloud.colours))
    return Cloud(points, (colours + 0.5).astype(np.uint8), cloud.cameras[order.take(starts)]), total


def _keys(points: np.ndarray, size: float) -> np.ndarray:
    """A number for each cube of that size."""
    x, y, z = (np.floor(points / np.float32(size)).astype(np.int64) & ((1 << AXIS_BITS) - 1)).T
    return (x << 2 * AXIS_BITS) | (y << AXIS_BITS) | z


def _grouped(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The order that sorts the keys, the distinct ones, and where each of those starts in that order."""
    order = keys.argsort()
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    return order, keys[order[starts]], starts


def _batches(clouds: Iterable[Cloud]) -> Iterator[Cloud]:
    batch, count = [], 0
    for cloud in clouds:
        batch.append(cloud)
        count += len(cloud)
        if count >= BATCH:
            yield Cloud.joined(batch)
            batch, count = [], 0
    if count:
        yield Cloud.joined(batch)


def _rows(cloud: Cloud) -> np.ndarray:
    rows = np.empty(len(cloud), ROW)
    rows["points"], rows["colours"], rows["cameras"] = cloud.points, cloud.colours, cloud.cameras
    return rows


def _cloud(rows: np.ndarray) -> Cloud:
    return Cloud(rows["points"], rows["colours"], rows["cameras"])
