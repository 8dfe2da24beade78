"""Images and range of procedural scenes, through any lens, on a CPU or a GPU."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from fisheye3r_ros.geometry.lens import Lens
from fisheye3r_ros.training import raycast, shading
from fisheye3r_ros.training.raycast import FAR, TILE
from fisheye3r_ros.training.scenes import Scene, layout, textures
from fisheye3r_ros.training.shading import SHADOW_SIZE, Lighting

CPU_TILES = 32  # tiles at a time: few enough to stay in the cache
COMPILED_CPU_TILES = 128
GPU_TILES = 4608  # always this many, so that each kernel is compiled once


def _pieces(*tiled: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """The tiles in runs of equal length; the last run is filled up with repeats of the last tile."""
    total, device = tiled[0].shape[1], tiled[0].device
    count = GPU_TILES if device.type == "cuda" else COMPILED_CPU_TILES if raycast.COMPILING.get() else CPU_TILES
    for start in range(0, total, count):
        indices = torch.arange(start, start + count, device=device).clamp_max(total - 1)
        pieces = tuple(tensor.index_select(1, indices) for tensor in tiled)
        # A CPU's vector instructions want each component in one stretch of memory.
        yield pieces if device.type == "cuda" else tuple(p.movedim(-1, 0).contiguous().movedim(0, -1) for p in pieces)


def _joined(pieces: list[Tensor], views: int, height: int, width: int) -> Tensor:
    return raycast.from_tiles(torch.cat(pieces, 1)[:, : views * height * width // TILE**2], height, width)


@raycast.fused
def _distance_to_casters(primitives: Tensor, hits: Tensor, origins: Tensor, directions: Tensor) -> Tensor:
    table = raycast.rows_of(primitives, hits)
    return raycast.distance_to(table, origins, directions).where(table[..., layout.SHADOW] > 0, FAR)


class Stage:
    """A batch of lit scenes, ready to be seen from anywhere."""

    def __init__(self, primitives: Tensor, lighting: Lighting, atlas: Tensor) -> None:
        self.primitives, self.lighting, self.atlas = primitives, lighting, atlas
        self.shadows = self._shadow_maps()

    def _shadow_maps(self) -> Tensor:
        """For each light, how far towards it the first surface lies."""
        radius = self.lighting.radius.view(-1, 1, 1, 1, 1)
        across, up, towards = self.lighting.axes[:, :, None, None].unbind(-2)
        steps = (torch.arange(SHADOW_SIZE, device=radius.device) + 0.5) * 2 / SHADOW_SIZE - 1
        start = radius * (steps[:, None] * across + steps[:, None, None] * up + 2 * towards)
        distances = []
        for origins, directions in _pieces(raycast.to_tiles(start), raycast.to_tiles(-towards.expand_as(start))):
            hits = raycast.first_hits(self.primitives, origins, directions, shadows_only=True)
            distances.append(_distance_to_casters(self.primitives, hits, origins, directions)[..., None])
        return (2 * radius - _joined(distances, *start.shape[1:4])).contiguous()

    def look(self, rays: Tensor, world_from_camera: Tensor) -> tuple[Tensor, Tensor]:
        """Linear RGB (scenes, views, H, W, 3) and range (scenes, views, H, W), which is FAR in the sky.

        `rays` are unit rays (scenes, views, H, W, 3), H and W multiples of TILE; the poses are (scenes, views, 4, 4).
        """
        poses = world_from_camera[:, :, None, None]
        turned = poses[..., :3, 0] * rays[..., :1]
        for axis in (1, 2):
            turned.addcmul_(poses[..., :3, axis], rays[..., axis, None])
        colours, distances = [], []
        for origins, directions in _pieces(*map(raycast.to_tiles, (poses[..., :3, 3].expand_as(rays), turned))):
            hits = raycast.first_hits(self.primitives, origins, directions)
            found = shading.surface(self.primitives, hits, origins, directions, self.atlas)
            colours.append(shading.radiance(found, origins, directions, self.lighting, self.shadows, self.atlas))
            distances.append(found[0][..., None])
        return _joined(colours, *rays.shape[1:4]), _joined(distances, *rays.shape[1:4])[..., 0]


class Renderer:
    """Pictures of one scene, at one exposure."""

    def __init__(self, scene: Scene) -> None:
        lighting = Lighting(*(field[None] for field in shading.light(scene)))
        drawn = scene.primitives[scene.primitives[:, layout.SHADOW] >= 0]
        self._stage = Stage(torch.from_numpy(drawn)[None], lighting, torch.from_numpy(textures.atlas()))
        self._gain = 1.6 / float(
            lighting.ambient.mean() + 0.4 * lighting.sun.mean() + 0.1 * lighting.lamps[..., 3].mean()
        )

    def __call__(
        self, lens: Lens, world_from_camera: NDArray[np.float64], samples: int = 2
    ) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
        """An RGB image of `samples` squared rays a pixel, and the range in metres, which is infinite in the sky."""
        rows, columns = ((np.arange(size * samples) + 0.5) / samples - 0.5 for size in (lens.height, lens.width))
        rays = torch.tensor(lens.unproject(np.stack(np.meshgrid(columns, rows), -1)), dtype=torch.float32)
        padded = pad(rays.permute(2, 0, 1), (0, -len(columns) % TILE, 0, -len(rows) % TILE), mode="replicate")
        pose = torch.tensor(world_from_camera, dtype=torch.float32)
        colour, distance = self._stage.look(padded.permute(1, 2, 0)[None, None], pose[None, None])
        colour, distance = colour[0, :, : len(rows), : len(columns)], distance[0, :, : len(rows), : len(columns)]
        exposed = avg_pool2d(1 - torch.exp(-self._gain * colour.permute(0, 3, 1, 2)), samples)
        image = (255 * exposed[0].permute(1, 2, 0) ** (1 / 2.2)).round().byte()
        return image.contiguous().numpy(), pixel_range(distance, samples)[0].numpy()


def pixel_range(distance: Tensor, samples: int) -> Tensor:
    """Range of whole pixels from that of their samples: the mean on a surface, one sample's across an edge."""
    middle = samples // 2
    one, mean = distance[:, middle::samples, middle::samples], avg_pool2d(distance, samples)
    merged = mean.where((mean - one).abs() < 0.03 * one, one)
    return merged.where(one < FAR, torch.inf)
