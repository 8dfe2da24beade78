"""Finding the vehicle's own body, and masks that the user gives."""

import numpy as np
import pytest
from rooms import LENS, PAINT, Tour, pose_at

from fisheye3r_ros.frames import Frame

BUMPER = np.s_[98:, 40:120]


def pasted(place, blank=np.s_[:0]):
    """Paints a textured thing into each picture at one place."""

    def edit(picture):
        picture[place] = PAINT[:120, :160, None].clip(30, 255)[place]
        picture[blank] = 40
        return picture

    return edit


def masked_share(tour):
    return tour.rig.cameras["front"].hidden((120, 160)).mean()


@pytest.mark.parametrize("shelved", [0, 2])
def test_the_body_is_found_and_gives_no_depth_even_in_the_first_keyframes(shelved):
    tour, edit = Tour(), pasted(BUMPER, blank=np.s_[106:, 50:110])
    early = tour.drive(2, edit=edit)
    on_the_bumper = [np.isfinite(image.range[BUMPER]).mean() for image in tour.fusion.keyframe_depth(early, 0)]
    assert max(on_the_bumper) > 0.1
    placements = [p for shot in early for p in tour.estimate.placements(shot, tour.estimate.poses[shot.instant])]
    tour.retire(early[:shelved])
    for step in range(2, 8):
        last = tour.add(pose_at(0.3 * step), edit=edit)
    camera = tour.rig.cameras["front"]
    assert not camera.picture(Frame("front", 0, last.surfaces["front"].colours)).footprint[BUMPER].any()
    assert masked_share(tour) < 0.18  # the bumper covers 0.09
    assert [np.isfinite(image.range[BUMPER]).sum() for image in tour.fusion.depth_images(placements, 0)] == [0, 0]


def test_a_robot_that_stands_still_takes_nothing_for_its_body():
    tour, edit = Tour(), pasted(BUMPER)
    tour.add(pose_at(0), edit=edit)
    for _ in range(8):  # what stayed put in one step may be chance, however often it is seen
        tour.add(pose_at(0.3), edit=edit)
    assert masked_share(tour) == 0


def test_sky_a_blank_road_its_lines_and_a_vehicle_ahead_are_not_the_body():
    rays = LENS.rays()
    sideways = np.abs(rays[..., 0] / rays[..., 1])  # in camera heights
    road = (rays[..., 1] > 0) & (sideways < 2)

    def edit(picture):
        picture[(rays[..., 1] < 0) & (sideways < 1)] = 220
        picture[road], picture[road & (np.abs(sideways - 1.2) < 0.1)] = 70, 240
        return pasted(np.s_[60:90, 62:98])(picture)

    tour = Tour()
    for step in range(8):
        tour.add(pose_at(0.3 * step), edit=edit)
    assert masked_share(tour) == 0


def test_a_body_that_is_taken_away_is_unmasked():
    tour = Tour()
    tour.drive(6, edit=pasted(BUMPER))
    assert masked_share(tour) > 0.09
    for step in range(6, 16):
        tour.add(pose_at(0.3 * step))
    assert masked_share(tour) == 0


@pytest.mark.parametrize("size", [(6, 8), (1200, 1600)])
def test_a_given_mask_of_any_size_hides_its_part_from_tracking_and_from_the_map(size):
    tour, mask = Tour(), np.ones(size, bool)
    mask[:, : size[1] // 2] = False
    tour.rig.cameras["front"].given_mask = mask
    valid = tour.drive(4)[0].surfaces["front"].valid  # which is the picture's footprint
    assert not valid[:, :80].any()
    assert valid[:, 81:].all()
    y = tour.fusion.whole_cloud().points[:, 1]
    assert y.max() < 0.15
    assert y.min() < -1.9
