"""What distillation reads: keyframes, clips and labels."""

import struct
import tracemalloc
from functools import partial
from pathlib import Path
from tempfile import gettempdir

import cv2
import numpy as np
import pytest
from distill_support import DRIVE, configured, short_drive, texture
from hypothesis import given, settings
from hypothesis import strategies as st
from recordings import SECOND, camera_info, compressed_image, header, link, new, raw_image, tf, write_bag

from fisheye3r_ros import config
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats import scene_bag
from fisheye3r_ros.formats.images import decode_depth, write_image
from fisheye3r_ros.formats.scene import read_scene
from fisheye3r_ros.formats.shots import Recording, Shot
from fisheye3r_ros.jobs.distill.keyframes import STRETCH, KeyframePicker
from fisheye3r_ros.jobs.distill.workplace import opened
from fisheye3r_ros.training.distillation.clips import Clip, Keyframe, Source, apart_from, cut_clips, hold_out

ROOT = Path(__file__).parents[1]
FIFTH = SECOND // 5


def picked(decoders, quota=10**6):
    """The numbers of the frames that are kept, stretch by stretch."""
    shots = [Shot("camera", index * FIFTH, decode) for index, decode in enumerate(decoders)]
    stretches = []
    for instant, begins in KeyframePicker(Recording({"camera": ""}, len(shots), lambda _: iter(shots)), 0.05, quota):
        stretches += [[]] * begins
        for frame in instant.frames if instant else ():
            stretches[-1].append(frame.stamp // FIFTH)
    return stretches


def test_still_and_blurred_stretches_are_skipped():
    def noisy(seed):
        return cv2.add(texture(20), np.random.default_rng(seed).integers(0, 12, (240, 320, 3), np.uint8))

    def smeared(shift):
        return cv2.GaussianBlur(texture(shift), (41, 1), 7)

    moving, still = [partial(texture, 10 * n) for n in range(3)], [partial(noisy, n) for n in range(12)]
    blurred = [partial(smeared, 40 + 10 * n) for n in range(12)]
    after = [partial(texture, 200 + 10 * n) for n in range(2)]
    assert picked([*moving, *still, partial(texture, 30), *blurred, *after]) == [[0, 1, 2, 15], [28, 29]]
    assert picked([partial(np.zeros, (48, 64, 3), np.uint8)] * 5) == []


def test_a_long_recording_is_sampled_all_along_in_the_memory_of_a_short_one():
    def peak(count):
        decoded = []
        decoders = [lambda n=n: decoded.append(n) or texture(10 * n) for n in range(count)]
        tracemalloc.start()
        stretches = picked(decoders, quota=40)
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return stretches, len(decoded), used

    (_, _, short), (stretches, decoded, long) = peak(40), peak(2000)
    assert decoded <= 40 + STRETCH + 1
    assert min(map(len, stretches)) >= STRETCH
    assert stretches[-1][-1] > 1400
    assert long < 1.3 * short


@settings(derandomize=True, deadline=None, max_examples=60)
@given(cameras=st.integers(1, 7), instants=st.integers(12, 60), views=st.integers(2, 8))
def test_clips_see_each_camera_twice_and_held_out_frames_are_never_learnt(cameras, instants, views):
    sources = [Source(str(number), 1, None, None) for number in range(cameras)]
    stretch = [[Keyframe(source, Path(f"{source.name}-{n}")) for source in sources] for n in range(instants)]
    clips = [Clip(frames) for frames in cut_clips(stretch, sources, views)]
    assert {frame.source for clip in clips for frame in clip.frames} == set(sources)
    for clip in clips:
        seen = [frame.source for frame in clip.frames]
        assert len(seen) == views
        assert min(map(seen.count, seen)) >= 2
    held_out = hold_out([clips])
    learnt = {frame for clip in apart_from(held_out, clips) for frame in clip.frames}
    assert 1 <= len(held_out) <= 8
    assert learnt.isdisjoint(frame for clip in held_out for frame in clip.frames)


def test_depth_images_decode_to_metres():
    metres = np.array([[0, 1.5], [2, 4]])
    expected = np.where(metres > 0, metres, np.nan)
    packed = compressed_image((1000 * metres).astype(np.uint16), "16UC1; compressedDepth png")
    inverse = compressed_image(np.nan_to_num(1200 / expected + 100).astype(np.uint16), "32FC1; compressedDepth")
    for message in (packed, inverse):
        message.data = np.concatenate([np.frombuffer(struct.pack("<iff", 0, 1200, 100), np.uint8), message.data])
    raw = raw_image((1000 * metres).astype(">u2"), "16UC1", padding=3), raw_image(expected.astype("<f4"), "32FC1")
    for message in (*raw, packed, inverse):
        np.testing.assert_allclose(decode_depth(message), expected, rtol=1e-5)
    with pytest.raises(Fisheye3RError, match="16UC1 or 32FC1"):
        decode_depth(raw_image(texture()))


def labels_of(path, camera, **values):
    """The poses and range images of all of a camera's frames, and its lens."""
    with opened(configured([path], Path(gettempdir(), "never-written"), scheme="sl", **values)) as inputs:
        ((recording, labels),) = inputs.values()
        stamps, lens = (
            [shot.stamp for shot in recording.shots(recording.span) if shot.camera == camera],
            recording.lenses[camera],
        )
        return list(labels.poses_at(camera, stamps)), list(labels.ranges_at(camera, stamps, lens)), lens


def test_a_tum_folder_gives_interpolated_poses_and_range(tmp_path):
    folder = tmp_path / "rgbd_dataset_freiburg1_xyz"
    for name in ("rgb", "depth"):
        (folder / name).mkdir(parents=True)
    for stamp in ("1305031102.100000", "1305031102.900000"):
        write_image(folder / "rgb" / f"{stamp}.png", texture())
    cv2.imwrite(str(folder / "depth" / "1305031102.110000.png"), np.full((48, 64), 10000, np.uint16))
    truth = folder / "groundtruth.txt"
    truth.write_bytes(b"\xef\xbb\xbf# ground truth\r\n1305031102.08 1 0 0 0 0 0 1\r\n1305031102.16 5 0 0 0 0 0 1\r\n")
    poses, ranges, lens = labels_of(folder, "rgb")
    np.testing.assert_allclose(poses[0][:3, 3], [2, 0, 0])
    np.testing.assert_allclose(ranges[0] * lens.rays(48, 64)[..., 2], 2, rtol=1e-6)
    assert (poses[1], ranges[1]) == (None, None)
    truth.write_text("1305031102.08 1 0 0\n")
    with pytest.raises(Fisheye3RError, match=r"Line 1 of .*groundtruth"):
        labels_of(folder, "rgb")


def labelled_bag(path, depth_frame="eye", pose_topics=("/mocap",)):
    def pose(stamp, x):
        where = new(
            "geometry_msgs/Pose", new("geometry_msgs/Point", x, 0, 0), new("geometry_msgs/Quaternion", 0, 0, 0, 1)
        )
        return new("geometry_msgs/PoseStamped", header(stamp, "world"), where)

    depth = raw_image(np.full((48, 64), 3000, np.uint16), "16UC1", stamp=SECOND + 5_000_000, frame=depth_frame)
    records = [
        ("/tf_static", 1, tf(link("base_link", "eye", (0, 0, 1)))),
        ("/eye/camera_info", 2, camera_info()),
        ("/eye/image_raw", 3, raw_image(texture(), frame="eye")),
        ("/eye/depth", 4, depth),
        *((topic, 5 + n, pose(SECOND + (2 * n - 1) * 10**7, 2 * n)) for topic in pose_topics for n in (0, 1)),
    ]
    return write_bag(path, records)


def test_a_bag_gives_the_cameras_poses_and_registered_depth(tmp_path):
    bag = labelled_bag(tmp_path / "bag")
    (pose,), (ranges,), lens = labels_of(bag, "eye")
    np.testing.assert_allclose(pose[:3, 3], [1, 0, 1])
    np.testing.assert_allclose(ranges * lens.rays(48, 64)[..., 2], 3, rtol=1e-6)
    np.testing.assert_allclose(labels_of(bag, "eye", depth_is_range=True)[1], 3)


def test_a_time_offset_moves_a_frame_among_the_poses_and_its_depth_with_it(tmp_path):
    bag = labelled_bag(tmp_path / "bag")
    assert labels_of(bag, "eye", time_offsets="eye=0.005")[0][0][0, 3] == pytest.approx(1.5)
    assert labels_of(bag, "eye", time_offsets="eye=0.5")[1][0] is not None


@pytest.mark.parametrize("kind", ["scene", "bag"])
def test_start_and_duration_choose_a_stretch(kind, tmp_path):
    source = short_drive(tmp_path / "scene", 8, ["front"])
    if kind == "bag":
        scene_bag.write_bag(read_scene(source), source := tmp_path / "bag", calibrated=True)
    with opened(configured([source], tmp_path / "tokens", start=0.4, duration=0.6)) as inputs:
        ((recording, _),) = inputs.values()
        stamps = [instant.stamp for instant, _ in KeyframePicker(recording, 0.05, 100)]
    assert stamps == [1000 * SECOND + index * FIFTH for index in (2, 3, 4)]


def test_a_bags_labels_are_not_guessed(tmp_path):
    bag = labelled_bag(tmp_path / "bag", depth_frame="infrared", pose_topics=("/mocap", "/wheels"))
    with pytest.raises(Fisheye3RError, match=r"/eye/depth \(in 'infrared'\).*depth_topics"):
        labels_of(bag, "eye")
    with pytest.raises(Fisheye3RError, match=r"pose_topic.*/mocap, /wheels"):
        labels_of(bag, "eye", depth_topics="eye=/eye/depth")
    assert labels_of(bag, "eye", depth_topics="eye=/eye/depth", pose_topic="mocap")[0][0][0, 3] == pytest.approx(1)


def test_a_scene_gives_its_truth():
    poses, ranges, _ = labels_of(DRIVE, "left")
    assert np.shape(poses) == (24, 4, 4)
    assert [index for index, depth in enumerate(ranges) if depth is not None] == [10]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"scheme": "rl"}, r"ssl, sl, sl\+"),
        ({"inputs": []}, "nothing to learn from"),
        ({"inputs": [str(DRIVE / "images")], "scheme": "sl"}, "has no labels"),
        ({"panorama_cameras": "rear"}, "'rear', which is none of the cameras front, left, right"),
        ({"image_topics": "rear"}, "no camera 'rear'"),
        ({"out": "taken"}, "--overwrite"),
        ({"out": "."}, "is a folder"),
        ({"out": "taken/tokens"}, "Cannot write"),
    ],
)
def test_mistakes_are_refused_before_any_work(values, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("taken").write_text("mine")
    chosen = configured([short_drive(tmp_path / "in", 2)], "tokens").updated(values)
    with pytest.raises(Fisheye3RError, match=message), opened(chosen):
        pass
    assert Path("taken").read_text() == "mine"


def test_both_shipped_configs_load_and_every_setting_is_documented():
    for name in ("distill.yaml", "left_right_front.yaml"):
        assert config.load_over(config.Distillation(), ROOT / "config" / name, steps="7").distill.steps == 7
    manual = (ROOT / "docs" / "distillation.md").read_text()
    assert [name for name in vars(config.DistillConfig()) if f"`{name}`" not in manual] == []
