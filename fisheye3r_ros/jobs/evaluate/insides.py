"""What the tokens do inside the network: which patches read them, and where they move the features.

Both look at one frame at a time, in the adapted layers that keep views apart.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fisheye3r_ros.geometry.grids import resized
from fisheye3r_ros.geometry.metrics import degrees_between
from fisheye3r_ros.jobs.evaluate.bench import Bench, UnfitInputError
from fisheye3r_ros.jobs.evaluate.lenses import squeezing, through
from fisheye3r_ros.jobs.evaluate.report import Result, Row, panels
from fisheye3r_ros.jobs.evaluate.scores import UNADAPTED, Method
from fisheye3r_ros.jobs.evaluate.windows import View, of_type, spread
from fisheye3r_ros.models.block import Block
from fisheye3r_ros.models.encoder import PATCH
from fisheye3r_ros.models.model import Model
from fisheye3r_ros.models.readers import Kind
from fisheye3r_ros.training.distillation.lessons import placed

FRAMES = 48
RINGS = 0, 20, 40, 60, 80, 180  # degrees off the axis
PINHOLE = squeezing(0, 100)

Probe = Callable[[Block, tuple[Any, ...], Tensor], Tensor]  # a block, its arguments and output: (tokens, channels)


def probed(model: Model, method: Method, view: View, probe: Probe) -> dict[str, list[np.ndarray]]:
    """For the encoder and the trunk, what the probe finds in each layer, as grids of patches over the image."""
    network, found = model.network, defaultdict(list)
    (placement,) = placed(network, [view.image])[1]
    rows, columns = (side // PATCH for side in placement.canvas)
    top, left = (round(margin / PATCH) for margin in placement.margins)

    def keep(part: str, block: Block, arguments: tuple[Any, ...], output: Tensor) -> None:
        grid = probe(block, arguments, output)[-rows * columns :].unflatten(0, (rows, columns))
        found[part].append(grid[top : rows - top, left : columns - left].float().cpu().numpy())

    with ExitStack() as hooks:
        for name, block in network.adapted_blocks().items():
            part, index = name.split(".")
            if part == "encoder" or int(index) % 2 == network.trunk.global_first:
                hooks.enter_context(block.register_forward_hook(partial(keep, part.capitalize())))
        method(model, [view])
    return found


def token_share(kind: Kind, block: Block, arguments: tuple[Any, ...], _: Tensor) -> Tensor:
    """How much of each query's attention goes to the tokens, as the mean over heads."""
    x, _, *rope = arguments
    queries, keys, _ = block.attn.project(block.norm1(x), *rope)
    token_keys = block.attn.project(block.norm1(block.tokens[kind]))[1]
    logits = torch.einsum("qhc,khc->qhk", queries[0], torch.cat([keys[0], token_keys])).float()
    return (logits * queries.shape[-1] ** -0.5).softmax(-1)[..., -len(token_keys) :].sum(-1).mean(-1, keepdim=True)


def _fisheye_views(bench: Bench) -> list[View]:
    views = [view for window in of_type(bench.windows, fisheye=True) for view in window.views]
    return [view for view in views if Kind.of(True, view.lens) == Kind.FISHEYE]


def attention(bench: Bench) -> Result:
    """Of the first fisheye camera, since maps of different lenses cannot be laid over each other."""
    first, *others = _fisheye_views(bench)
    views = spread([first, *(view for view in others if view.lens == first.lens)], FRAMES)
    seen = [probed(bench.model, bench.given, view, partial(token_share, Kind.FISHEYE)) for view in views]
    maps = {part: 100 * np.mean([layers[part] for layers in seen], axis=(0, 1))[..., 0] for part in seen[0]}
    shape = maps["Encoder"].shape
    angles = degrees_between(first.lens.rays(*shape), np.array([0, 0, 1]))
    imaged = resized(first.imaged.astype(np.float32), shape) > 0.5
    rings = {f"{a} to {b} degrees": imaged & (angles >= a) & (angles < b) for a, b in pairwise(RINGS)}
    rows: list[Row] = [
        {"Patches": name, **{f"{part}, %": float(shares[ring].mean()) for part, shares in maps.items()}}
        for name, ring in (rings | {"Outside the image circle": ~imaged}).items()
        if ring.any()
    ]
    figure, axes = panels(["Input", *maps], 2.8, subplot_kw={"xticks": [], "yticks": []})
    axes[0].imshow(first.image)
    for panel, shares in zip(axes[1:], maps.values(), strict=True):
        figure.colorbar(panel.imshow(shares, "magma"), label="Attention on the tokens, %")
    return Result(rows, figure)


def embedding(bench: Bench) -> Result:
    """Each fisheye frame is set against a pinhole view of its middle, over the patches that both have."""
    pairs = [(view, cut) for view in spread(_fisheye_views(bench), FRAMES) if (cut := through(view, PINHOLE))]
    if len(pairs) < 2:
        raise UnfitInputError("two frames of a fisheye that sees over 100 degrees")

    def features(method: Method, view: View) -> dict[str, np.ndarray]:
        found = probed(bench.model, method, view, lambda block, arguments, output: output[0])
        shared = PINHOLE.contains(PINHOLE.project(view.lens.rays(*found["Encoder"][0].shape[:2])))
        return {part: layers[-1][shared].mean(0) for part, layers in found.items()}

    groups = {
        "Pinhole view": [features(UNADAPTED, cut) for _, cut in pairs],
        "Fisheye, unadapted": [features(UNADAPTED, view) for view, _ in pairs],
        "Fisheye, with tokens": [features(bench.given, view) for view, _ in pairs],
    }
    parts = list(groups["Pinhole view"][0])
    figure, axes = panels(parts, 3.6, subplot_kw={"xticks": [], "yticks": []})
    rows: list[Row] = []
    for panel, part in zip(axes, parts, strict=True):
        vectors = np.array([[frame[part] for frame in group] for group in groups.values()])
        before, after = (float(np.linalg.norm(x - vectors[0], axis=-1).mean()) for x in vectors[1:])
        size = float(np.linalg.norm(vectors[0], axis=-1).mean())
        rows.append({"Features": part, "Gap unadapted": before / size, "Gap with tokens": after / size})
        centred = vectors - vectors.mean((0, 1))
        components = np.linalg.svd(np.concatenate(centred), full_matrices=False)[2][:2]
        handles = [panel.scatter(*components @ group.T, s=12) for group in centred]
    figure.legend(handles, list(groups), loc="outside lower center", ncols=3, frameon=False)
    return Result(rows, figure)
