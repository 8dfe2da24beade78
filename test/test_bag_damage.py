"""Bags as a power loss or a killed recorder leaves them."""

import re
import shutil
import sqlite3
import struct
from contextlib import closing

import numpy as np
import pytest
from recordings import ROS2, SECOND, raw_image, write_bag

from fisheye3r_ros.config import InputConfig
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.bag import Bag
from fisheye3r_ros.formats.files import bag_files
from fisheye3r_ros.formats.recording import open_recording
from fisheye3r_ros.jobs.instants import read_instants

COUNT = 60
PICTURES = np.random.default_rng(0).integers(0, 256, (COUNT, 128, 160, 3), np.uint8)  # several chunks of them


def stamp(index):
    return 100 * SECOND + index * SECOND // 10


def recorded(folder, storage, compression=None, count=COUNT):
    records = [("/image", stamp(n), raw_image(PICTURES[n], stamp=stamp(n))) for n in range(count)]
    return bag_files(write_bag(folder / "bag", records, storage, compression))[0]


def read(file, **stretch):
    """The numbers of the frames that are what they were when they were recorded, and the warnings."""
    with open_recording(file, InputConfig(), **stretch) as recording:
        frames = {(i.stamp - stamp(0)) * 10 // SECOND: i.frames[0].image for i in read_instants(recording, 0.01)}
    return [n for n, image in frames.items() if np.array_equal(image, PICTURES[n])], recording.warnings


@pytest.mark.parametrize("zeros", [0, 100_000])
@pytest.mark.parametrize(
    ("storage", "compression"),
    [("mcap", None), ("mcap", "storage"), ("sqlite3", None), ("sqlite3", "file"), ("ros1", None), ("ros1", "lz4")],
)
def test_a_bag_that_is_cut_off_is_read_up_to_there_and_says_where(tmp_path, storage, compression, zeros):
    file = recorded(tmp_path, storage, compression)
    file.write_bytes(file.read_bytes()[: int(0.7 * file.stat().st_size)] + bytes(zeros))
    numbers, warnings = read(file)
    assert numbers == list(range(len(numbers)))
    assert 35 <= len(numbers) <= 42
    stopped = re.search(r"stopped at ([\d.]+) s, ([\d.]+) s into the recording", warnings[0])
    assert tuple(map(float, stopped.groups())) == pytest.approx((100 + len(numbers) / 10, len(numbers) / 10), abs=0.35)
    assert read(file, start=3, duration=0.3)[0] == [30, 31, 32]


def test_the_open_chunk_of_a_killed_ros1_recorder(tmp_path):
    data = bytearray(recorded(tmp_path, "ros1", count=5).read_bytes())
    index = data.index(b"index_pos=") + 10
    data[index : index + 8] = bytes(8)
    chunk = 13 + 4096
    length = chunk + 4 + int.from_bytes(data[chunk : chunk + 4], "little")
    end = length + 4 + int.from_bytes(data[length : length + 4], "little")
    data[length : length + 4] = bytes(4)
    (tmp_path / "run.bag.active").write_bytes(data[: end - 1000])
    numbers, warnings = read(tmp_path / "run.bag.active")
    assert numbers == [0, 1, 2, 3]
    assert "rosbag reindex" in warnings[0]


def test_an_mcap_without_chunks_as_the_fastwrite_preset_records_it(tmp_path):
    def record(opcode, *parts):
        body = b"".join(struct.pack("<I", len(p)) + p.encode() if isinstance(p, str) else p for p in parts)
        return struct.pack("<BQ", opcode, len(body)) + body

    kind, magic = "sensor_msgs/msg/Image", b"\x89MCAP0\r\n"
    parts = [magic, record(1, "ros2", ""), record(3, b"\1\0", kind, "ros2msg", "")]
    parts.append(record(4, b"\1\0\1\0", "/image", "cdr", ""))
    for n in 0, 2, 1:
        data = ROS2.serialize_cdr(raw_image(PICTURES[n], stamp=stamp(n)), kind)
        parts.append(record(5, struct.pack("<HIQQ", 1, n, stamp(n), 0), bytes(data)))
    (tmp_path / "fast.mcap").write_bytes(b"".join([*parts, record(15, bytes(4)), record(2, bytes(20)), magic]))
    assert read(tmp_path / "fast.mcap") == ([0, 1, 2], [])


def test_messages_that_are_still_in_sqlites_log_are_read(tmp_path):
    file = recorded(tmp_path, "sqlite3", count=6)
    (tmp_path / "killed").mkdir()
    with closing(sqlite3.connect(file, isolation_level=None)) as database:
        late = database.execute("SELECT topic_id, timestamp, data FROM messages WHERE id > 3").fetchall()
        database.execute("DELETE FROM messages WHERE id > 3")
        database.execute("PRAGMA journal_mode = WAL")
        database.executemany("INSERT INTO messages (topic_id, timestamp, data) VALUES (?, ?, ?)", late)
        for name in file.name, f"{file.name}-wal":
            shutil.copy(file.with_name(name), tmp_path / "killed")
    assert read(tmp_path / "killed") == (list(range(6)), [])


@pytest.mark.parametrize("storage", ["mcap", "sqlite3", "ros1"])
def test_wherever_a_bag_is_cut_it_is_read_or_refused_by_name(tmp_path, storage):
    file = recorded(tmp_path, storage, count=3)
    whole, counts = file.read_bytes(), []
    for length in [0, 5, *sorted(np.random.default_rng(0).integers(len(whole), size=25)), len(whole) - 1]:
        file.write_bytes(whole[:length])
        try:
            with Bag(file) as bag:
                counts.append(len(list(bag.messages(["/image"]))))
                assert counts[-1] == 3 or file.name in bag.warnings[0]
        except Fisheye3RError as error:
            counts.append(0 if file.name in str(error) else None)
    assert counts == sorted(counts)
    assert counts[-1] >= 2
