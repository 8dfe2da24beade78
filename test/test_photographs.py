"""Views of panoramas, and their labels."""

import cv2
import numpy as np
import pytest
import torch

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.geometry.metrics import degrees_between
from fisheye3r_ros.training import photographs
from fisheye3r_ros.training.cameras import lens_rays, random_lens


def compass(rows=256):
    """A panorama whose colours are its directions: x to the right, y down and z at its middle."""
    latitude, longitude = (np.mgrid[:rows, : 2 * rows] + 0.5) * np.pi / rows - [[[np.pi / 2]], [[np.pi]]]
    x, z = np.cos(latitude) * (np.sin(longitude), np.cos(longitude))
    return np.uint8(np.round(127.5 + 127.5 * np.stack([x, np.sin(latitude), z], -1)))


@pytest.mark.parametrize("seed", range(6))
def test_each_pixel_shows_the_direction_of_its_ray(seed):
    rng = np.random.default_rng(seed)
    lens, attitude = random_lens(rng, 4 / 3, fisheye=seed % 2), photographs.random_attitude(rng)
    seen = photographs.look(compass(), lens, attitude, (42, 56)) / 127.5 - 1
    rays = lens_rays(torch.tensor(lens), 42, 56).numpy() @ attitude.T
    assert degrees_between(seen / np.linalg.norm(seen, axis=-1, keepdims=True), rays).mean() < 0.3


@pytest.mark.parametrize("seed", range(6))
def test_the_labels_of_a_view_say_where_the_sky_is(seed, monkeypatch):
    monkeypatch.setattr(photographs.sensor, "develop", lambda light, _: light)  # glare would blur the answer
    panorama = np.zeros((256, 512, 3), np.uint8)
    panorama[:128] = 255
    view = photographs.view_of(panorama, np.random.default_rng(seed), (98, 126), fisheye=seed % 2)
    assert view.image.shape == (3, 98, 126)
    assert view.lens.is_fisheye == seed % 2
    assert np.linalg.det(view.level_from_camera) == pytest.approx(1)
    down = lens_rays(torch.tensor(view.lens, dtype=torch.float32), 98, 126).numpy() @ view.level_from_camera[1]
    assert ((view.image.mean(0).numpy() > 0.5) == (down < 0))[np.abs(down) > 0.06].all()


def test_both_types_of_camera_look_the_same_way_and_a_wide_one_is_wide():
    for seed in range(5):
        plain, bent = (
            photographs.view_of(compass(32), np.random.default_rng(seed), (28, 42), fisheye, wide=True)
            for fisheye in (False, True)
        )
        np.testing.assert_array_equal(plain.level_from_camera, bent.level_from_camera)
        assert 85 <= 2 * np.degrees(np.arctan(plain.lens.half_width / plain.lens.fx)) <= 125


def test_a_folder_adds_panoramas_and_replaces_those_of_the_same_name(tmp_path):
    cv2.imwrite(str(tmp_path / "courtyard.png"), np.zeros((8, 16, 3), np.uint8))
    cv2.imwrite(str(tmp_path / "garden.JPG"), np.zeros((700, 1400, 3), np.uint8))
    rows = [len(panorama) for panorama in photographs.read_panoramas(tmp_path)]
    assert len(rows) == len(photographs.read_panoramas()) + 1
    assert (min(rows), max(rows)) == (8, photographs.MAX_ROWS)


def test_a_folder_without_panoramas_is_refused(tmp_path):
    with pytest.raises(Fisheye3RError, match="holds no pictures"):
        photographs.read_panoramas(tmp_path / "missing")
    cv2.imwrite(str(tmp_path / "holiday.jpg"), np.zeros((30, 40, 3), np.uint8))
    with pytest.raises(Fisheye3RError, match="40 x 30"):
        photographs.read_panoramas(tmp_path)
