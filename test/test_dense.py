"""Depth, the fused cloud and the grid, in a room whose every surface is known."""

import cv2
import numpy as np
import pytest
from rooms import LENS, ROOM, SECOND, Tour, look, off_the_walls, pose_at
from scipy.spatial import KDTree

from fisheye3r_ros.config import MappingConfig
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.geometry import voxels
from fisheye3r_ros.geometry.cloud import Cloud
from fisheye3r_ros.geometry.transforms import BODY_FROM_OPTICAL, length, transform
from fisheye3r_ros.mapping import nearby, occupancy
from fisheye3r_ros.mapping.occupancy import FREE, OCCUPIED, UNKNOWN
from fisheye3r_ros.mapping.results import Placement
from fisheye3r_ros.mapping.scan import from_record
from fisheye3r_ros.mapping.surface import Surface
from fisheye3r_ros.mapping.survey import UNKNOWN_CAMERA

PERSON = [[3, 0.6, 0], [3.4, 1.1, 1.7]]
CRATE = [[3, -1.4, 0], [3.6, -0.8, 0.6]]
BUMPS = np.exp(0.25 * np.sin(np.arange(160) / 17) * np.cos(np.arange(120) / 13)[:, None])  # a network's errors


def count_in(box, cloud):
    """The points on a box, without the floor that it stands on."""
    least, most = np.add(box[0], (-0.1, -0.1, 0.15)), np.add(box[1], 0.1)
    return ((cloud.points > least) & (cloud.points < most)).all(1).sum()


