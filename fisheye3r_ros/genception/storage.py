"""From what a user calls the weights to a pipeline, and our own file: one safetensors that holds a whole model."""

from __future__ import annotations

import json
import logging
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from zipfile import BadZipFile

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.files import atomically
from fisheye3r_ros.genception import published
from fisheye3r_ros.genception.autoencoder import Autoencoder
from fisheye3r_ros.genception.card import Card
from fisheye3r_ros.genception.network import Network
from fisheye3r_ros.genception.pipeline import Pipeline
from fisheye3r_ros.genception.prompts import Prompts
from fisheye3r_ros.models.precision import choose_device, choose_precision

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
SMALL_FILE = Path(__file__).with_name("small-1.safetensors")


def load_pipeline(weights: str, device: str = "auto", precision: str = "auto") -> Pipeline:
    target = choose_device(device)
    dtype, file = choose_precision(precision, target), _find(weights)
    try:
        if file.suffix == ".npz":
            card = published.read_card(file)
            parts = published.read_weights(file, card), _tensors(file.parent / published.VAE_WEIGHTS, "")
            known = published.read_prompts(file, card)
        else:
            card, known = _card(file), {text: x.float() for text, x in _tensors(file, "prompt.")}
            parts = _tensors(file, "network."), _tensors(file, "vae.")
        with torch.device("meta"):
            network, autoencoder = Network(card), Autoencoder(card)
        _fill(network, parts[0], target, dtype)
        _fill(autoencoder.wan, parts[1], target, torch.float32)
    except torch.OutOfMemoryError as error:
        raise Fisheye3RError(f"{file} does not fit in the memory of {target}: use smaller weights") from error
    except (ValueError, TypeError, EOFError, BadZipFile, SafetensorError) as error:
        raise Fisheye3RError(f"cannot read {file} as GenCeption's weights: {error}") from error
    logger.info("Backbone genception on %s in %s; weights: %s", target, str(dtype).removeprefix("torch."), file)
    return Pipeline(network, autoencoder, Prompts(card, known), dtype, str(file))


def save_pipeline(pipeline: Pipeline, file: Path) -> None:
    """In half precision, with the embeddings of every prompt that it has met."""
    parts = {"network": pipeline.network.state_dict(), "vae": pipeline.autoencoder.wan.state_dict()}
    parts["prompt"] = pipeline.prompts.known
    tensors = {f"{part}.{name}": x.cpu().half().contiguous() for part, own in parts.items() for name, x in own.items()}
    about = {"genception": str(FORMAT_VERSION), "card": json.dumps(asdict(pipeline.card))}
    with atomically(file) as partial:
        partial.write_bytes(save(tensors, about))  # `save_file` would let only the owner read it


def _find(weights: str) -> Path:
    path, size = Path(weights).expanduser(), weights.lower() or "1.3b"
    if size == "small":
        return SMALL_FILE
    if size in published.SIZES and not (weights and path.exists()):
        return published.fetch(size)
    found = sorted(path.glob(published.PATTERN)) if path.is_dir() else [path] * path.is_file()
    if len(found) != 1:
        raise Fisheye3RError(
            f"weights '{weights}' {'are ambiguous' if found else 'not found'}: give 1.3b, 14b, small, a file that "
            f"training wrote, or one {published.PATTERN}"
        )
    return found[0]


def _card(file: Path) -> Card:
    with safe_open(file, "pt") as opened:
        metadata = opened.metadata() or {}
    if "genception" not in metadata:
        raise ValueError("it holds another model")
    if int(metadata["genception"]) > FORMAT_VERSION:
        raise ValueError("a later release wrote it, so upgrade fisheye3r_ros")
    return Card(**json.loads(metadata["card"]))


def _tensors(file: Path, prefix: str) -> Iterator[tuple[str, Tensor]]:
    with safe_open(file, "pt") as opened:
        names = [name for name in opened.keys() if name.startswith(prefix)]  # noqa: SIM118
        yield from ((name.removeprefix(prefix), opened.get_tensor(name)) for name in names)


def _fill(module: nn.Module, tensors: Iterable[tuple[str, Tensor]], device: torch.device, dtype: torch.dtype) -> None:
    """Only the blocks' matrices, which are nearly all of the weights, are held in `dtype`."""
    shapes, state = {name: x.shape for name, x in module.state_dict().items()}, {}
    for name, tensor in tensors:
        if name in shapes:
            if tensor.shape != shapes[name]:
                raise ValueError(f"{name} is {tuple(tensor.shape)}, and its configuration says {tuple(shapes[name])}")
            held = dtype if name.startswith("wan.blocks.") and tensor.ndim == 2 else torch.float32
            state[name] = tensor.to(device, held, copy=True, memory_format=torch.contiguous_format)
    if missing := [name for name in shapes if name not in state]:
        raise ValueError(f"{len(missing)} tensors are missing, such as {missing[0]}")
    module.load_state_dict(state, assign=True)
