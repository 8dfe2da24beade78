"""The benchmarks of mapping, on small inputs. Their times are not judged."""

import numpy as np
import pytest
from mapper_support import model

from fisheye3r_ros.config import MappingConfig, ModelConfig
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.jobs.bench import bags, distilling, large_maps, recordings
from fisheye3r_ros.jobs.bench.corridor import HALF_HEIGHT, HALF_WIDTH, Corridor
from fisheye3r_ros.jobs.instants import read_instants
from fisheye3r_ros.mapping.mapper import Mapper

SMALL, CPU = (320, 240), ModelConfig(device="cpu")


def test_the_corridor_maps_to_its_own_size_and_speed():
    recording = Corridor(3, SMALL, instants=8, rate=4).recording()
    mapper = Mapper(model(), list(recording.cameras), MappingConfig())
    for camera, lens in recording.lenses.items():
        mapper.calibrate(camera, lens, recording.mounts[camera])
    for instant in read_instants(recording, 0.01):
        mapper.add(instant)
    (segment,) = mapper.finish()
    path = [placement.map_from_camera[:3, 3] for placement in segment.placements if placement.camera == "camera0"]
    np.testing.assert_allclose(path[-1] - path[0], (1.75, 0, 0), atol=0.1)
    reach = (abs(segment.cloud.points[:, 1:]) / (HALF_WIDTH, HALF_HEIGHT)).max(1)
    assert np.median(reach) == pytest.approx(1, abs=0.06)


def test_a_run_that_left_frames_out_gives_no_figure():
    with pytest.raises(Fisheye3RError, match="only 14 of 20 frames"):
        recordings.check_placed({"cameras": {"a": {"placed": 10, "frames": 10}, "b": {"placed": 4, "frames": 10}}})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "row", "inputs", "last"),
    [
        (recordings, "video", {"VIDEO": Corridor(1, SMALL, 4)}, "speed, in times that of the recording"),
        (recordings, "rigs", {"RIGS": [Corridor(1, SMALL, 4)]}, "a rig of 1, CPU time a frame"),
        (bags, "sizes", {"SIZES": [Corridor(1, SMALL, 6, rate=4)]}, "6 raw frames of 320x240, CPU time"),
        (large_maps, "saving", {"POINTS": [70_000]}, "70,000 points, html, CPU time"),
        (large_maps, "loops", {"KEYFRAMES": [50]}, "50 keyframes, closing, CPU time"),
        (distilling, "steps", {"VIEWS": [2]}, "a step on 2 views, with its teacher, CPU time"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isalpha() else "",
)
def test_each_row_runs_to_its_end(monkeypatch, module, row, inputs, last):
    for name, value in inputs.items():
        monkeypatch.setattr(module, name, value)
    figures = list(getattr(module, row)(CPU, 1))
    assert figures[-1].name == last
    assert all(0 < figure.value < np.inf for figure in figures)
