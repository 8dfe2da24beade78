"""A textured room that is ray-cast exactly, and keyframes in it whose poses are known."""

from dataclasses import dataclass, field, replace
from types import SimpleNamespace

import cv2
import numpy as np

from fisheye3r_ros.config import MappingConfig
from fisheye3r_ros.frames import Frame
from fisheye3r_ros.geometry.lens import KannalaBrandt
from fisheye3r_ros.geometry.transforms import BODY_FROM_OPTICAL, from_step
from fisheye3r_ros.mapping.cameras import Camera
from fisheye3r_ros.mapping.estimate import Estimate
from fisheye3r_ros.mapping.fusion import Fusion
from fisheye3r_ros.mapping.shelf import Shelf
from fisheye3r_ros.mapping.surface import Surface
from fisheye3r_ros.mapping.tracks import Shot

ROOM = np.array([[-3, -2, 0], [7, 2, 2.5]])  # opposite corners
LENS = KannalaBrandt(160, 120, 64, 64, 79.5, 59.5)
PAINT = cv2.GaussianBlur(np.random.default_rng(0).normal(128, 250, (512, 512)).astype(np.float32), (0, 0), 2)
SECOND = 10**9


def pose_at(x, y=0, z=0, yaw=0, pitch=0):
    return from_step(np.array([x, y, z, 0, pitch, yaw], float))


def look(room_from_camera, boxes=()):
    """The picture and its ranges, with `boxes` standing in the room."""
    rays, origin = LENS.rays() @ room_from_camera[:3, :3].T + 1e-9, room_from_camera[:3, 3]
    ranges = ((ROOM - origin) / rays[..., None, :]).max(-2).min(-1)
    for box in boxes:
        crossings = (np.array(box) - origin) / rays[..., None, :]
        enter, leave = crossings.min(-2).max(-1), crossings.max(-2).min(-1)
        ranges = np.where((enter > 0) & (enter < leave), np.minimum(enter, ranges), ranges)
    places = (origin + rays * ranges[..., None]) @ np.array([[20, 5], [-14, 20], [9, -22]]) + 256
    grey = cv2.remap(PAINT, places.astype(np.float32), None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
    return np.dstack([grey.clip(30, 255).astype(np.uint8)] * 3), ranges.astype(np.float32)


def off_the_walls(points):
    """Each point's distance from the nearest wall, the floor or the ceiling."""
    return np.abs(points[:, None] - ROOM).min((1, 2))


@dataclass
class Tour:
    """What `Fusion` reads of a graph, filled in by hand."""

    mounts: dict = field(default_factory=lambda: {"front": pose_at(0, 0, 0.8) @ BODY_FROM_OPTICAL})
    config: MappingConfig = field(default_factory=MappingConfig)
    map_from_room: np.ndarray = field(default_factory=lambda: np.eye(4))
    metric: bool = True

    def __post_init__(self):
        self.estimate = Estimate(dict.fromkeys(self.mounts, LENS), dict(self.mounts))
        self.rig = SimpleNamespace(cameras={name: Camera(True, False) for name in self.mounts})
        self.keyframes, self.shelf, self.shelved, self.clock = [], Shelf(), {}, 0
        self.fusion = Fusion(self, self.config)

    def retired(self):
        return self.shelved

    def add(self, pose, boxes=(), error=1, edit=lambda picture: picture):
        """A keyframe whose predicted ranges are `error` times the true ones."""
        self.clock += SECOND
        shot = Shot(self.clock, dict.fromkeys(self.mounts, self.clock), [], keyframe=True)
        for name, mount in self.mounts.items():
            picture, ranges = look(pose @ mount, boxes)
            picture = self.rig.cameras[name].picture(Frame(name, self.clock, edit(picture)))
            nearness, valid = (1 / (ranges * error)).astype(np.float32), picture.footprint > 0
            surface = Surface(picture.size, picture.rgb, nearness, nearness, valid, valid)
            shot.surfaces[name] = replace(surface, misfit=0.01)
        self.estimate.poses[shot.instant] = self.map_from_room @ pose
        self.keyframes.append(shot)
        self.fusion.observe([shot])
        return shot

    def drive(self, steps=8, **options):
        return [self.add(pose_at(0.3 * step, 0.1 * np.sin(step)), **options) for step in range(steps)]

    def retire(self, shots):
        self.fusion.retire(shots)
        self.shelved |= {shot.instant: self.estimate.poses.pop(shot.instant) for shot in shots}
        self.keyframes = [shot for shot in self.keyframes if shot not in shots]
