"""The block's calibration tokens against the paper's masked attention, written out in full."""

import numpy as np
import pytest
import torch

from fisheye3r_ros.models.block import BlockSpec
from fisheye3r_ros.models.readers import Kind
from fisheye3r_ros.models.rope import Rope, rope_table
from fisheye3r_ros.models.trunk import Trunk

GRID, SPECIAL, WIDTH, K = (2, 3), 2, 32, 8
COUNT = SPECIAL + GRID[0] * GRID[1]
ROPE = rope_table(GRID, SPECIAL, 16, torch.device("cpu"))
PATTERNS = [
    [[True, False, True]],
    [[True, True, True]],
    [[False, True, False], [False, False, False], [True, True, True]],
]


def make_trunk(learn=False):
    torch.manual_seed(0)
    trunk = Trunk(BlockSpec(WIDTH, head_width=16, qk_norm=True, layer_scale=False), 4).requires_grad_(False)
    for block in trunk:
        block.set_tokens({Kind.FISHEYE: torch.randn(K, WIDTH).requires_grad_(learn)})
    return trunk


def paper_layer(block, x, reads):
    """One sequence with the tokens appended at position zero, a mask, and the tokens' outputs dropped."""
    views = len(x) // COUNT
    rope = Rope(*(torch.cat([table] * views + [table[:1]] * K) for table in ROPE))
    joined = torch.cat([x, block.tokens[Kind.FISHEYE]])
    q, k, v = (part[0] for part in block.attn.project(block.norm1(joined)[None], rope))
    scores = torch.einsum("qhc,khc->hqk", q, k) / 4
    scores[:, : len(x), len(x) :] += torch.where(reads, 0, -torch.inf)[:, None]
    joined = joined + block.attn.proj(torch.einsum("hqk,khc->qhc", scores.softmax(-1), v).flatten(1))
    return (joined + block.mlp(block.norm2(joined)))[: len(x)]


def paper_trunk(trunk, scene, fisheye):
    reads = torch.tensor(fisheye)[:, None].expand(-1, COUNT)
    for index, block in enumerate(trunk):
        if index % 2:
            scene = paper_layer(block, scene.flatten(0, 1), reads.flatten()).view_as(scene)
        else:
            scene = torch.stack([paper_layer(block, *view) for view in zip(scene, reads, strict=True)])
    return scene


@pytest.mark.parametrize("fisheye", PATTERNS)
@pytest.mark.parametrize("form", [np.array, torch.tensor])
@pytest.mark.parametrize("learn", [False, True])
def test_equals_the_papers_masked_form(fisheye, form, learn):
    trunk = make_trunk(learn)
    x = torch.randn(len(fisheye), 3, COUNT, WIDTH)
    (ours,), _ = trunk(x, form(fisheye), [3], ROPE)
    expected = torch.stack([paper_trunk(trunk, *scene) for scene in zip(x, fisheye, strict=True)])
    torch.testing.assert_close(ours, expected)
    assert not torch.allclose(ours, trunk(x, None, [3], ROPE)[0][0], atol=1e-2)
    if learn:
        tokens = [block.tokens[Kind.FISHEYE] for block in trunk]
        gradients = [torch.autograd.grad(result.square().mean(), tokens) for result in (ours, expected)]
        torch.testing.assert_close(*gradients)
        assert all(gradient.abs().sum(-1).min() > 0 for gradient in gradients[0])


def test_shared_tokens_read_no_calibration_tokens_in_either_form():
    trunk, fisheye = make_trunk(), PATTERNS[2]
    x, shared = torch.randn(3, 3, COUNT, WIDTH), torch.randn(3, 1, WIDTH)
    torch.testing.assert_close(*(trunk(x, form(fisheye), [3], shared=shared) for form in (np.array, torch.tensor)))


def test_the_masked_form_compiles_once_for_every_mix():
    trunk = make_trunk(learn=True)
    compiled = torch.compile(trunk, fullgraph=True, backend="eager")
    x = torch.randn(1, 3, COUNT, WIDTH)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for fisheye in PATTERNS[:2]:
            torch.testing.assert_close(
                compiled(x, torch.tensor(fisheye), [3], ROPE), trunk(x, np.array(fisheye), [3], ROPE)
            )


def test_tokens_stay_out_of_the_backbones_weights():
    assert not [name for name in make_trunk(learn=True).state_dict() if "token" in name]
