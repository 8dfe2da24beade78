"""Fitting the camera-type classifier."""

from itertools import islice

import numpy as np
import pytest
import torch

from fisheye3r_ros.training import classifier, pairs


def test_the_classifier_undoes_its_standardisation():
    generator = torch.Generator().manual_seed(0)
    features = torch.randn(400, 3, generator=generator) * torch.tensor([0.01, 50, 1]) + 7
    labels = features[:, 0] > 7
    weight, bias = classifier.fit(features, labels.float())
    assert ((features @ weight + bias > 0) == labels).float().mean() > 0.97


def test_samples_count_the_same_whatever_their_size_and_mix():
    def sample(value, perspectives, fisheyes):
        fisheye = torch.arange(perspectives + fisheyes) >= perspectives
        return classifier.Sample(torch.full((len(fisheye), 1), value), fisheye)

    # The feature tells the samples apart but says nothing of the type, so only the odds are left.
    weight, bias = classifier.fit_evenly([sample(-1.0, 90, 10), sample(1.0, 2, 6)])
    assert weight.item() == pytest.approx(0, abs=0.01)
    assert bias.item() == pytest.approx(-np.log(classifier.PERSPECTIVE_ODDS), abs=0.01)


def test_a_pair_differs_only_in_its_lens():
    state = torch.get_rng_state()
    flat = list(islice(pairs.of_photographs([np.full((60, 80, 3), 90, np.uint8)]), 4))
    assert [fisheye for _, fisheye in flat] == [False, True, False, True]
    assert torch.equal(flat[0][0], flat[1][0])
    assert not torch.equal(flat[0][0], flat[2][0])
    assert torch.equal(torch.get_rng_state(), state)
