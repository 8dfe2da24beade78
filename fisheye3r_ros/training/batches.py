"""Endless streams of labelled sequences. Worker processes lay scenes out, and the training device renders them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d
from torch.utils.data import DataLoader, Dataset, default_collate

from fisheye3r_ros.geometry.transforms import BODY_FROM_OPTICAL, compose
from fisheye3r_ros.models.compact import STRIDE, VIEW_SLOTS, Compact
from fisheye3r_ros.models.encoder import PATCH
from fisheye3r_ros.training import sensor
from fisheye3r_ros.training.cameras import lens_rays, random_sequence
from fisheye3r_ros.training.photographs import view_of
from fisheye3r_ros.training.render import Stage, pixel_range
from fisheye3r_ros.training.scenes import make_scene, textures
from fisheye3r_ros.training.shading import light

INDOORS = {"home": 0.29, "workshop": 0.14, "room": 0.06, "hall": 0.08, "corridor": 0.03}
KIND_SHARES = INDOORS | {"avenue": 0.24, "street": 0.07, "plaza": 0.06, "park": 0.03}
ASPECTS = (1, 1, 1, 1.06, 1.2, 1.3, 1.33, 1.33, 1.35, 1.5, 1.6, 1.78, 1.78, 1.78, 2.1, 2.7, 3.3, 3.75, 0.75, 0.56)
MAX_RANGE = 200.0


class Batch(NamedTuple):
    """Each field has (sequences, views) in front. Labels are on the network's output grid."""

    images: Tensor  # (3, H, W)
    fisheye: Tensor
    poses: Tensor  # (4, 4) in the world of `Compact`
    rays: Tensor
    depth: Tensor  # 1 where not valid
    valid: Tensor  # false all over a view whose range is unknown
    imaged: Tensor  # inside the image circle and the letterbox

    @property
    def grid(self) -> tuple[int, int]:
        """Patches down and across."""
        return self.depth.shape[2] * STRIDE // PATCH, self.depth.shape[3] * STRIDE // PATCH


@dataclass(frozen=True)
class Diet(Dataset):
    """What to render. Item n is a draw of scenes that depends on n alone."""

    lengths: tuple[int, ...]  # views in a sequence; each divides `views`
    fisheye_shares: tuple[float, ...] = (0.0,)
    scenes: int = 28  # in a draw
    views: int = VIEW_SLOTS  # of each scene
    batches: int = 4  # made of a draw
    samples: int = 2  # squared, the rays in a pixel

    def __getitem__(self, index: int) -> tuple[tuple[int, int], int, list]:
        rng = np.random.default_rng(index)
        height, width = size = Compact.input_size(rng.choice(ASPECTS))
        length, share, rows = int(rng.choice(self.lengths)), rng.choice(self.fisheye_shares), []
        for kind in rng.choice(list(KIND_SHARES), self.scenes, p=list(KIND_SHARES.values())):
            scene = make_scene(kind, int(rng.integers(2**62)))
            sequences = [
                random_sequence(rng, scene, length, width / height, share) for _ in range(self.views // length)
            ]
            poses, lenses = (np.concatenate(part, dtype=np.float32) for part in zip(*sequences, strict=True))
            rows.append((scene.primitives, poses, lenses, light(scene)))
        return size, length, default_collate(rows)


def levelled(poses: Tensor) -> Tensor:
    """(sequences, views, 4, 4) poses with z up, in a level frame with y down at the first view's place and heading."""
    first = poses[:, 0]
    down = torch.zeros_like(first[:, :3, 0])
    down[:, 2] = -1
    ahead = first[:, :3, 2] + torch.linalg.cross(first[:, :3, 0], down)
    right = torch.nn.functional.normalize(torch.linalg.cross(down, ahead), dim=-1)
    level_from_world = torch.stack([right, down, torch.linalg.cross(right, down)], 1)
    moved = poses.clone()
    moved[..., :3, 3] -= first[:, None, :3, 3]
    moved[..., :3, :] = level_from_world[:, None] @ moved[..., :3, :]
    return moved


def mirrored(batch: Batch) -> Batch:
    poses, rays = batch.poses.clone(), batch.rays.flip(-2)
    for x_parts in (poses[..., 0, :], poses[..., 0], rays[..., 0]):
        x_parts.neg_()
    depth, valid, imaged = (grid.flip(-1) for grid in (batch.depth, batch.valid, batch.imaged))
    return Batch(batch.images.flip(-1), batch.fisheye, poses, rays, depth, valid, imaged)


def _photograph(stage: Stage, poses: Tensor, lenses: Tensor, size: tuple[int, int], length: int, samples: int) -> Batch:
    colour, distance = stage.look(lens_rays(lenses, size[0] * samples, size[1] * samples), poses)
    lenses, cells = lenses.flatten(0, 1), (size[0] // STRIDE, size[1] // STRIDE)
    images = sensor.develop(avg_pool2d(colour.flatten(0, 1).movedim(-1, 1), samples).contiguous(), lenses)
    depth = pixel_range(distance.flatten(0, 1), samples * STRIDE)
    imaged, vehicle = (mask[:, 0] > 0.5 for mask in sensor.coverage(lenses, *cells))
    valid = imaged & ~vehicle & (depth < MAX_RANGE)
    poses = levelled(poses.view(-1, length, 4, 4)).flatten(0, 1)
    fields = images, lenses[:, -1] > 0, poses, lens_rays(lenses, *cells), depth.where(valid, 1), valid, imaged
    return Batch(*(field.unflatten(0, (-1, length)) for field in fields))


def stream(diet: Diet, device: torch.device, first_draw: int = 0, workers: int = 0) -> Iterator[Batch]:
    atlas = torch.from_numpy(textures.atlas()).to(device)
    draws = DataLoader(diet, None, sampler=count(first_draw), num_workers=workers, pin_memory=device.type == "cuda")
    for size, length, (*arrays, lighting) in draws:
        primitives, poses, lenses, *lights = (x.to(device, non_blocking=True) for x in (*arrays, *lighting))
        whole = _photograph(Stage(primitives, lighting._make(lights), atlas), poses, lenses, size, length, diet.samples)
        # A mirror image is as good as a new one, and costs nothing.
        for sequences in (whole, mirrored(whole)):
            for part in range(diet.batches):
                yield Batch(*(field[part :: diet.batches] for field in sequences))


def photographs(panoramas: Sequence[np.ndarray], views: int, seed: int) -> Iterator[Batch]:
    """Single views of real places, two in three of them fisheyes. Only their rays and gravity are known."""
    rng = np.random.default_rng(seed)
    while True:
        size = Compact.input_size(rng.choice(ASPECTS))
        cells = size[0] // STRIDE, size[1] // STRIDE
        taken = [view_of(panoramas[i], rng, size, rng.random() < 2 / 3) for i in rng.choice(len(panoramas), views)]
        images, lenses, attitudes = zip(*taken, strict=True)
        table = torch.tensor(lenses, dtype=torch.float32)
        upright = compose(BODY_FROM_OPTICAL[:3, :3] @ attitudes, np.zeros(3))
        poses = levelled(torch.tensor(upright, dtype=torch.float32)[:, None])[:, 0]
        imaged = sensor.coverage(table, *cells)[0][:, 0] > 0.5
        unknown = torch.ones(views, *cells), torch.zeros_like(imaged)
        fields = torch.stack(images), table[:, -1] > 0, poses, lens_rays(table, *cells), *unknown, imaged
        yield Batch(*(field[:, None] for field in fields))
