"""What one camera measured at a keyframe, and the form in which the shelf and saved maps hold it."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.geometry.cloud import Cloud
from fisheye3r_ros.geometry.lens import Lens, describe_lens, described_lens
from fisheye3r_ros.geometry.transforms import length
from fisheye3r_ros.mapping.features import grid_rays
from fisheye3r_ros.mapping.view import cells_of

DEPTH = "depth"  # the name of a keyframe's record
# Saved maps depend on these two. A range r is stored as the 16 bits of ONE + STEPS ln r, and no range as 0.
ONE, STEPS = 32768, 512
JPEG_QUALITY = 92


@dataclass(frozen=True, eq=False)
class Scan:
    camera: str
    stamp: int
    lens: Lens
    rig_from_camera: np.ndarray
    ranges: np.ndarray  # NaN where unknown
    colours: np.ndarray
    checked: bool  # against views from other places; a camera that has not moved has none

    @cached_property
    def points(self) -> np.ndarray:
        """The known cells' points, in the camera's frame."""
        known = np.flatnonzero(np.isfinite(self.ranges))
        return grid_rays(self.lens, *self.ranges.shape).reshape(-1, 3).take(known, 0) * self.ranges.take(known)[:, None]

    def cloud(self, camera_index: int) -> Cloud:
        """The same with their colours."""
        colours = self.colours.reshape(-1, 3).compress(np.isfinite(self.ranges).ravel(), 0)
        return Cloud(self.points, colours, np.full(len(colours), camera_index, np.uint8))

    @property
    def cell_angle(self) -> float:
        """Radians across a cell in the middle of the grid."""
        rows, columns = self.ranges.shape
        middle = grid_rays(self.lens, rows, columns)[rows // 2, columns // 2 :]
        return float(length(middle[1] - middle[0]))

    def seen_from(self, there_from_camera: np.ndarray) -> np.ndarray:
        """The ranges that the same camera gets of these points from a pose nearby."""
        shape = self.ranges.shape
        motion = there_from_camera[:3].astype(np.float32)
        points = (motion[:, :3] @ self.points.T + motion[:, 3:]).T  # each axis lies together, which is quicker
        columns, rows = np.rint(cells_of(points, self.lens, shape))
        inside = np.flatnonzero((columns >= 0) & (columns < shape[1]) & (rows >= 0) & (rows < shape[0]))
        nearness, cells = np.zeros(shape, np.float32), (rows * shape[1] + columns).take(inside).astype(np.intp)
        np.maximum.at(nearness.ravel(), cells, 1 / length(points).take(inside))
        closed = cv2.morphologyEx(nearness, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))  # coming closer opens cracks
        nearness = np.where(nearness > 0.9 * closed, nearness, closed)
        return 1 / np.where(nearness > 0, nearness, np.float32(np.nan))


def to_record(scans: Sequence[Scan]) -> dict[str, np.ndarray]:
    """`scans` is a list in JSON, and each of its entries has a PNG file `ranges<n>` and a JPEG file `colours<n>`."""
    record, entries = {}, []
    for number, scan in enumerate(scans):
        codes = np.nan_to_num(ONE + STEPS * np.log(scan.ranges)).round().astype(np.uint16)
        bgr = cv2.cvtColor(scan.colours, cv2.COLOR_RGB2BGR)
        record[f"ranges{number}"] = cv2.imencode(".png", codes)[1]
        record[f"colours{number}"] = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1]
        entries.append(
            {
                "camera": scan.camera,
                "stamp": int(scan.stamp),
                "lens": describe_lens(scan.lens),
                "rig_from_camera": scan.rig_from_camera.tolist(),
                "checked": scan.checked,
            }
        )
    return {"scans": np.frombuffer(json.dumps(entries, default=float).encode(), np.uint8), **record}


def from_record(record: Mapping[str, np.ndarray]) -> list[Scan]:
    scans = []
    for number, entry in enumerate(json.loads(record["scans"].tobytes())):
        codes = cv2.imdecode(record[f"ranges{number}"], cv2.IMREAD_UNCHANGED)
        bgr = cv2.imdecode(record[f"colours{number}"], cv2.IMREAD_COLOR)
        if codes is None or bgr is None or codes.shape != bgr.shape[:2]:
            raise Fisheye3RError("The map's depth images are damaged. Load another copy of it, or map again.")
        ranges = np.where(codes > 0, np.exp((codes.astype(np.float32) - ONE) / STEPS), np.float32(np.nan))
        lens, mount = described_lens(entry["lens"]), np.array(entry["rig_from_camera"])
        colours = cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)
        scans.append(Scan(entry["camera"], entry["stamp"], lens, mount, ranges, colours, entry["checked"]))
    return scans
