"""Feeds the live node three cameras at 30 Hz for a long time, unplugs one, rewinds the clock, and watches its memory.

.venv/bin/python test/soak.py [--minutes 30] [--scene FOLDER]
"""

import argparse
import json
import os
import re
import signal
import sys
import time
from pathlib import Path

import numpy as np
from nav_msgs.msg import OccupancyGrid
from node_support import probing, true_bases
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from tf2_msgs.msg import TFMessage

from fisheye3r_ros.formats.scene import read_scene
from fisheye3r_ros.geometry.transforms import stretched
from fisheye3r_ros.nodes.messages import camera_info_message, header, time_message, transform_message
from fisheye3r_ros.nodes.subscription import LATCHED
from fisheye3r_ros.samples import load_sample

RATE = 30
UNPLUGGED, REWOUND = (0.3, 0.4), 0.8  # shares of the whole time
ROWS = 60
COLUMNS = "tracked", "placed", "windows", "backlog", "loops", "segment"


class Vehicle:
    """Drives round a scene that is a loop, and else back and forth. Each JPEG is sent `hold` times, as it is."""

    def __init__(self, probe, scene, hold):
        self.probe, self.scene, self.hold = probe, scene, hold
        self.bases = list(true_bases(scene)[0].values())
        self.route = list(range(len(self.bases)))
        gap, step = (np.linalg.norm((self.bases[index] - self.bases[0])[:3, 3]) for index in (-1, 1))
        if gap > 3 * step:
            self.route += self.route[-2:0:-1]
        self.jpegs = {(view.camera, view.index): CompressedImage(format="jpeg") for view in scene.views}
        for view in scene.views:
            self.jpegs[view.camera, view.index].data.frombytes(view.file.read_bytes())
        self.tf, self.clock = probe.create_publisher(TFMessage, "/tf", 100), probe.create_publisher(Clock, "/clock", 1)
        mounts = [transform_message("base_link", f"{name}_optical", 0, mount) for name, mount in scene.mounts.items()]
        probe.create_publisher(TFMessage, "/tf_static", LATCHED).publish(TFMessage(transforms=mounts))
        self.cameras = {}
        for name, lens in scene.lenses.items():
            info = camera_info_message(lens, header(f"{name}_optical", 0))
            probe.create_publisher(CameraInfo, f"/{name}/camera_info", LATCHED).publish(info)
            self.plug(name, True)

    def plug(self, name, plugged):
        if plugged and name not in self.cameras:
            self.cameras[name] = self.probe.create_publisher(CompressedImage, f"/{name}/image_raw/compressed", 5)
        elif not plugged and name in self.cameras:
            self.probe.destroy_publisher(self.cameras.pop(name))

    def send(self, tick):
        stamp, index = 10**12 + tick * 10**9 // RATE, self.route[tick // self.hold % len(self.route)]
        self.clock.publish(Clock(clock=time_message(stamp)))
        odometry = transform_message("odom", "base_link", stamp, stretched(self.bases[index], 1.02))
        self.tf.publish(TFMessage(transforms=[odometry]))
        for name, publisher in self.cameras.items():
            self.jpegs[name, index].header = header(f"{name}_optical", stamp)
            publisher.publish(self.jpegs[name, index])


def megabytes(pid, field):
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) // 1024


def soak(probe, scene, minutes, hold):
    """The node's resident megabytes, at even steps of time."""
    vehicle, ticks, memory = Vehicle(probe, scene, hold), int(minutes * 60 * RATE), []
    last = list(scene.lenses)[-1]
    probe.listen(OccupancyGrid, "/fisheye3r/grid")
    probe.listen(Image, f"/fisheye3r/{last}/depth/image_rect")
    probe.start("reconstruction", image_topics=",".join(f"/{c}/image_raw" for c in scene.lenses), use_sim_time=True)
    probe.wait(lambda: all(publisher.get_subscription_count() for publisher in vehicle.cameras.values()))
    print("minute", "resident", "peak", *COLUMNS, "state", sep="\t")
    start, pid = time.monotonic(), probe.process.pid
    for tick in range(ticks):
        while (early := start + tick / RATE - time.monotonic()) > 0:
            probe.spinner.spin_once(timeout_sec=early)
        assert probe.process.poll() is None, f"The node ended. It said:\n{probe.log()}"
        vehicle.plug(last, not UNPLUGGED[0] <= tick / ticks < UNPLUGGED[1])
        vehicle.send(tick % int(REWOUND * ticks))
        for messages in probe.heard.values():
            del messages[:-1]
        if (tick + 1) % (ticks // ROWS) == 0:
            memory.append(megabytes(pid, "VmRSS"))
            status = probe.status("mapping")
            row = [f"{tick / RATE / 60:.1f}", memory[-1], megabytes(pid, "VmHWM"), *(status[key] for key in COLUMNS)]
            print(*row, status["message"], sep="\t", flush=True)
    print(f"Sent {ticks} instants in {time.monotonic() - start:.0f} s.")
    return memory


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--scene", type=Path, help="a rendered drive; by default the bundled one")
    parser.add_argument("--hold", type=int, default=15, help="frames for which each picture is repeated")
    options = parser.parse_args()
    scene = read_scene(options.scene) if options.scene else load_sample("drive")
    with probing() as probe:
        memory = soak(probe, scene, options.minutes, options.hold)
        probe.process.send_signal(signal.SIGTERM)
        _, status, usage = os.wait4(probe.process.pid, 0)
        print(probe.log(), f"The node took {usage.ru_utime + usage.ru_stime:.0f} CPU s.", sep="")
        for file in sorted(Path(probe.folder).rglob("report.json")):
            cameras = json.loads(file.read_text())["cameras"]
            print(file.relative_to(probe.folder), {name: f"{c['placed']}/{c['frames']}" for name, c in cameras.items()})
        crashed = status or "Traceback" in probe.log()
    # After the warm-up, and before the rewind frees the map.
    _, _, middle, end = (np.median(part) for part in np.array_split(memory[: int(REWOUND * ROWS)], 4))
    print(f"Median memory was {middle:.0f} MB in the third quarter of the first map, and {end:.0f} MB in the last.")
    return "The node failed." if crashed else "Memory grew by over 5%." if end > 1.05 * middle else 0


if __name__ == "__main__":
    sys.exit(main())
