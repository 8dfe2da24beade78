"""GenCeption's dense results through 8-bit RGB and back, and its clips. None of it needs torch."""

import numpy as np
import pytest
from genception_stand_in import FIXTURE
from hypothesis import given, settings
from hypothesis import strategies as st

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.genception import codecs, raymap
from fisheye3r_ros.genception.card import Card
from fisheye3r_ros.genception.clips import Clip
from fisheye3r_ros.geometry.lens import Equirectangular, KannalaBrandt, Pinhole
from fisheye3r_ros.geometry.metrics import degrees_between
from fisheye3r_ros.geometry.transforms import from_step, invert, length, normalised, to_step

LENSES = {
    "pinhole": Pinhole(104, 60, 80, 80, 51.5, 29.5),
    "off-centre and distorted": Pinhole(104, 60, 70, 75, 44, 33, (-0.2, 0.03)),
    "fisheye of 220 degrees": KannalaBrandt(104, 60, 28, 28, 55, 27, (-0.01,)),
    "panorama": Equirectangular.whole_sphere(104, 60),
}


def through_bytes(rgb):
    return codecs.as_bytes(rgb) / np.float32(255)


def test_depth_walks_the_authors_colours():
    corners = codecs.as_bytes(codecs.encode_depth(np.expm1(np.arange(8) / 7 / 0.4)))
    assert [bytes(colour).hex() for colour in corners] == [
        *("000000", "ff0000", "ffff00", "00ff00", "00ffff", "0000ff", "ff00ff", "ffffff")
    ]
    assert codecs.encode_depth(np.array([np.inf])).tolist() == [[pytest.approx(1)] * 3]


def test_colours_off_the_walk_are_read_as_the_authors_read_them():
    theirs = np.load(FIXTURE)
    agreeing = np.isclose(codecs.decode_depth(theirs["video"]), theirs["depth"], rtol=1e-4, atol=1e-5)
    assert agreeing.mean() > 0.995  # the others lie exactly between two edges


def test_every_depth_in_reach_comes_back_within_a_per_cent():
    depth = np.geomspace(0.08, codecs.FARTHEST, 20_000)
    assert abs(codecs.decode_depth(through_bytes(codecs.encode_depth(depth))) / depth - 1).max() < 0.01


@pytest.mark.parametrize("lens", LENSES.values(), ids=LENSES)
def test_the_range_of_a_room_comes_back_through_any_lens(lens):
    ranges = 1 / abs(lens.rays() / (3, 1.2, 8)).max(-1)
    ranges /= np.median(ranges)
    assert abs(codecs.decode_depth(through_bytes(codecs.encode_depth(ranges))) / ranges - 1).max() < 0.01


@pytest.mark.parametrize("lens", LENSES.values(), ids=LENSES)
@settings(max_examples=6, derandomize=True, deadline=None)
@given(seed=st.integers(0, 2**31), swapped=st.booleans(), calibrated=st.booleans())
def test_poses_come_back_through_any_lens(lens, seed, swapped, calibrated):
    rng = np.random.default_rng(seed)
    lens = lens.resized(416, 240) if swapped else lens  # which reads directions from a twentieth of the pixels
    poses = from_step(rng.uniform(-1, 1, (5, 6)) * (0.45, 0.45, 0.45, 2, 2, 2))
    video = through_bytes(raymap.encode_raymap(poses, lens.rays(), swapped))
    found = raymap.decode_poses(video, lens.rays() if calibrated else None, swapped)
    gaps = to_step(invert(invert(poses[0]) @ poses) @ found)
    assert np.degrees(length(gaps[:, 3:])).max() < 0.1
    assert length(gaps[:, :3]).max() < 0.025
    assert np.nanmax(degrees_between(raymap.decode_rays(video, swapped), lens.rays())) < 0.4


def test_the_raymap_has_the_authors_layout_and_is_read_inside_its_guard():
    lens, poses = Pinhole(832, 480, 600, 600, 415.5, 239.5), from_step(np.array([[0.0] * 6, [1, -0.5, 0, 0, 0.3, 0]]))
    video = raymap.encode_raymap(poses, lens.rays())
    rows, columns = np.nonzero((video[1] == video[1, 240, 416]).all(-1))
    assert (rows.min(), rows.max() + 1, columns.min(), columns.max() + 1) == (160, 320, 288, 544)
    assert 2 * video[1, 240, 416] - 1 == pytest.approx([np.log(2), -np.log(1.5), 0], abs=1e-6)
    assert 2 * video[1, 0, 0] - 1 == pytest.approx(poses[1, :3, :3] @ lens.rays()[0, 0], abs=1e-6)
    spoilt = video.copy()
    spoilt[:, 128:352, 256:576] = 1
    spoilt[:, 192:288, 320:512] = video[:, 192:288, 320:512]
    assert raymap.decode_poses(spoilt) == pytest.approx(poses, abs=1e-5)


def test_normals_masks_and_surfaces_come_back():
    rng = np.random.default_rng(0)
    normals, mask = normalised(rng.normal(size=(500, 3))), rng.random(500) < 0.5
    decoded = codecs.decode_directions(through_bytes(codecs.encode_directions(normals)))
    assert degrees_between(decoded, normals).max() < 0.4
    assert (codecs.decode_mask(through_bytes(codecs.encode_mask(mask))) == mask).all()
    iuv = np.column_stack([rng.integers(1, 25, 500), rng.random((500, 2))]) * mask[:, None]
    assert codecs.decode_surface(through_bytes(codecs.encode_surface(iuv))) == pytest.approx(iuv, abs=0.002)


def test_heatmaps_come_back_within_a_tenth_of_a_pixel():
    pixels = np.random.default_rng(0).uniform(4, (44, 28), (6, 3, 2))
    pixels[2, 1] = np.nan
    found = codecs.decode_heatmaps(through_bytes(codecs.encode_heatmaps(pixels, 32, 48)))
    assert found == pytest.approx(pixels, abs=0.1, nan_ok=True)


def test_clips_have_four_k_plus_one_frames():
    card = Card({}, {})
    assert list(map(card.clip_length, (1, 5, 6, 9, 78, 81))) == [5, 5, 9, 9, 81, 81]
    assert Card({}, {}, fewest_frames=81).clip_length(3) == 81
    with pytest.raises(Fisheye3RError, match=r"82 frames.*at most 81"):
        card.clip_length(82)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"rgb": np.zeros((5, 8, 8, 3))}, "needs rgb"),
        ({"depth": np.ones((5, 8, 9))}, r"depth is \(5, 8, 9\), not \(5, 8, 8\)"),
        ({"Depth": np.ones((5, 8, 8))}, "it has 'Depth'"),
        ({"poses": np.zeros((5, 4, 4))}, "poses and no intrinsics"),
        ({"phrases": np.array([{}], object)}, "plain arrays"),
        ({"version": 2}, "later release"),
    ],
)
def test_what_is_wrong_with_a_clip_is_named(tmp_path, arrays, message):
    np.savez(tmp_path / "clip.npz", **{"rgb": np.zeros((5, 8, 8, 3), np.uint8)} | arrays)
    with pytest.raises(Fisheye3RError, match=message):
        Clip.read(tmp_path / "clip.npz")
