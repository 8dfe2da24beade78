"""H.264 and H.265, in messages and in files."""

import struct
from functools import cache

import av
import numpy as np
import pytest
from recordings import ENCODERS, SECOND, encoded, flat, header, video_frames, video_message, write_bag
from rosbags import rosbag1
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from fisheye3r_ros.config import InputConfig
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.decoder import Decoder
from fisheye3r_ros.formats.recording import open_recording
from fisheye3r_ros.jobs.instants import read_instants

COUNT, PERIOD = 40, SECOND // 10
# Their red is six times their number, and their top left corner is white.
PICTURES = np.array([flat((6 * number, 120, 40), (96, 64)) for number in range(COUNT)])
PICTURES[:, :16, :16] = 255


def number_of(image):
    return round((int(image[40, 40, 0]) + 1) / 6)  # the conversions round down


@cache
def packets(encoder):
    return encoded(PICTURES, encoder)


def message(kind, encoding, number, data):
    return video_message(kind, encoding, data, 100 * SECOND + number * PERIOD)


def read(path, start=0.0, duration=None, **settings):
    with open_recording(path, InputConfig(**settings), start=start, duration=duration) as recording:
        return list(read_instants(recording, 0.02)), recording


def numbered(instants, begin=0):
    """The frames' numbers, which their pixels and their stamps must agree on."""
    numbers = [number_of(instant.frames[0].image) for instant in instants]
    assert [instant.stamp for instant in instants] == [begin + number * PERIOD for number in numbers]
    return numbers


@pytest.mark.parametrize(
    ("kind", "encoder", "encoding"),
    [
        ("foxglove", "libx264", "h264"),
        ("foxglove", "libx265", "h265"),
        ("ffmpeg", "libx264", "h264;yuv420p;bgr8;bgr8"),
        ("ffmpeg", "libx265", "hevc_nvenc"),
        ("compressed", "libx264", "h264"),
    ],
)
def test_a_video_topic_gives_each_frame_from_its_first_keyframe_on(tmp_path, kind, encoder, encoding):
    records = [
        (f"/front/image_raw/{kind}", 100 * SECOND + place * PERIOD, message(kind, encoding, *packet))
        for place, packet in enumerate(packets(encoder))
    ]
    instants, recording = read(write_bag(tmp_path / "whole", records))
    assert (list(recording.cameras), recording.warnings) == (["front"], [])
    assert numbered(instants, 100 * SECOND) == list(range(COUNT))
    np.testing.assert_allclose(instants[30].frames[0].image[40, 40], (180, 120, 40), atol=3)
    assert numbered(read(tmp_path / "whole", 2.5, 0.3)[0], 100 * SECOND) == [25, 26, 27]
    assert numbered(read(write_bag(tmp_path / "late", records[3:]))[0], 100 * SECOND) == list(range(10, COUNT))


def test_an_older_layout_is_taken_from_a_ros1_bag(tmp_path):
    kind, types = "ffmpeg_image_transport_msgs/msg/FFMPEGPacket", get_typestore(Stores.ROS1_NOETIC)
    types.register(get_types_from_msg("Header header\nuint8[] data\nint32 w\nint32 h\nstring encoding", kind))
    with rosbag1.Writer(tmp_path / "old.bag") as writer:
        connection = writer.add_connection("/image_raw/ffmpeg", kind, typestore=types)
        for place, (number, data) in enumerate(packets("libx264")):
            head = types.types["std_msgs/msg/Header"](0, header(SECOND + number * PERIOD).stamp, "")
            packet = types.types[kind](head, np.frombuffer(data, np.uint8), 96, 64, "libx264")
            writer.write(connection, SECOND + place * PERIOD, types.serialize_ros1(packet, kind))
    assert numbered(read(tmp_path / "old.bag")[0], SECOND) == list(range(COUNT))


def test_frames_may_be_dropped_or_looked_at_late_once_the_decoder_has_had_them():
    decoder = Decoder()
    pictures = [
        p for packet in packets("libx264") for p in decoder.add(message("ffmpeg", "libx264", *packet), packet[0])
    ]
    assert [(stamp, number_of(decode())) for stamp, decode in pictures[::7]] == [(n, n) for n in range(0, 36, 7)]


def test_a_damaged_packet_gives_no_smeared_frames(tmp_path):
    stream = [(number, data[:12] + b"\xff" * 9 if number == 10 else data) for number, data in packets("libx264")]
    records = [("/video", SECOND + place, message("foxglove", "h264", *packet)) for place, packet in enumerate(stream)]
    instants, recording = read(write_bag(tmp_path / "bag", records))
    assert numbered(instants, 100 * SECOND)[-20:] == list(range(20, COUNT))
    assert "damaged" in recording.warnings[0]


