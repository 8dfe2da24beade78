import numpy as np
import pytest
import torch

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.geometry.lens import KannalaBrandt, Pinhole
from fisheye3r_ros.geometry.transforms import BODY_FROM_OPTICAL
from fisheye3r_ros.training import raycast
from fisheye3r_ros.training.cameras import lens_rays, random_lens, random_sequence
from fisheye3r_ros.training.render import Renderer
from fisheye3r_ros.training.scenes import KINDS, layout, make_scene

EYE = np.eye(4)  # 1.5 m above the origin, looking along x
EYE[:3, :3], EYE[2, 3] = BODY_FROM_OPTICAL[:3, :3], 1.5


@pytest.mark.parametrize(
    ("shape", "turn", "sideways", "expected"),
    [
        (layout.BOX, 0, 0.6, 4),
        (layout.BOX, np.pi / 4, 0, 5 - 2**0.5),
        (layout.CYLINDER, 0, 0.6, 4.2),
        (layout.ELLIPSOID, 1, 0.8, 4.4),
        (layout.ELLIPSOID, 0, 1.01, raycast.FAR),
    ],
)
def test_distances_worked_by_hand(shape, turn, sideways, expected):
    builder = layout.Layout(0)
    builder.add((5, 0, -1), (2, 2, 2), builder.paint(), shape, (turn, 0, 0))
    primitive = torch.from_numpy(builder.scene((-1, -1, 1, 1)).primitives[0])
    distance = raycast.distance_to(primitive, torch.tensor([0.0, sideways, 0]), torch.tensor([1.0, 0, 0]))
    assert distance == pytest.approx(expected, abs=1e-4)


def test_ground_is_where_it_should_be_even_behind_the_image_plane():
    builder = layout.Layout(0)
    builder.add((0, 0, -1), (900, 900, 1), builder.material("tiles"))
    lens = KannalaBrandt(50, 45, 13, 13, 24, 22)
    image, distance = Renderer(builder.scene((-1, -1, 1, 1)))(lens, EYE, samples=1)
    rays = lens.rays()
    ground = rays[..., 1] > 0.02
    assert image.shape == (45, 50, 3)
    assert (rays[ground, 2] < 0).any()
    np.testing.assert_allclose(distance[ground], 1.5 / rays[ground, 1], rtol=1e-4)
    assert np.isinf(distance[rays[..., 1] < 0]).all()


def test_a_roof_casts_a_shadow():
    def brightness(shadow):
        builder = layout.Layout(0)
        builder.add((0, 0, -1), (900, 900, 1), builder.paint((0.6, 0.6, 0.6)))
        builder.add((0, 0, 2), (40, 40, 0.2), builder.paint(shadow=shadow))
        return Renderer(builder.scene((-1, -1, 1, 1)))(Pinhole(14, 14, 9, 9, 6.5, 0), EYE)[0][7:].mean()

    assert brightness(1) < 0.8 * brightness(0)


@pytest.mark.parametrize("kind", KINDS)
def test_culling_by_tiles_loses_nothing(kind):
    primitives = torch.from_numpy(make_scene(kind, 1).primitives)
    primitives = primitives[primitives[:, layout.SHADOW] >= 0]
    rays = KannalaBrandt(112, 28, 40, 40, 55.5, 13.5).rays() @ EYE[:3, :3].T
    directions = raycast.to_tiles(torch.tensor(rays, dtype=torch.float32)[None, None])
    origins = torch.tensor([0, 0, 1.5]).expand_as(directions)
    hits = raycast.first_hits(primitives[None], origins, directions)
    everything = raycast.distance_to(primitives, origins[..., None, :], directions[..., None, :]).amin(-1)
    torch.testing.assert_close(raycast.distance_to(primitives[hits], origins, directions), everything)


@pytest.mark.parametrize("kind", KINDS)
def test_a_seed_fixes_the_scene(kind):
    first, again, other = (make_scene(kind, seed).primitives for seed in (3, 3, 4))
    assert np.isfinite(first).all()
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_a_ground_path_meets_nothing():
    scene = make_scene("street", 2)
    points = torch.tensor(scene.ground_path(40, 30)[:, :3, 3] + (0, 0, 1), dtype=torch.float32)
    steps = points.diff(dim=0)
    ahead = raycast.distance_to(torch.from_numpy(scene.primitives), points[:-1, None], steps[:, None]).amin(-1)
    np.testing.assert_allclose(steps.norm(dim=-1), 0.75, rtol=1e-4)
    assert (ahead > 1).all()


def test_an_impossible_path_is_refused():
    with pytest.raises(Fisheye3RError, match="no free path of 500 m"):
        make_scene("room", 0).ground_path(4, 500)


@pytest.mark.parametrize(("bend", "model"), [(1, Pinhole), (0, KannalaBrandt)])
def test_training_lenses_agree_with_the_product_lenses(bend, model):
    rays = lens_rays(torch.tensor([0.4, 0.5, 0.1, -0.2, bend, 0]), 30, 40)  # half the diagonal is 25 pixels
    np.testing.assert_allclose(rays, model(40, 30, 10, 12.5, 22, 9.5).rays(), atol=1e-5)


def test_random_fisheyes_reach_from_mild_to_past_180_degrees():
    rng = np.random.default_rng(0)
    lenses = torch.tensor([random_lens(rng, 1, fisheye=True) for _ in range(200)])
    fields = lens_rays(lenses, 41, 41)[:, 20, [0, -1], 2].acos().sum(-1).rad2deg()
    assert fields.min() < 100
    assert fields.max() > 200


@pytest.mark.parametrize("kind", KINDS)
def test_random_sequences_are_rigid_motions_above_the_ground(kind):
    rng, scene = np.random.default_rng(0), make_scene(kind, 0)
    for views in (1, 2, 3, 6, 9, 18):
        poses, lenses = random_sequence(rng, scene, views, 4 / 3, fisheye_share=0)
        np.testing.assert_allclose(np.linalg.det(poses[:, :3, :3]), np.ones(views))
        assert ((poses[:, 2, 3] > 0) & (poses[:, 2, 3] < scene.ceiling)).all()
        assert not lenses[:, -1].any()
