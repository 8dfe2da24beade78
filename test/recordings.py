"""Real messages and real bags for the tests."""

from dataclasses import fields, is_dataclass
from fractions import Fraction

import av
import cv2
import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from scipy.spatial.transform import Rotation

ROS2 = get_typestore(Stores.ROS2_JAZZY)
SECOND = 10**9
# As their packages define them, written out here so that the tests do not take the product's word for it.
ROS2.register(
    get_types_from_msg(
        "builtin_interfaces/Time timestamp\nstring frame_id\nuint8[] data\nstring format",
        "foxglove_msgs/msg/CompressedVideo",
    )
    | get_types_from_msg(
        "std_msgs/Header header\nint32 width\nint32 height\nstring encoding\n"
        "uint64 pts\nuint8 flags\nbool is_bigendian\nuint8[] data",
        "ffmpeg_image_transport_msgs/msg/FFMPEGPacket",
    )
)


def new(kind, *values):
    return ROS2.types[kind.replace("/", "/msg/")](*values)


def header(stamp=SECOND, frame=""):
    return new("std_msgs/Header", new("builtin_interfaces/Time", *divmod(stamp, SECOND)), frame)


def flat(value, size=(8, 6)):
    return np.full((size[1], size[0], 3), value, np.uint8)


def raw_image(pixels, encoding="rgb8", *, padding=0, height=None, stamp=SECOND, frame=""):
    rows = np.pad(np.ascontiguousarray(pixels).view(np.uint8).reshape(len(pixels), -1), [(0, 0), (0, padding)])
    layout = height or len(pixels), pixels.shape[1], encoding, int(pixels.dtype.byteorder == ">"), rows.shape[1]
    return new("sensor_msgs/Image", header(stamp, frame), *layout, rows.ravel())


def compressed_image(pixels, description="png", *, codec=".png", stamp=SECOND, frame=""):
    return new("sensor_msgs/CompressedImage", header(stamp, frame), description, cv2.imencode(codec, pixels)[1].ravel())


ENCODERS = {
    "libx264": {"x264-params": "keyint=10:scenecut=0:threads=1", "qp": "12"},
    "libx265": {"x265-params": "keyint=10:scenecut=0:open-gop=0:repeat-headers=1:qp=12:pools=none:log-level=none"},
}


def video_frames(pictures):
    """For an encoder, which None flushes."""
    for number, picture in enumerate(pictures):
        frame = av.VideoFrame.from_ndarray(picture, "rgb24")
        frame.pts = number
        yield frame
    yield None


def encoded(pictures, encoder):
    """Each picture's number and bytes, in the order of decoding, which with B-frames is not that of the numbers."""
    context = av.CodecContext.create(encoder, "w")
    context.height, context.width = pictures[0].shape[:2]
    context.pix_fmt, context.time_base, context.options = "yuv420p", Fraction(1, 10), ENCODERS[encoder]
    return [(packet.pts, bytes(packet)) for frame in video_frames(pictures) for packet in context.encode(frame)]


def video_message(kind, encoding, data, stamp):
    head, data = header(stamp, "eye"), np.frombuffer(data, np.uint8)
    if kind == "foxglove":
        return new("foxglove_msgs/CompressedVideo", head.stamp, "eye", data, encoding)
    if kind == "ffmpeg":
        return new("ffmpeg_image_transport_msgs/FFMPEGPacket", head, 0, 0, encoding, 0, 0, False, data)
    return new("sensor_msgs/CompressedImage", head, encoding, data)


def camera_info(model="plumb_bob", d=(), *, k=(400, 410, 320, 240), p=(300, 310, 330, 250), binning=0, roi=(0,) * 4):
    k, p = (np.array([[fx, 0, cx, 0], [0, fy, cy, 0], [0, 0, bool(fx), 0]], float) for fx, fy, cx, cy in (k, p))
    numbers = np.array(d, float), k[:, :3].ravel(), np.eye(3).ravel(), p.ravel()
    region = new("sensor_msgs/RegionOfInterest", *roi, False)
    return new("sensor_msgs/CameraInfo", header(0), 480, 640, model, *numbers, binning, binning, region)


def link(parent, child, position=(0, 0, 0), yaw=0, stamp=SECOND):
    turn = new("geometry_msgs/Quaternion", *Rotation.from_euler("z", yaw, degrees=True).as_quat())
    pose = new("geometry_msgs/Transform", new("geometry_msgs/Vector3", *position), turn)
    return new("geometry_msgs/TransformStamped", header(stamp, parent), child, pose)


def odometry(parent, child, position, yaw=0, stamp=SECOND):
    turn = link(parent, child, yaw=yaw).transform.rotation
    pose = new("geometry_msgs/Pose", new("geometry_msgs/Point", *position), turn)
    still = new("geometry_msgs/Twist", *[new("geometry_msgs/Vector3", 0, 0, 0)] * 2)
    pose = new("geometry_msgs/PoseWithCovariance", pose, np.zeros(36))
    twist = new("geometry_msgs/TwistWithCovariance", still, np.zeros(36))
    return new("nav_msgs/Odometry", header(stamp, parent), child, pose, twist)


def tf(*links):
    return new("tf2_msgs/TFMessage", list(links))


def write_bag(path, records, storage="mcap", compression=None):
    """`records` are (topic, time of recording, message). Returns the path to read."""
    if storage == "ros1":
        return _write_ros1(path.with_suffix(".bag"), records, compression)
    writer = rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[storage.upper()])
    if compression:
        writer.set_compression(rosbag2.CompressionMode[compression.upper()], rosbag2.CompressionFormat.ZSTD)
    _write(writer, ROS2, ROS2.serialize_cdr, records)
    return path


def _write(writer, types, serialise, records):
    connections = {}
    with writer:
        for topic, recorded, message in records:
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, message.__msgtype__, typestore=types)
            writer.write(connections[topic], recorded, serialise(message, message.__msgtype__))


def _write_ros1(path, records, compression):
    types = get_typestore(Stores.ROS1_NOETIC)
    types.register({"tf2_msgs/msg/TFMessage": ROS2.fielddefs["tf2_msgs/msg/TFMessage"]})

    def convert(value):
        if not is_dataclass(value):
            return [convert(item) for item in value] if isinstance(value, list) else value
        kind = types.types[value.__msgtype__]
        return kind(**{field.name: convert(getattr(value, field.name.lower(), 0)) for field in fields(kind)})

    writer = rosbag1.Writer(path)
    if compression:
        writer.set_compression(writer.CompressionFormat[compression.upper()])
    _write(writer, types, types.serialize_ros1, [(*start, convert(last)) for *start, last in records])
    return path
