import shutil

import numpy as np
import pytest
import torch

import fisheye3r_ros
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.geometry.lens import KannalaBrandt, Pinhole
from fisheye3r_ros.geometry.transforms import BODY_FROM_OPTICAL
from fisheye3r_ros.models.compact import Compact
from fisheye3r_ros.models.registry import RELEASES
from fisheye3r_ros.models.tokens import fingerprint
from fisheye3r_ros.training.render import Renderer
from fisheye3r_ros.training.scenes import make_scene

FIRST_FINGERPRINT = "b57890bd5e41c9e3"
LENSES = {False: Pinhole(252, 196, 180, 180, 125.5, 97.5), True: KannalaBrandt(252, 196, 85, 85, 125.5, 97.5)}


@pytest.fixture(scope="module")
def model():
    return fisheye3r_ros.load("compact", device="cpu")


@pytest.fixture(scope="module")
def street():
    """Image and range through each lens, 1.5 m above a street that training never drew."""
    scene = make_scene("street", 1)
    pose = scene.ground_path(30, 30)[0]
    pose[:3, :3], pose[2, 3] = pose[:3, :3] @ BODY_FROM_OPTICAL[:3, :3], 1.5
    render = Renderer(scene)
    return {fisheye: render(lens, pose) for fisheye, lens in LENSES.items()}


def ray_error(rays, lens):
    return np.degrees(np.arccos((rays * lens.rays(*rays.shape[:2])).sum(-1).clip(-1, 1))).mean()


@pytest.mark.parametrize("fisheye", [False, True])
def test_type_rays_range_sky_and_gravity_of_a_street(model, street, fisheye):
    image, truth = street[fisheye]
    prediction, truth = model([image]), truth[::2, ::2]
    assert prediction.is_fisheye.tolist() == [fisheye]
    assert ray_error(prediction.rays[0], LENSES[fisheye]) < 6
    assert (prediction.valid[0] == np.isfinite(truth)).mean() > 0.95
    ratio = (prediction.depth[0] / truth)[np.isfinite(truth)]
    assert 0.7 < np.median(ratio) < 1.4
    assert np.abs(ratio / np.median(ratio) - 1).mean() < 0.2
    assert prediction.poses[0, 1, 1] > np.cos(np.radians(5))


def test_without_its_tokens_a_fisheye_is_misread(model, street):
    assert ray_error(model([street[True][0]], fisheye=[False]).rays[0], LENSES[True]) > 15


def test_more_views_than_in_training(model):
    with torch.no_grad(), model.network.autocast():
        output = model.network(torch.rand(1, 40, 3, 28, 42, generator=torch.Generator().manual_seed(0)))
    torch.testing.assert_close(output.poses.det(), torch.ones(1, 40))
    torch.testing.assert_close(output.rays.norm(dim=-1), torch.ones(1, 40, 14, 21))


@pytest.mark.parametrize(("aspect", "size"), [(1, (224, 224)), (4 / 3, (196, 252)), (16 / 9, (168, 294))])
def test_input_sizes(aspect, size):
    assert Compact.input_size(aspect) == size
    assert Compact.input_size(1 / aspect) == size[::-1]


def test_the_first_release_stays_selectable_with_its_tokens(model, street):
    first = fisheye3r_ros.load("compact", "compact-1", device="cpu")
    assert fingerprint(first.network) == FIRST_FINGERPRINT != fingerprint(model.network)
    assert first.tokens == "shipped"
    assert ray_error(first([street[True][0]]).rays[0], LENSES[True]) < 6


def test_a_token_file_brings_the_release_that_it_was_made_for(tmp_path):
    stored = shutil.copy(RELEASES / "compact-1-tokens.safetensors", tmp_path / "rig.safetensors")
    assert fingerprint(fisheye3r_ros.load(tokens=str(stored), device="cpu").network) == FIRST_FINGERPRINT
    with pytest.raises(Fisheye3RError, match="other weights"):
        fisheye3r_ros.load("compact", "compact-2", str(stored), device="cpu")
