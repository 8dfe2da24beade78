"""All of the GPU's path that a CPU can prove. test_backbones_cuda.py has the rest."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from stand_ins import adapted, assert_close, assert_identical, noise, random_tokens
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fisheye3r_ros.geometry.lens import Pinhole
from fisheye3r_ros.geometry.transforms import from_step
from fisheye3r_ros.models import compiling, graphs
from fisheye3r_ros.models.block import Block
from fisheye3r_ros.models.graphs import Graphs
from fisheye3r_ros.models.preprocess import Placement
from fisheye3r_ros.models.transfer import place_on

IMAGES = noise(*[(28, 42)] * 8)
MIXED = {"resize": False, "fisheye": [True, False, True]}


class Tape(TorchDispatchMode):
    """Like a CUDA graph: it replays the operations that it saw, on the memory that it saw, without our Python."""

    def __init__(self):
        super().__init__()
        self.steps = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        self.steps.append((operation, args, kwargs or {}, result))
        return result

    def replay(self):
        for operation, args, kwargs, result in self.steps:
            if not operation.is_view:
                for old, new in zip(tree_leaves(result), tree_leaves(operation(*args, **kwargs)), strict=True):
                    old.copy_(new)

    @classmethod
    def record(cls, function, args, kwargs):
        with cls() as tape:
            return tape.replay, function(*args, **kwargs)


def taped(configuration, record=Tape.record):
    model = adapted(configuration)[0]
    model.accelerator.graphs = Graphs(lambda: record)
    return model


@pytest.mark.parametrize("configuration", ["mapanything", "pi3"])
def test_replays_follow_the_images_the_mix_and_the_tokens(configuration):
    model, plain = taped(configuration), adapted(configuration)[0]

    def compare(start, **options):
        assert_identical(*(each(IMAGES[start : start + 3], **MIXED | options) for each in (model, plain)))

    compare(0)
    assert len(model.accelerator.graphs) == 0
    compare(1)
    assert len(model.accelerator.graphs) >= 3
    compare(2)
    compare(3, fisheye=[False, True, True])
    for each in (model, plain):
        each.use_tokens(random_tokens(each, seed=1), "other")
    compare(4)
    assert not any("forward" in vars(module) for module in model.network.modules())


def test_graphs_keep_to_their_memory(monkeypatch):
    monkeypatch.setattr(graphs, "MAX_BYTES", 1000)
    recorded = Graphs(lambda: Tape.record)
    for _ in range(3):
        recorded.begin_pass()
        for length in (200, 100, 50, 20):
            assert recorded.call(torch.neg, torch.ones(length)).sum() == -length
    assert len(recorded) == 2  # 800 and 160 bytes


def test_a_failure_to_record_is_said_once_and_loses_no_pass(caplog):
    def refuse(*_):
        raise RuntimeError("operation not permitted when stream is capturing")

    model = taped("mapanything", refuse)
    first, *later = (model(IMAGES[:3], **MIXED) for _ in range(3))
    for prediction in later:
        assert_identical(prediction, first)
    assert caplog.text.count("without CUDA graphs") == 1


@pytest.mark.parametrize(("configuration", "waits"), [("mapanything", []), ("vggt", []), ("pi3", ["_linalg_svd"])])
def test_no_operation_needs_a_value_on_the_host(configuration, waits):
    """But for Pi3's SVD, which is the last thing that it does."""
    model = adapted(configuration)[0]
    model.remembers = True
    with Tape() as tape:
        model(IMAGES[:3], **MIXED, lenses=[Pinhole(42, 28, 30, 30, 20, 13)] * 3, poses=from_step(np.eye(3, 6)))
    tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    names = {step[0].overloadpacket.__name__: step[0] for step in tape.steps}
    assert [name for name, operation in names.items() if tags & set(operation.tags) or "svd" in name] == waits


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(8, 300), st.integers(8, 300))
def test_resizing_by_matrices_gives_opencvs_picture(height, width):
    (image,) = noise((height, width))
    placement = Placement.fit(image.shape, (56, 70), 1)
    placed = place_on(torch.device("cpu"), image[::-1], placement, 255).permute(1, 2, 0)
    np.testing.assert_allclose(placed, placement.place(image[::-1], 255), atol=1)


@pytest.mark.slow
@pytest.mark.parametrize(("configuration", "dtype"), [("vggt", torch.float32), ("mapanything", torch.bfloat16)])
def test_it_serves_while_it_compiles_and_then_every_layer_runs_compiled_at_any_size(configuration, dtype, monkeypatch):
    torch.compiler.reset()
    model, runs, layers = adapted(configuration, dtype=dtype)[0], [], []

    def counting(graph, _):
        return lambda *inputs: runs.append(graph) or graph(*inputs)

    # The other process compiles for real, and whole, but only this one can count.
    compile_halves = compiling.compile_halves
    monkeypatch.setattr(compiling, "compile_halves", lambda *job: compile_halves(*job[:-1], counting))
    inputs = [IMAGES[:3], noise(*[(42, 56)] * 3)]
    model.accelerator.compile(model.precision, wait=False, backend="eager")
    expected = [model(images, **MIXED) for images in inputs]
    model.accelerator.compile(model.precision, wait=True)
    assert model.accelerator.ready

    runs.clear()
    for block in model.network.modules():
        if isinstance(block, Block):
            block.register_forward_hook(lambda *_: layers.append(1))
    for images, before in zip(inputs, expected, strict=True):
        assert_close(model(images, **MIXED), before, 1e-4 if dtype == torch.float32 else 0.05)
    assert len(runs) == 2 * len(layers) > 0


@pytest.mark.slow
def test_without_a_compiler_it_says_so_and_goes_on(monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("CXX", str(tmp_path / "absent"))
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    model = adapted("mapanything")[0]
    before = model(IMAGES[:3], **MIXED)
    model.accelerator.compile(model.precision, wait=True)
    assert not model.accelerator.ready
    assert "compiler" in caplog.text.partition("without compiled layers")[2]
    assert_identical(model(IMAGES[:3], **MIXED), before)
