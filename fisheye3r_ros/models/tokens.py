"""Calibration tokens and the camera-type classifier: all that Fisheye3R learns, and the file that holds it."""

from __future__ import annotations

import hashlib
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn
from torch.nn import functional as F

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.models.backbone import Backbone
from fisheye3r_ros.models.encoder import Stem
from fisheye3r_ros.models.readers import Kind

FORMAT_VERSION = 2  # which adds panorama tokens; a file without them is still written as 1
CLASSIFIER = ("classifier.weight", "classifier.bias")
TOKENS_PER_LAYER = 8
_SIGNS_PER_MATRIX = 4096


def fingerprint(network: Backbone) -> str:
    """Tells one training run from another, whatever the precision, the file format and the tensors' names.

    It hashes the signs of the first weights of each attention layer, since rounding never changes a sign.
    """
    matrices = [block.attn.qkv.weight for block in network.adapted_blocks().values()]
    signs = torch.cat([matrix.detach().flatten()[:_SIGNS_PER_MATRIX].signbit() for matrix in matrices])
    return hashlib.sha256(np.packbits(signs.cpu().numpy()).tobytes()).hexdigest()[:16]


def layer_name(kind: Kind, block: str) -> str:
    return f"panorama.{block}" if kind == Kind.PANORAMA else block


def put_on(network: Backbone, tokens: Tokens | None) -> None:
    """Let the network read these tokens from now on, or none."""
    if tokens:
        tokens.attach(network)
    else:
        for block in network.adapted_blocks().values():
            block.set_tokens({})


@dataclass(frozen=True)
class Tokens:
    tensors: dict[str, Tensor]  # (K, width) under the `layer_name` of each kind and adapted block, and the classifier
    backbone: str
    fingerprint: str
    hub_id: str = ""
    revision: str = ""

    @classmethod
    def initial(cls, network: Backbone, count: int = TOKENS_PER_LAYER, seed: int = 0) -> Tokens:
        """Random tokens and an undecided classifier, ready for an optimiser."""
        generator = torch.Generator().manual_seed(seed)
        blocks = network.adapted_blocks()
        tensors = {name: torch.randn(count, block.spec.width, generator=generator) for name, block in blocks.items()}
        tensors["classifier.weight"] = torch.zeros(network.encoder.spec.block.width)
        tensors["classifier.bias"] = torch.zeros(1)
        tensors = {name: tensor.to(network.device).requires_grad_() for name, tensor in tensors.items()}
        source = getattr(network, "source", None)  # a network fresh from training has none
        return cls(tensors, network.name, fingerprint(network), *((source.hub_id, source.revision) if source else ()))

    @classmethod
    def read(cls, path: Path, device: torch.device | str = "cpu") -> Tokens:
        try:
            with safe_open(path, "pt") as file:
                about, names = file.metadata() or {}, file.keys()
                if "format_version" not in about:
                    raise Fisheye3RError(f"{path} is not a token file; a checkpoint is given as the weights")
                if about["format_version"] not in map(str, range(1, FORMAT_VERSION + 1)):
                    raise Fisheye3RError(
                        f"{path} has token format {about['format_version']}, and this release reads up to "
                        f"{FORMAT_VERSION}: upgrade fisheye3r_ros"
                    )
                tensors = {name: file.get_tensor(name).to(device, torch.float32, copy=True) for name in names}
            return cls(tensors, about["backbone"], about["fingerprint"], about["hub_id"], about["revision"])
        except (OSError, SafetensorError, KeyError) as error:
            raise Fisheye3RError(f"cannot read tokens from {path} ({error}): give a token file, or 'none'") from error

    @torch.no_grad()
    def start_from_patches(self, network: Backbone, images: Tensor) -> None:
        """Tokens that resemble what a layer already reads draw attention from the first step."""

        def sample(target: Tensor, _: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            patches = inputs[0].flatten(0, 1).float()
            target.copy_(F.layer_norm(patches[torch.randperm(len(patches))[: len(target)]], target.shape[1:]))

        with ExitStack() as hooks, network.autocast():
            for name, block in network.adapted_blocks().items():
                hooks.enter_context(block.register_forward_pre_hook(partial(sample, self.tensors[name])))
            network(images)

    @property
    def kinds(self) -> list[Kind]:
        """Those that have tokens here."""
        return [kind for kind in (Kind.FISHEYE, Kind.PANORAMA) if layer_name(kind, "trunk.0") in self.tensors]

    @property
    def classifier(self) -> dict[str, Tensor]:
        return {name: self.tensors[name] for name in CLASSIFIER}

    def digest(self) -> str:
        return hashlib.sha256(self._serialised({})).hexdigest()

    def _serialised(self, about: dict[str, str]) -> bytes:
        return save({name: x.detach().cpu().contiguous() for name, x in self.tensors.items()}, about)

    def write(self, path: Path) -> None:
        about = {
            "format_version": str(FORMAT_VERSION if Kind.PANORAMA in self.kinds else 1),
            "backbone": self.backbone,
            "fingerprint": self.fingerprint,
            "hub_id": self.hub_id,
            "revision": self.revision,
        }
        scratch = path.with_name(f".{path.name}.partial")
        scratch.write_bytes(self._serialised(about))
        scratch.replace(path)

    def attach(self, network: Backbone) -> None:
        """Put the tokens into the network's layers, unless they were made for other weights."""
        actual = fingerprint(network)
        if (self.backbone, self.fingerprint) != (network.name, actual):
            raise Fisheye3RError(
                f"these tokens were made for other weights ({self.backbone} {self.hub_id or 'from a file'}, "
                f"fingerprint {self.fingerprint}, not {network.name} {actual}): use those weights, or tokens 'none'"
            )
        blocks = network.adapted_blocks()
        layers = {layer_name(kind, name) for kind in self.kinds or [Kind.FISHEYE] for name in blocks}
        if unmatched := self.tensors.keys() ^ {*layers, *CLASSIFIER}:
            raise Fisheye3RError(f"these tokens do not match {network.name} in {', '.join(sorted(unmatched))}")
        with network.autocast():
            for name, block in blocks.items():
                block.set_tokens({kind: self.tensors[layer_name(kind, name)] for kind in self.kinds})

    def fisheye_logit(self, stem: Stem) -> Tensor:
        """(scenes, views). A linear layer on the class token after L0, in float32 even under autocast."""
        return (stem.class_token * self.tensors["classifier.weight"]).sum(-1) + self.tensors["classifier.bias"]