@pytest.mark.parametrize(("lost", "resumed"), [(11, 20), (20, 30)])  # a frame that others build on, and a keyframe
@pytest.mark.parametrize(("encoder", "encoding"), [("libx264", "h264"), ("libx265", "h265")])
def test_frames_that_build_on_a_lost_packet_are_left_out(tmp_path, encoder, encoding, lost, resumed):
    records = [
        ("/video", SECOND + place, message("foxglove", encoding, *p)) for place, p in enumerate(packets(encoder))
    ]
    instants, recording = read(write_bag(tmp_path / "bag", records[:lost] + records[lost + 1 :]))
    numbers = numbered(instants, 100 * SECOND)
    assert [number for number in numbers if number >= lost] == list(range(resumed, COUNT))
    assert "lost or damaged" in recording.warnings[0]


def test_another_codec_is_refused_by_name():
    with pytest.raises(Fisheye3RError, match=r"'vp9'.*H\.264 and H\.265"):
        Decoder().add(message("foxglove", "vp9", 0, b"1"), 1)


def write_video(file, encoder="libx264"):
    with av.open(str(file), "w") as container:
        stream = container.add_stream(encoder, 10, ENCODERS[encoder])
        stream.codec_context.width, stream.codec_context.height = 96, 64
        container.metadata["title"] = "summer"
        for frame in video_frames(PICTURES):
            container.mux(stream.encode(frame))
    return file


@pytest.mark.parametrize("name", ["été 1.MP4", "a:b.mkv", "clip.mov", "clip.avi", "clip.mts", "clip.h264"])
def test_a_video_file_is_a_camera(tmp_path, name):
    instants, recording = read(write_video(tmp_path / name))
    assert (numbered(instants), recording.count, recording.warnings) == (list(range(COUNT)), COUNT, [])
    assert numbered(read(tmp_path / name, 3.3, 0.3)[0]) == [33, 34, 35]


@pytest.mark.parametrize(("rotation", "shape", "corner"), [(90, 96, (-4, 4)), (180, 64, (-4, -4)), (-90, 96, (4, -4))])
def test_the_rotation_flag_is_followed(tmp_path, rotation, shape, corner):
    data = bytearray(write_video(tmp_path / "phone.mov", "libx265").read_bytes())
    cos, sin = (round(65536 * part(np.radians(rotation))) for part in (np.cos, np.sin))  # anticlockwise
    struct.pack_into(">5i", data, data.index(b"tkhd") + 44, cos, -sin, 0, sin, cos)
    (tmp_path / "phone.mov").write_bytes(data)
    instants, _ = read(tmp_path / "phone.mov")
    for instant in instants[0], instants[-1]:
        assert len(instant.frames[0].image) == shape
        assert instant.frames[0].image[corner].min() > 240


def test_a_title_in_latin_1_does_no_harm(tmp_path):
    data = write_video(tmp_path / "old.avi").read_bytes()
    assert b"summer" in data
    (tmp_path / "old.avi").write_bytes(data.replace(b"summer", "un été".encode("latin-1")))
    assert numbered(read(tmp_path / "old.avi")[0]) == list(range(COUNT))


def test_a_folder_of_videos_is_a_rig(tmp_path):
    for name in "left.mp4", "right.MOV", "rear.mp4":
        write_video(tmp_path / name)
    (tmp_path / "left.jpg").touch()
    instants, _ = read(tmp_path, image_topics=("left", "right"), time_offsets=("right=-0.3", "rear=1"))
    assert {frame.camera: number_of(frame.image) for frame in instants[10].frames} == {"left": 7, "right": 10}


def test_videos_that_are_cut_off(tmp_path):
    for name in "a.mp4", "a.mkv":
        data = write_video(tmp_path / name).read_bytes()
        (tmp_path / name).write_bytes(data[: len(data) * 6 // 10])
    with pytest.raises(Fisheye3RError, match=r"Cannot read .*a\.mp4.*cut off"):
        read(tmp_path / "a.mp4")
    instants, recording = read(tmp_path / "a.mkv")
    assert numbered(instants)[:10] == list(range(10))
    assert "a.mkv stopped at" in recording.warnings[0]


def test_a_playlist_is_not_followed(tmp_path):
    write_video(tmp_path / "other.mkv")
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile other.mkv\n")
    with pytest.raises(Fisheye3RError, match="Cannot read"):
        read(tmp_path / "list.mp4")
