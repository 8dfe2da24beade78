"""The large backbones with random weights, narrow enough for quick tests or at their full size."""

import numpy as np
from safetensors.torch import save_file

from fisheye3r_ros.jobs.bench import stand_ins
from fisheye3r_ros.models.model import Model
from fisheye3r_ros.models.tokens import Tokens

NETWORKS = stand_ins.NETWORKS


def stand_in(configuration, narrow=16, *args, **options):
    return stand_ins.stand_in(configuration, narrow, *args, **options)


def random_tokens(model, seed=0):
    tokens = Tokens.initial(model.network, seed=seed)
    for tensor in tokens.tensors.values():
        tensor.requires_grad_(False)
    tokens.tensors["classifier.bias"] -= 3
    return tokens


def adapted(configuration, **options):
    model = Model(stand_in(configuration, **options))
    model.use_tokens(tokens := random_tokens(model), "test")
    return model, tokens


def write_stand_in(configuration, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file(stand_in(configuration, **options).state_dict(), path)
    return path


def noise(*shapes):
    random = np.random.default_rng(0)
    return [random.integers(0, 256, (*shape, 3), np.uint8) for shape in shapes]


def assert_close(a, b, tolerance=1e-4):
    for field in ("poses", "rays", "depth", "confidence", "signatures"):
        np.testing.assert_allclose(getattr(a, field), getattr(b, field), rtol=tolerance, atol=tolerance)


def assert_identical(a, b):
    for field in ("poses", "rays", "depth", "confidence", "valid"):
        np.testing.assert_array_equal(getattr(a, field), getattr(b, field))
