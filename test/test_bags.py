import shutil

import numpy as np
import pytest
from recordings import ROS2, SECOND, camera_info, compressed_image, flat, link, raw_image, tf, write_bag

from fisheye3r_ros.config import InputConfig
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.bag import Bag
from fisheye3r_ros.formats.recording import open_recording
from fisheye3r_ros.geometry.lens import KannalaBrandt
from fisheye3r_ros.jobs.instants import read_instants

STAMPS = [100 * SECOND + index * SECOND // 10 for index in range(4)]


def stereo(indices=range(4)):
    """Frames whose grey level is their number, recorded 30 ms after their stamps."""
    for index in indices:
        stamp = STAMPS[index]
        yield "/left/image_raw", stamp + 30_000_000, raw_image(flat(index), stamp=stamp, frame="l")
        yield "/right/image/compressed", stamp + 30_000_001, compressed_image(flat(index), stamp=stamp, frame="r")


def read(path, **settings):
    with open_recording(path, InputConfig(**settings)) as recording:
        instants = read_instants(recording, 0.01)
        return recording, [[(f.camera, f.stamp, f.image[0, 0, 0]) for f in instant.frames] for instant in instants]


EXPECTED = [[("left", stamp, index), ("right", stamp, index)] for index, stamp in enumerate(STAMPS)]


@pytest.mark.parametrize(
    ("storage", "compression"),
    [
        ("ros1", None),
        ("mcap", None),
        ("mcap", "storage"),
        ("sqlite3", None),
        ("sqlite3", "message"),
        ("sqlite3", "file"),
    ],
)
def test_every_kind_of_bag_gives_frames_lenses_and_mounts(tmp_path, storage, compression):
    late = STAMPS[-1] + SECOND
    records = [
        ("/left/camera_info", 1, camera_info(k=(0, 0, 0, 0))),
        ("/range/image_raw", 2, raw_image(np.ones((2, 2), np.uint16), "16UC1")),
        *stereo(),
        ("/left/camera_info", late, camera_info("equidistant", [0.1, 0, 0, 0])),
        ("/tf_static", late, tf(link("base_link", "l", (0, 0.5, 0)))),
        ("/tf_static", late + 1, tf(link("base_link", "r", (0, -0.5, 0)))),
    ]
    recording, instants = read(write_bag(tmp_path / "bag", records, storage, compression))
    assert instants == EXPECTED
    assert recording.lenses == {"left": KannalaBrandt(640, 480, 400, 410, 320, 240, (0.1,))}
    assert {camera: mount[1, 3] for camera, mount in recording.mounts.items()} == {"left": 0.5, "right": -0.5}
    assert (recording.count, recording.warnings) == (8, [])


@pytest.mark.parametrize(("storage", "suffix"), [("mcap", ".mcap"), ("sqlite3", ".db3")])
def test_bare_and_split_files_without_metadata_in_an_awkward_folder(tmp_path, storage, suffix):
    folder = tmp_path / "café #2 100%?"
    folder.mkdir()
    for name, indices in ("drive_9", [0, 1]), ("drive_10", [2, 3]):
        shutil.copy(write_bag(tmp_path / name, stereo(indices), storage) / f"{name}{suffix}", folder)
    assert read(folder)[1] == EXPECTED
    assert read(folder / f"drive_10{suffix}")[1] == EXPECTED[2:]

    (folder / f"drive_10{suffix}").write_bytes((folder / f"drive_10{suffix}").read_bytes()[:60])
    recording, instants = read(folder)
    assert instants == EXPECTED[:2]
    assert "drive_10" in recording.warnings[0]
    with pytest.raises(Fisheye3RError, match=r"Cannot read .*drive_10.*recover"):
        read(folder / f"drive_10{suffix}")


def test_ros1_messages_are_handed_on_as_cdr(tmp_path):
    with Bag(write_bag(tmp_path / "bag", stereo([1]), "ros1")) as bag:
        ((_, _, data),) = bag.serialised(["/left/image_raw"])
    image = ROS2.deserialize_cdr(data, "sensor_msgs/msg/Image")
    assert (image.header.frame_id, image.data.tolist()) == ("l", [1] * 144)


def test_a_damaged_frame_is_named_and_the_rest_are_kept(tmp_path):
    records = list(stereo())
    records[1][2].data = np.zeros(9, np.uint8)
    recording, instants = read(write_bag(tmp_path / "bag", records))
    assert instants == [EXPECTED[0][:1], *EXPECTED[1:]]
    assert recording.warnings[0].startswith("Left out a frame of right at 100.000 s")


@pytest.mark.parametrize(("clock", "message"), [(0, "no stamp"), (7, "clock of right is 93.0 s behind")])
def test_wrong_stamps_are_refused_until_arrival_time_is_asked_for(tmp_path, clock, message):
    records = list(stereo())
    for _, _, image in records[1::2]:
        image.header.stamp.sec, image.header.stamp.nanosec = clock, 0
    path = write_bag(tmp_path / "bag", records)
    with pytest.raises(Fisheye3RError, match=f"{message}.*use_arrival_time"):
        read(path)
    assert read(path, use_arrival_time=True)[1][0] == [("left", 100_030_000_000, 0), ("right", 100_030_000_001, 0)]


def test_a_clock_that_jumps_back_ends_the_recording_with_a_warning(tmp_path):
    records = [*stereo(), ("/left/image_raw", 200 * SECOND, raw_image(flat(9), stamp=50 * SECOND))]
    recording, instants = read(write_bag(tmp_path / "bag", records))
    assert instants == EXPECTED
    assert "jumps back to 50.000 s" in recording.warnings[0]


def test_an_unusable_camera_info_is_reported_and_a_calibration_file_overrules_it(tmp_path):
    path = write_bag(tmp_path / "bag", [*stereo(), ("/left/camera_info", STAMPS[-1], camera_info("fov", [1]))])
    recording, _ = read(path)
    assert recording.lenses == {}
    assert "Unknown distortion model 'fov'" in recording.warnings[0]
    file = tmp_path / "camchain.yaml"
    file.write_text(
        "cam0: {intrinsics: [5, 5, 4, 3], distortion_model: equi, distortion_coeffs: [], resolution: [8, 6]}"
    )
    recording, _ = read(path, image_topics=("left",), calibration=str(file))
    assert (recording.lenses, recording.warnings) == ({"left": KannalaBrandt(8, 6, 5, 5, 4, 3)}, [])


def test_a_model_that_a_driver_misnames_can_be_overruled(tmp_path):
    t265 = camera_info("plumb_bob", [-0.007, 0.043, -0.041, 0.008, 0])
    path = write_bag(tmp_path / "bag", [*stereo(), ("/left/camera_info", STAMPS[-1], t265)])
    lenses = read(path, lens_models=("left=equidistant",))[0].lenses
    assert lenses == {"left": KannalaBrandt(640, 480, 400, 410, 320, 240, (-0.007, 0.043, -0.041, 0.008))}
    assert read(path, lens_models=("left=unknown",))[0].lenses == {}


def test_too_many_cameras_are_refused_before_any_is_decoded(tmp_path):
    records = [(f"/c{number}/image", 1, raw_image(flat(0), "nonsense")) for number in range(33)]
    with pytest.raises(Fisheye3RError, match=r"33 cameras are too many.*32"):
        read(write_bag(tmp_path / "bag", records))


def test_a_bag_without_images_lists_its_topics(tmp_path):
    with pytest.raises(Fisheye3RError, match=r"no camera images.*/tf \(1 TFMessage\)"):
        read(write_bag(tmp_path / "bag", [("/tf", 1, tf())]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "count"),
    {
        "ros1_bz2_tf": 8647,
        "ros2_mcap_sensor_msgs": 194,
        "ros2_mcap_split": 6074,
        "ros2_mcap_talker": 20,
        "ros2_mcap_v6": 75,
        "ros2_mcap_v8_services": 10,
        "ros2_sqlite_no_metadata": 3177,
        "ros2_sqlite_split": 6074,
        "ros2_sqlite_talker": 20,
        "ros2_sqlite_v1": 7,
        "ros2_sqlite_empty": 0,
        "ros2_sqlite_v5": 150,
        "ros2_sqlite_v7": 7,
        "ros2_sqlite_zstd_file": 0,
    }.items(),
)
def test_bags_of_other_software_are_read_in_full(shared, name, count):
    with Bag(shared / "data/rosbags" / name) as bag:
        topics = [name for name, topic in bag.topics.items() if "turtle" not in name and "rosout" not in name]
        skipped = sum(topic.count for name, topic in bag.topics.items() if name not in topics)
        assert (len(list(bag.serialised(topics))) + skipped, bag.warnings) == (count, [])


@pytest.mark.slow
def test_cut_off_bags_of_other_software(shared, tmp_path):
    for name in "ros1_camera_compressed/aruco_images.bag", "ros1_bz2_tf/example-bz2.bag", "ros2_mcap_split/wbag_0.mcap":
        whole = shared / "data/rosbags" / name
        with Bag(whole) as bag:
            counts = {topic: count for topic, (_, count) in bag.topics.items()}
        (tmp_path / whole.name).write_bytes(whole.read_bytes()[:-20])  # only its index is lost
        with Bag(tmp_path / whole.name) as bag:
            assert {topic: count for topic, (_, count) in bag.topics.items()} == counts


@pytest.mark.slow
def test_cameras_of_other_software(shared):
    recording, instants = read(shared / "data/rosbags/ros1_t265_fisheye")
    assert (list(recording.cameras), list(map(len, instants))) == (["camera_fisheye1", "camera_fisheye2"], [2, 2, 2])
    recording, _ = read(shared / "data/rosbags/ros1_camera_compressed")
    assert recording.lenses["raspicam_node"].fx == pytest.approx(1014.343)
