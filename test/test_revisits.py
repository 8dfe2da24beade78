"""Places seen again: segments that merge, loops that close, and maps that outgrow memory."""

import cv2
import numpy as np
import pytest
from mapper_support import DRIVE, WALK, compare, instants, make_mapper, restamped, run

from fisheye3r_ros.frames import Frame, Instant
from fisheye3r_ros.geometry.transforms import from_step, length
from fisheye3r_ros.mapping import piece


def elsewhere(count):
    size = WALK.lenses["gopro"].width, WALK.lenses["gopro"].height
    return [Instant((Frame("gopro", 0, cv2.resize(i.frames[0].image, size)),)) for i in instants(DRIVE, 0, count)]


def positions(placements):
    return np.array([placement.map_from_camera[:3, 3] for placement in placements])


@pytest.mark.slow
def test_a_jump_begins_a_segment_and_a_jump_back_rejoins_the_first():
    mapper, walk = make_mapper(WALK, calibrated=False), instants(WALK, 0, 12)
    sequence = restamped(walk + elsewhere(6) + walk[1:])
    for instant in sequence[:18]:
        mapper.add(instant)
    assert mapper.segment == 1
    garden, street = run(mapper, sequence[18:])
    assert (len(garden.placements), len(street.placements), mapper.segment) == (23, 6, 0)
    first, second = np.split(positions(garden.placements), [12])
    assert length(second - first[1:]).max() < 0.03 * length(first[-1])
    assert [("a new segment" in line, "joined" in line) for line in mapper.warnings] == [(True, False), (False, True)]


def test_poses_wait_until_a_loaded_map_is_recognised():
    earlier, mapper = make_mapper(WALK, calibrated=True), make_mapper(WALK, calibrated=False)
    (saved,) = run(earlier, instants(WALK, 0, 16)[::2])
    mapper.restore(dict(earlier.records()).__getitem__)
    assert (mapper.localised, len(mapper.cloud()) > 5000) == (False, True)
    sequence, placements = instants(WALK, 5, 17), []
    for instant in sequence:
        placements += mapper.track(instant)
        if window := mapper.next_window():
            mapper.extend(window)
    assert 0 < len(placements) < len(sequence)
    assert compare(WALK, saved.placements + placements)[1] < 0.03


@pytest.mark.slow
@pytest.mark.parametrize("closing", [True, False])
def test_drift_behind_the_keyframes_in_memory_is_undone_on_the_way_back(monkeypatch, closing):
    for name, value in {"ACTIVE": 6, "BATCH": 2, "ADJUSTABLE": 8, "UNSETTLED": 3}.items():
        monkeypatch.setattr(piece, name, value)
    there, mapper = instants(WALK), make_mapper(WALK, calibrated=True, close_loops=closing)
    wait = there[:1] * 6  # long enough for a keyframe at the very start
    sequence, bend = restamped(there + there[-2::-1] + wait), from_step(np.array([0, 0, 0, 0, 0, 0.006]))
    for index, instant in enumerate(sequence):
        mapper.add(instant)
        graph = mapper._atlas.growing.graph
        if index < 48 and sequence[0].stamp not in graph.estimate.poses:  # turn away from what has left memory
            graph.move({key: (bend @ pose, 1.0) for key, pose in graph.estimate.poses.items()})
    (segment,) = mapper.finish()
    assert len(graph.keyframes) <= 8 < len(graph.route.stops)
    assert [placement.stamp for placement in segment.placements] == [instant.stamp for instant in sequence]
    assert len(list(mapper.depth_images())) == len(sequence)
    first, last = (placement.map_from_camera for placement in segment.placements[:: len(sequence) - 1])
    assert (abs(first - last)[:3, :3].max() < 0.01) == closing
    assert (segment.loops > 0) == closing
