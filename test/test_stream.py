"""Overlapping windows: each frame is encoded once, and the results are those of a model that remembers nothing."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from stand_ins import adapted, assert_close, noise, random_tokens, stand_in

import fisheye3r_ros
from fisheye3r_ros.geometry.lens import KannalaBrandt, Pinhole
from fisheye3r_ros.models.loading import as_predictor
from fisheye3r_ros.models.memory import MAX_GLANCES
from fisheye3r_ros.models.model import Model
from fisheye3r_ros.models.tokens import Tokens, put_on

SIZE = (28, 42)
IMAGES = noise(*[SIZE] * 7)
FISHEYE = [True, False, True, True, False, True, True]
WIDE, FRONT = KannalaBrandt(42, 28, 15, 15, 20.5, 13.5), Pinhole(42, 28, 30, 30, 20.5, 13.5)


def small(model):
    model.network.input_size = lambda aspect: SIZE
    return model


def twins(name="pi3"):
    """A predictor that remembers, and a model that does not."""
    first, second = (small(fisheye3r_ros.load(name) if name == "compact" else adapted(name)[0]) for _ in range(2))
    return as_predictor(first), second


def count_views(predictor):
    """Of the views that pass the encoder's first and last layers from now on."""
    counts, blocks = Counter(), predictor.model.network.encoder.blocks
    for name, block in (("first", blocks[0]), ("last", blocks[-1])):
        block.register_forward_hook(lambda _, __, output, name=name: counts.update({name: len(output)}))
    return counts


@pytest.mark.parametrize("name", ["mapanything", "vggt", "pi3", "compact"])
def test_classifier_windows_and_signatures_encode_each_frame_once(name):
    predictor, forgetful = twins(name)
    counts = count_views(predictor)
    predictor.fisheye_probability(IMAGES[:2])
    for window in (slice(0, 3), slice(2, 5), slice(4, 7)):
        copies = [image.copy() for image in IMAGES[window]]
        ours, expected = (each(copies, fisheye=FISHEYE[window]) for each in (predictor, forgetful))
        assert_close(ours, expected, 0.05 if forgetful.precision == "bfloat16" else 1e-4)
    np.testing.assert_allclose(predictor.signature(IMAGES[6]), ours.signatures[-1], atol=1e-6)
    assert counts == {"first": 7, "last": 7}


def test_a_reused_buffer_a_repeated_image_and_a_changed_type_are_seen_for_what_they_are():
    predictor, forgetful = twins()
    buffer = IMAGES[0].copy()
    predictor([buffer, IMAGES[1]], fisheye=[True, True])
    buffer[-1, -1] = 255 - buffer[-1, -1]
    images, fisheye = [buffer, IMAGES[1], IMAGES[1]], [True, False, True]
    assert_close(predictor(images, fisheye=fisheye), forgetful(images, fisheye=fisheye), 1e-5)


def test_other_tokens_are_noticed_however_they_come():
    predictor, forgetful = twins()
    models = predictor.model, forgetful

    def compare():
        assert_close(*(each(IMAGES[:2], fisheye=[True, True]) for each in (predictor, forgetful)), 1e-5)

    compare()
    for model in models:
        model.use_tokens(random_tokens(model, seed=1), "other")
    compare()
    learning = Tokens.initial(forgetful.network, seed=2)
    for model in models:
        put_on(model.network, learning)
    compare()
    learning.tensors["encoder.12"].data.neg_()  # as an optimiser would
    compare()


def test_memory_is_bounded_by_the_window():
    model = small(Model(stand_in("mapanything_v1")))
    predictor, images = as_predictor(model), noise(*[SIZE] * (MAX_GLANCES + 4))
    for image in images:
        predictor.signature(image)
    assert len(model.memory) == MAX_GLANCES
    for start in range(3):
        predictor(images[start : start + 2], fisheye=[False] * 2)
    assert len(model.memory) == 2


def test_virtual_views_are_encoded_once_unless_the_lens_changes_much():
    predictor = as_predictor(small(Model(stand_in("mapanything_v1"))))
    counts = count_views(predictor)
    predictor(IMAGES[:2], lenses=[WIDE, FRONT])
    views = counts["last"]
    assert views > 2
    assert counts["first"] == views + 1  # the whole fisheye frame gives the signature

    predictor(IMAGES[:4], lenses=[replace(WIDE, fx=15.02), FRONT] * 2)
    assert counts == {"first": 2 * (views + 1), "last": 2 * views}
    predictor(IMAGES[2:4], lenses=[replace(WIDE, fx=15.5), FRONT])
    assert counts["last"] == 3 * views - 1


@pytest.mark.parametrize("name", ["mapanything", "vggt", "pi3", "virtual"])
def test_views_that_are_not_dense_keep_their_pose_and_change_no_other(name):
    predictor = twins(name)[0] if name != "virtual" else as_predictor(small(Model(stand_in("pi3"))))
    lenses, dense = [WIDE, FRONT, WIDE, FRONT], [False, True, True, False]
    whole, some = predictor(IMAGES[:4], lenses=lenses), predictor(IMAGES[:4], lenses=lenses, dense=dense)
    np.testing.assert_allclose(some.poses, whole.poses, atol=1e-5)
    assert_close(some[1:3], whole[1:3])
    assert [points.size > 0 for points in some.points] == dense
    assert len(predictor(IMAGES[:2], lenses=lenses[:2], dense=[False, False]).poses) == 2