def cell_at(grid, x, y):
    return grid.cells[int((y - grid.origin[1]) // grid.resolution), int((x - grid.origin[0]) // grid.resolution)]


def occupied_near(grid, x, y):
    return any(cell_at(grid, x + dx, y + dy) == OCCUPIED for dx in (-0.05, 0, 0.05) for dy in (-0.05, 0, 0.05))


def test_other_views_correct_a_wrong_prediction():
    tour = Tour()
    shot = tour.drive(5, error=BUMPS)[2]
    (image,) = tour.fusion.keyframe_depth([shot], 0)
    true = look(tour.estimate.map_from_camera("front", shot.instant))[1]
    assert np.abs(BUMPS - 1).mean() > 0.09
    assert np.nanmean(np.abs(image.range / true - 1)) < 0.035
    assert np.isfinite(image.range).mean() > 0.7


def test_the_cameras_of_a_rig_that_stands_still_correct_each_other():
    mounts = {name: pose_at(0, y, 0.8) @ BODY_FROM_OPTICAL for name, y in (("left", 0.1), ("right", -0.1))}
    tour = Tour(mounts)
    left, _ = tour.fusion.keyframe_depth([tour.add(np.eye(4), error=BUMPS)], 0)
    assert np.nanmedian(np.abs(left.range / look(mounts["left"])[1] - 1)) < 0.03
    assert np.isfinite(left.range).mean() > 0.7


def test_tracks_on_one_side_correct_a_flattened_prediction_on_the_other():
    true = 1 / look(pose_at(0, 0, 0.8) @ BODY_FROM_OPTICAL)[1]
    flat, valid = np.sqrt(true), np.ones(true.shape, bool)
    pixels = np.random.default_rng(0).integers((60, 120), size=(200, 2))
    surface = Surface((160, 120), valid, flat, flat, valid, valid)
    pulled = surface.pulled(pixels.astype(float), true[pixels[:, 1], pixels[:, 0]], np.full(200, 0.02))
    before, after = (np.log(found / true)[:, 110:] for found in (flat, pulled.inverse_range))
    assert np.abs(after).mean() < 0.4 * before.std()


def test_a_frame_between_keyframes_gets_its_own_depth_from_the_shelf_too():
    tour = Tour()
    shots = tour.drive(5)
    between = Placement("front", 2 * SECOND + SECOND // 2, pose_at(0.45, 0.05, yaw=0.1) @ tour.mounts["front"])
    own = Placement("front", shots[3].instant, tour.estimate.map_from_camera("front", shots[3].instant))
    tour.retire(shots[:4])
    images = list(tour.fusion.depth_images([between, own], 3))
    assert [(image.segment, image.image is not None) for image in images] == [(3, False), (3, True)]
    for image, placement in zip(images, (between, own), strict=True):
        assert np.nanmean(np.abs(image.range / look(placement.map_from_camera)[1] - 1)) < 0.02
        assert np.isfinite(image.range).mean() > 0.75


@pytest.mark.parametrize("present", [range(4), range(4, 8)])
def test_a_passer_by_leaves_no_trail_and_a_crate_stays(present):
    tour = Tour()
    shots = [tour.add(pose_at(0.25 * step), [CRATE, PERSON] if step in present else [CRATE]) for step in range(8)]
    seen = count_in(PERSON, tour.fusion.cloud_of(shots))
    assert seen > 200
    for cloud in tour.fusion.whole_cloud(), tour.fusion.cloud():
        assert count_in(PERSON, cloud) < 0.05 * seen
        assert count_in(CRATE, cloud) > 100


def test_a_later_lap_clears_the_live_map_and_the_grid_of_what_has_gone():
    tour = Tour()
    tour.retire(tour.drive(6, boxes=[PERSON]))
    seen = count_in(PERSON, tour.fusion.cloud())
    assert seen > 200
    assert occupied_near(tour.fusion.grid(whole=False), 3, 0.85)
    for step in range(6):
        tour.add(pose_at(0.3 * step, -0.4))
        cloud, grid = tour.fusion.cloud(), tour.fusion.grid(whole=False)
    assert count_in(PERSON, cloud) < 0.05 * seen
    assert count_in(PERSON, tour.fusion.whole_cloud()) < 0.05 * seen
    assert cell_at(grid, 3, 0.85) == FREE


def test_shelved_points_follow_their_keyframes_through_a_similarity():
    tour = Tour()
    tour.retire(tour.drive(5))
    before = tour.fusion.cloud()
    assert np.quantile(off_the_walls(before.points), 0.9) < 0.05
    move = pose_at(40, -7, 1, yaw=2) @ np.diag([3, 3, 3, 1])
    tour.shelved = {keyframe: move @ pose for keyframe, pose in tour.shelved.items()}
    tour.fusion.moved(False)
    for cloud in tour.fusion.cloud(), tour.fusion.whole_cloud():
        back = transform(np.linalg.inv(move), cloud.points)
        assert np.quantile(KDTree(before.points).query(back)[0], 0.95) < 0.03  # a voxel
        assert len(cloud) == pytest.approx(len(before), rel=0.3)  # the live voxels' size goes in steps


def test_a_thinned_live_map_is_an_even_sample_of_the_whole():
    tour = Tour()
    tour.drive(4)
    whole, thinned = tour.fusion.cloud(), tour.fusion.cloud(3000)
    assert 2500 < len(thinned) <= 3000 < len(whole) / 4
    np.testing.assert_allclose(thinned.points.mean(0), whole.points.mean(0), atol=0.3)
    assert np.quantile(KDTree(thinned.points).query(whole.points)[0], 0.95) < 0.3


def test_the_live_map_is_what_lies_near_and_the_saved_one_is_everything(monkeypatch):
    monkeypatch.setattr(nearby, "LOADED", 3)
    tour = Tour(config=MappingConfig(max_voxels=60_000))
    tour.retire(tour.drive(3))
    one = len(tour.fusion.whole_cloud())
    for room in range(1, 6):  # like rooms, 100 m apart
        for keyframe in SECOND, 2 * SECOND, 3 * SECOND:
            tour.shelf.write((keyframe + room * 10 * SECOND, "depth"), tour.shelf.read((keyframe, "depth")))
            tour.shelved[keyframe + room * 10 * SECOND] = pose_at(100 * room) @ tour.shelved[keyframe]
    tour.shelved[5 * SECOND] = np.eye(4)  # a keyframe without depth
    assert tour.fusion.cloud().points[:, 0].min() > 490  # one request takes in only so much
    live = [tour.fusion.cloud() for _ in range(3)][-1]
    assert one < len(live) <= 60_000
    assert live.points[:, 0].min() > 290
    assert len(tour.fusion.whole_cloud()) == pytest.approx(6 * one, rel=0.1)


def test_a_record_holds_the_scan_and_opens_under_another_rig():
    tour = Tour()
    shot = tour.drive(3)[1]
    record, (image,) = tour.fusion.record(shot), tour.fusion.keyframe_depth([shot], 0)
    (scan,) = from_record(record)
    assert (scan.camera, scan.stamp, scan.lens, scan.checked) == ("front", shot.instant, LENS, True)
    np.testing.assert_allclose(scan.ranges, image.range, rtol=1.1e-3)
    assert np.abs(scan.colours.astype(int) - image.image).mean() < 4
    other = Tour({"rear": np.eye(4)})
    other.shelf[-1, "depth"], other.shelved[-1] = record, tour.estimate.poses[shot.instant]
    cloud = other.fusion.cloud()
    assert np.median(off_the_walls(cloud.points)) < 0.02
    assert set(cloud.cameras) == {UNKNOWN_CAMERA}
    with pytest.raises(Fisheye3RError, match="damaged"):
        from_record(record | {"ranges0": record["ranges0"][:99]})


def test_the_stored_form_of_depth_stays_as_saved_maps_have_it():
    entries = b"""[{"camera": "a", "stamp": 7, "checked": true,
        "rig_from_camera": [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]],
        "lens": {"model": "plumb_bob", "width": 3, "height": 1,
                 "fx": 1, "fy": 1, "cx": 1, "cy": 0, "distortion": []}}]"""
    ranges = cv2.imencode(".png", np.array([[0, 32768, 33280]], np.uint16))[1]
    colours = cv2.imencode(".jpg", np.full((1, 3, 3), (0, 0, 255), np.uint8))[1]
    (scan,) = from_record({"scans": np.frombuffer(entries, np.uint8), "ranges0": ranges, "colours0": colours})
    np.testing.assert_allclose(scan.points, [[0, 0, 1], [np.e / 2**0.5, 0, np.e / 2**0.5]], atol=1e-5)
    np.testing.assert_allclose(scan.colours[0, 0], (255, 0, 0), atol=3)


def test_asking_for_records_on_the_way_changes_nothing():
    plain, asked = Tour(), Tour()
    for step in range(4):
        plain.add(pose_at(0.3 * step), error=BUMPS)
        asked.fusion.record(asked.add(pose_at(0.3 * step), error=BUMPS))
    np.testing.assert_array_equal(asked.fusion.whole_cloud().points, plain.fusion.whole_cloud().points)


def test_a_map_without_depth_is_empty():
    fusion = Tour().fusion
    assert len(fusion.cloud()) == len(fusion.whole_cloud()) == len(fusion.cloud_of([])) == 0
    assert fusion.grid(whole=True) is None


@pytest.mark.parametrize(
    "map_from_room", [np.eye(4), pose_at(-5, 3, -1.7), pose_at(0, 0, 12, pitch=-0.1)], ids=["level", "low", "ramp"]
)
def test_the_grid_has_walls_and_obstacles_above_the_ground_wherever_that_is(map_from_room):
    tour, beam, mat = Tour(map_from_room=map_from_room), [[4, -2, 1.9], [4.4, 2, 2.2]], [[2, 0.5, 0], [3, 1.5, 0.05]]
    tour.drive(boxes=[CRATE, beam, mat])
    for grid in tour.fusion.grid(whole=True), tour.fusion.grid(whole=False):
        path, walls, others = (
            transform(map_from_room, np.array(points))[:, :2]
            for points in (
                [(x, 0, 0) for x in np.arange(0, 6, 0.05)],
                [(x, y, 0.5) for x in np.arange(1.5, 3, 0.1) for y in ROOM[:, 1] * 0.99],
                [(3, -1.1, 0.3), (2.5, 1, 0), (4.2, 1, 0), (3.35, -1.15, 0.6)],
            )
        )
        assert all(cell_at(grid, *place) == FREE for place in path)
        assert all(occupied_near(grid, *place) for place in walls)
        assert occupied_near(grid, *others[0])
        assert cell_at(grid, *others[1]) == cell_at(grid, *others[2]) == FREE
        assert grid.cells[len(grid.cells) // 8, 0] == UNKNOWN  # behind the camera
        assert grid.origin[2] == pytest.approx(transform(map_from_room, np.array([1.05, 0, 0]))[2], abs=0.03)


def test_an_obstacle_that_is_put_on_the_driven_path_joins_the_map():
    tour, box = Tour(), [[2.5, -0.3, 0], [3, 0.3, 1]]
    tour.retire(tour.drive(12))
    tour.clock += 60 * SECOND
    tour.drive(6, boxes=[box])
    assert count_in(box, tour.fusion.whole_cloud()) > 200
    assert occupied_near(tour.fusion.grid(whole=False), 2.5, 0.08)


def test_only_a_metric_map_has_a_grid_and_a_vast_one_gets_larger_cells(monkeypatch):
    tour = Tour(metric=False)
    tour.drive(3)
    assert tour.fusion.grid(whole=True) is None
    tour.metric = True
    monkeypatch.setattr(occupancy, "MAX_CELLS", 200_000)
    grid = tour.fusion.grid(whole=True)
    assert (grid.resolution, cell_at(grid, 2, 0)) == (0.1, FREE)


def test_voxels_average_their_points():
    points = np.array([[0.1, 0.1, 0.1], [0.2, 0.2, 0.2], [-0.5, 0, 0], [0.9, 0.9, 0.9]], np.float32)
    colours = np.array([[30] * 3, [30] * 3, [10] * 3, [120] * 3], np.uint8)
    cloud = voxels.fused(Cloud(points, colours, np.array([1, 1, 2, 1], np.uint8)), 1.0)
    np.testing.assert_allclose(cloud.points, [[0.4, 0.4, 0.4], [-0.5, 0, 0]], atol=1e-6)
    assert (cloud.colours[:, 0].tolist(), cloud.cameras.tolist()) == ([60, 10], [1, 2])


@pytest.mark.parametrize("seed", range(3))
def test_fusing_tile_by_tile_gives_what_fusing_at_once_does(seed, monkeypatch):
    monkeypatch.setattr(voxels, "BATCH", 700)
    monkeypatch.setattr(voxels, "TILE", 8)
    rng = np.random.default_rng(seed)
    points = rng.normal(0, 2, (9000, 3)).astype(np.float32)
    cloud = Cloud(points, rng.integers(256, size=(9000, 3), dtype=np.uint8), np.zeros(9000, np.uint8))
    at_once = voxels.fused(cloud, 0.5)
    tiled = voxels.fused_on_disk((cloud[start : start + 300] for start in range(0, 9300, 300)), 0.5)
    index = KDTree(at_once.points).query(tiled.points)[1]
    assert sorted(index) == list(range(len(at_once)))
    assert length(tiled.points - at_once.points[index]).max() < 1e-5
    np.testing.assert_allclose(tiled.colours, at_once.colours[index].astype(int), atol=2)
