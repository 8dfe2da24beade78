"""The authors' files, as they are: fetching them, and their Flax arrays under our names."""

from __future__ import annotations

import json
import logging
import re
from collections.abc import Iterator
from dataclasses import fields
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.error import HTTPError

import numpy as np
import torch
from torch import Tensor

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.genception import prompts
from fisheye3r_ros.genception.card import Card

logger = logging.getLogger(__name__)

URL = "https://storage.googleapis.com/representations4d"
SIZES = {
    "1.3b": {"num_attention_heads": 12, "ffn_dim": 8960, "num_layers": 30},
    "14b": {"num_attention_heads": 40, "ffn_dim": 13824, "num_layers": 40},
}
PATTERN = "genception_*_transformer.npz"
VAE_CONFIG, VAE_WEIGHTS = "vae/config.json", "vae/diffusion_pytorch_model.safetensors"
EMBEDDINGS = {prompts.DEPTH: "depth.npy", prompts.NORMALS: "normals.npy", prompts.RAYMAP: "raymap.npy"}
_COMMON = {
    "attention_head_dim": 128,
    "in_channels": 16,
    "out_channels": 16,
    "text_dim": 4096,
    "freq_dim": 256,
    "eps": 1e-6,
}
_TOKENS = {"token1_proj_dim": 13, "token1_output_dim": 1, "token2_proj_dim": 99, "token2_output_dim": 3}
_RENAMES = (
    (r"\.value$", ""),
    (r"\.(kernel|scale)$", ".weight"),
    (r"(attn\d)\.(q|k|v)(uery|ey|alue)\.", r"\1.to_\2."),
    (r"proj_attn", "to_out.0"),
    (r"ffn\.act_fn", "ffn.net.0"),
    (r"ffn\.proj_out", "ffn.net.2"),
    (r"\.layer_norm|adaln_", ""),
    (r"^learnable_(token\d)_proj\.bias", r"\1_token"),  # the layer is only ever given zeros
    (r"^learnable_hw_rope(\d)", r"token\1_position"),
)


def fetch(size: str) -> Path:
    """The transformer's file in our cache, with the others beside it. Only a first use needs the network."""
    folder = prompts.cache_folder() / size
    if (transformer := folder / PATTERN.replace("*", size)).exists():
        return transformer
    names = f"genception_{size}_config.json", VAE_CONFIG, VAE_WEIGHTS
    files = {f"assets/genception_prompt_embeddings/{x}": folder / "prompt_embeddings" / x for x in EMBEDDINGS.values()}
    files |= {f"checkpoints/genception/{name}": folder / name for name in (*names, transformer.name)}
    logger.warning("Downloading GenCeption %s (CC BY 4.0) to %s, once", size, folder)
    for path, file in files.items():  # the transformer comes last, and so shows that all are there
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            if not file.exists():
                torch.hub.download_url_to_file(f"{URL}/{path}", str(file), progress=file == transformer)
        except OSError as error:
            if not (file.suffix == ".npy" and isinstance(error, HTTPError) and error.code == HTTPStatus.NOT_FOUND):
                raise Fisheye3RError(
                    f"cannot download {URL}/{path} ({error}): connect once, give the folder of the authors' files as "
                    "the weights, or try the weights 'small'"
                ) from error
    return transformer


def read_card(transformer: Path) -> Card:
    """From the file's name and the configurations beside it, where the fields of a `Card` may stand too."""
    size = transformer.name.removeprefix("genception_").removesuffix("_transformer.npz")
    if size not in SIZES:
        raise Fisheye3RError(f"{transformer} must keep its name, {PATTERN} with {' or '.join(SIZES)}")
    if not (transformer.parent / VAE_WEIGHTS).is_file():
        raise Fisheye3RError(f"{transformer} needs {VAE_WEIGHTS} beside it, from {URL}/checkpoints/genception/")
    shape = _COMMON | SIZES[size]
    config: dict[str, Any] = shape | _TOKENS | _json(transformer.with_name(f"genception_{size}_config.json"))
    heads = {}
    for index in (1, 2):
        values, dimensions = config[f"token{index}_proj_dim"], config[f"token{index}_output_dim"]
        heads[f"keypoints{dimensions}d" if dimensions == index + 1 else f"token{index}"] = [
            values // dimensions,
            dimensions,
        ]
    given: dict[str, Any] = {
        "transformer": {name: config[name] for name in shape},
        "vae": {name: x for name, x in _json(transformer.parent / VAE_CONFIG).items() if not name.startswith("_")},
        "heads": heads,
        "timestep": max(0, config.get("diffusion_single_step") or 0),
        "read_only": config.get("total_token_num_lst", "_32760_81_81").count("_") > 1,
    }
    return Card(**given | {entry.name: config[entry.name] for entry in fields(Card) if entry.name in config})


def read_prompts(transformer: Path, card: Card) -> dict[str, Tensor]:
    """The authors' embeddings, where they lie in the weights' folder, or beside it as their notebook leaves them."""
    folders = transformer.parent.parent / "prompt_embeddings", transformer.parent / "prompt_embeddings"
    files = {
        text: folder / name for folder in folders for text, name in EMBEDDINGS.items() if (folder / name).is_file()
    }
    return {text: prompts.read_embedding(file, card) for text, file in files.items()}


def read_weights(transformer: Path, card: Card) -> Iterator[tuple[str, Tensor]]:
    """Under `Network`'s names, one array at a time, since the larger file has 27 GB."""
    heads = {f"token{index}": name for index, name in enumerate(card.heads, 1)}
    for name in card.heads:  # for a configuration that does not learn it
        yield f"heads.{name}.position", torch.tensor([card.height / 32, card.width / 32])
    with np.load(transformer) as archive:
        for key in archive.files:
            name, array = key, archive[key]
            for pattern, replacement in _RENAMES:
                name = re.sub(pattern, replacement, name)
            # NumPy has no bfloat16, and stores it as opaque pairs of bytes.
            opaque = array.dtype.kind == "V"
            tensor = torch.from_numpy(array.view(np.int16)).view(torch.bfloat16) if opaque else torch.from_numpy(array)
            if ".kernel" in key:
                tensor = tensor.permute(4, 3, 0, 1, 2) if tensor.ndim == 5 else tensor.mT
            head, _, part = name.partition("_")
            if head in heads:
                yield f"heads.{heads[head]}.{part}", tensor if "proj_out" in part else tensor.squeeze()
            elif name.startswith("blocks."):  # all layers in one array
                yield from ((name.replace("blocks", f"wan.blocks.{i}"), layer) for i, layer in enumerate(tensor))
            else:
                yield f"wan.{name}", tensor


def _json(file: Path) -> dict[str, Any]:
    return json.loads(file.read_bytes()) if file.exists() else {}
