import shutil

import numpy as np
import pytest
import torch

from fisheye3r_ros.geometry.lens import KannalaBrandt
from fisheye3r_ros.geometry.transforms import BODY_FROM_OPTICAL
from fisheye3r_ros.training import raycast, sensor
from fisheye3r_ros.training.cameras import random_lens, random_sequence
from fisheye3r_ros.training.render import Renderer
from fisheye3r_ros.training.scenes import catalogue, fitting, layout, make_scene, tabletop


def box_surface(rng, centre, size, count):
    points = rng.uniform(-0.5, 0.5, (count, 3))
    points[np.arange(count), rng.integers(3, size=count)] = rng.choice([-0.5, 0.5], count)
    return points * size + centre


def test_fitting_finds_the_top_and_the_leg_of_a_table():
    rng, boxes = np.random.default_rng(0), [((0, 0, 0.35), (0.1, 0.1, 0.7)), ((0, 0, 0.73), (1, 0.6, 0.04))]
    points = np.concatenate([box_surface(rng, *box, 1500) for box in boxes])
    colours = np.repeat([[1, 0, 0], [0, 0, 1]], 1500, axis=0)
    parts = fitting.fit(points, colours, np.zeros(3000, int), 2).reshape(2, 5, 3)
    parts = parts[parts[:, 0, 2].argsort()]
    np.testing.assert_allclose(parts[:, :2], boxes, atol=0.01)
    np.testing.assert_array_equal(parts[:, 4], [[1, 0, 0], [0, 0, 1]])


def test_fitting_finds_a_ball():
    points = np.random.default_rng(0).normal(size=(3000, 3))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    [(_, size, _, shape, _)] = fitting.fit(points, 0 * points, np.zeros(3000, int), 1).reshape(-1, 5, 3)
    np.testing.assert_allclose(size, 2, atol=0.03)
    assert tuple(shape) == layout.ELLIPSOID


@pytest.mark.parametrize(("group", "low", "high"), [("person", 1.5, 1.95), ("seat", 0.3, 1.25), ("vehicle", 1.1, 3.6)])
def test_models_have_their_real_heights(group, low, high):
    for model in catalogue.models()[group]:
        builder = layout.Layout(0)
        catalogue.draw(builder, model)
        primitives = torch.from_numpy(builder.scene((-1, -1, 1, 1)).primitives[: len(model.parts)])
        above = primitives[:, layout.CENTRE] * torch.tensor([1, 1, 0]) + torch.tensor([0, 0, 9])
        assert low < 9 - raycast.distance_to(primitives, above, torch.tensor([0.0, 0, -1])).min() < high


def test_a_rod_joins_its_ends():
    builder = layout.Layout(0)
    tabletop.rod(builder, (1, 2, 3), (2, 0, 5), 0.2, builder.paint())
    rod, along = torch.from_numpy(builder.scene((-1, -1, 1, 1)).primitives[0]), torch.tensor([1.0, -2, 2]) / 3
    assert raycast.distance_to(rod, torch.tensor([1.0, 2, 3]) - along, along) == pytest.approx(0.95, abs=1e-4)


def test_cameras_indoors_stand_at_worktops_and_drive_on_the_floor():
    rng, at_worktop, on_floor = np.random.default_rng(0), [], []
    for seed in range(10):
        scene = make_scene("home", seed)
        for _ in range(12):
            position = random_sequence(rng, scene, 1, 1, 0)[0][0, :3, 3]
            offsets = position - scene.worktops[:, :3]
            close = np.hypot(*offsets.T[:2]) < scene.worktops[:, 4] / 3 + 0.7
            at_worktop.append((close & (offsets[:, 2] > 0.1) & (offsets[:, 2] < 0.85)).any())
            on_floor.append(position[2] < 0.3)
    assert 0.25 < np.mean(at_worktop) < 0.6
    assert 0.04 < np.mean(on_floor) < 0.25


def test_windows_often_hold_one_pinhole_among_fisheyes():
    rng, scene = np.random.default_rng(0), make_scene("avenue", 0)
    kinds = [random_sequence(rng, scene, 12, 1, 0.5)[1][:, -1] for _ in range(60)]
    assert sum((kind[3:] == kind[:-3]).all() and kind.sum() == 8 for kind in kinds) >= 5


def test_the_search_of_a_gpu_finds_what_that_of_a_cpu_does():
    primitives = torch.from_numpy(make_scene("room", 1).primitives)[None]
    rays = torch.tensor(KannalaBrandt(56, 28, 20, 20, 27.5, 13.5).rays(), dtype=torch.float32)
    directions = raycast.to_tiles(rays[None, None])
    origins = torch.tensor([0, 0, 1.5]).expand_as(directions)
    touched = torch.zeros(1, 8, layout.MAX_PRIMITIVES, dtype=torch.bool)
    touched[..., 1:30] = True
    searches = raycast._nearest_of_few, raycast._nearest_of_all
    assert torch.equal(*(search(primitives, origins, directions, touched) for search in searches))


def test_a_ceiling_that_casts_no_shadow_casts_none_even_as_the_largest_thing():
    def image(*slabs):
        builder = layout.Layout(0)
        for z, size, shadow in slabs:
            builder.add((0, 0, z), (size, size, 0.2), builder.paint(shadow=shadow))
        pose = np.eye(4)
        pose[:3, :3], pose[2, 3] = np.diag([1, -1, -1]), 1
        return Renderer(builder.scene((-1, -1, 1, 1)))(KannalaBrandt(14, 14, 20, 20, 6.5, 6.5), pose, 1)[0]

    np.testing.assert_array_equal(image((-0.2, 8, 1), (3, 90, 0)), image((-0.2, 8, 1)))


def test_the_sensor_keeps_edges_in_place_and_is_sometimes_grey():
    torch.manual_seed(0)
    lens = random_lens(np.random.default_rng(0), 1, False)._replace(circle=9, half_width=1, half_height=1)
    light = torch.tensor([0.9, 0.5, 0.2])[:, None, None] * torch.where(torch.arange(28) < 10, 0.1, 1).expand(28, 28)
    images = sensor.develop(light.expand(200, -1, -1, -1), torch.tensor([lens] * 200, dtype=torch.float32))
    assert images.mean((0, 1, 2)).diff().argmax() == 9
    assert 0.08 < (images.std(1).amax((1, 2)) < 1e-4).float().mean() < 0.3


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
def test_compiled_kernels_render_the_same_picture():
    scene, lens, pose = make_scene("home", 0), KannalaBrandt(56, 56, 20, 20, 27.5, 27.5), np.eye(4)
    pose[:3, :3], pose[2, 3] = BODY_FROM_OPTICAL[:3, :3], 1.5
    image, distance = Renderer(scene)(lens, pose)
    with raycast.compiled_on_cpu():
        compiled_image, compiled_distance = Renderer(scene)(lens, pose)
    assert np.abs(compiled_image.astype(int) - image).mean() < 0.2
    assert np.isclose(compiled_distance, distance, rtol=1e-3).mean() > 0.995
