"""The large backbones against outputs of their official code, under stand-in weights, from files on disk."""

import json
import runpy
import subprocess
import sys
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

import fisheye3r_ros
from fisheye3r_ros.geometry.lens import Pinhole
from fisheye3r_ros.geometry.transforms import invert
from fisheye3r_ros.models.backbone import Hints

pytestmark = pytest.mark.slow

CASES = ["single", "multi", "native"]
GEOMETRY_CASES = ["rays_poses", "mixed_inputs"]

# Prints by how much loading raises the peak of resident memory, over the size of the loaded model.
MEASURE = """
import re, sys, pathlib, fisheye3r_ros, fisheye3r_ros.models.model
peak = lambda: 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
before = peak()
model = fisheye3r_ros.load(sys.argv[1], sys.argv[2], "none", "cpu", "bfloat16")
print((peak() - before) / sum(tensor.nbytes for tensor in model.network.parameters()))
"""


@dataclass(eq=False)
class GivenRays:
    """Stands for a lens, since the goldens hold rays and not the lens that made them."""

    grid: np.ndarray

    def rays(self, rows, columns):
        return self.grid


def assert_matches(golden, name, ours, expected=None):
    expected = golden[name] if expected is None else expected
    ours = np.asarray(ours)
    if ours.shape[1:3] == golden["images"].shape[1:3]:
        ours = ours[:, :: golden["stride"], :: golden["stride"]]
    error = np.linalg.norm(ours - expected.reshape(ours.shape)) / np.linalg.norm(expected)
    print(f"{name}: {error:.1e}")
    assert error <= 1e-4, name


def geometry_inputs(golden):
    views, height, width, _ = golden["images"].shape
    lenses, depths = [None] * views, [None] * views
    for view in range(views):
        if (k := golden.get(f"in_intrinsics_{view}")) is not None:
            lenses[view] = Pinhole(width, height, k[0, 0], k[1, 1], k[0, 2], k[1, 2])
        if (rays := golden.get(f"in_ray_directions_{view}")) is not None:
            lenses[view] = GivenRays(rays)
        if (z := golden.get(f"in_depth_z_{view}")) is not None:
            depths[view] = z / lenses[view].rays(height, width)[..., 2]
    poses = [golden.get(f"in_camera_poses_{view}") for view in range(views)]
    return {"lenses": lenses, "depths": depths, "poses": poses}


def compare_mapanything(model, golden):
    with pytest.MonkeyPatch.context() as patch:
        if "in_is_metric_scale" in golden:  # the public call takes metres only
            metric = golden["in_is_metric_scale"]
            patch.setattr("fisheye3r_ros.models.model.Hints", lambda **hints: Hints(**hints | {"metric": metric}))
        ours = model(golden["images"], resize=False, **geometry_inputs(golden))
    match = partial(assert_matches, golden)
    match("camera_poses", ours.poses)
    match("cam_trans", ours.poses[:, :3, 3])
    match("ray_directions", ours.rays)
    match("depth_along_ray", ours.depth)
    match("pts3d", ours.points)
    match("conf", ours.confidence)
    valid = np.array(ours.valid)[:, :: golden["stride"], :: golden["stride"]]
    assert (valid == golden["non_ambiguous_mask"])[abs(golden["non_ambiguous_mask_logits"]) > 1e-3].all()


def compare_vggt(model, golden):
    views, height, width, _ = golden["images"].shape
    match = partial(assert_matches, golden)
    ours = model(golden["images"], resize=False)
    match("extrinsics", invert(ours.poses)[:, :3])
    match("depth", np.array(ours.depth) * np.array(ours.rays)[..., 2])
    match("depth_conf", ours.confidence)
    rays = np.array([Pinhole(width, height, k[0, 0], k[1, 1], k[0, 2], k[1, 2]).rays() for k in golden["intrinsics"]])
    match("intrinsics", ours.rays, rays[:, :: golden["stride"], :: golden["stride"]])
    as_fisheye = model(golden["images"], resize=False, fisheye=[True] * views)
    match("world_points", as_fisheye.points)
    match("world_points_conf", as_fisheye.confidence)


def compare_pi3(model, golden):
    match = partial(assert_matches, golden)
    ours = model(golden["images"], resize=False)
    match("camera_poses", ours.poses)
    match("local_points", np.array(ours.rays) * np.array(ours.depth)[..., None])
    match("points", ours.points)
    match("conf", np.log(np.array(ours.confidence) - 1))


@pytest.fixture
def checkpoint(shared, folder, tmp_path):
    """Every published tensor, in the published format. VGGT's is its .pt file."""
    tensor = runpy.run_path(shared / "parity/weights.py")["tensor"]
    listed = json.loads((shared / "parity" / folder / "tensors.json").read_text())["tensors"]
    state = {name: tensor(name, entry["shape"]) for name, entry in listed.items()}
    path = tmp_path / ("model.pt" if folder == "vggt" else "model.safetensors")
    if folder == "vggt":
        torch.save({name: torch.from_numpy(values) for name, values in state.items()}, path)
    else:
        save_file(state, path)
    state.clear()
    yield path
    path.unlink()


@pytest.mark.parametrize(
    ("folder", "compare", "cases"),
    [
        pytest.param("mapanything", compare_mapanything, CASES + GEOMETRY_CASES, id="mapanything"),
        pytest.param("mapanything_v1", compare_mapanything, CASES + GEOMETRY_CASES, id="v1"),
        pytest.param("vggt", compare_vggt, CASES, id="vggt"),
        pytest.param("pi3", compare_pi3, CASES, id="pi3"),
    ],
)
def test_loads_in_bounded_memory_and_reproduces_the_official_outputs(shared, checkpoint, folder, compare, cases):
    backbone = folder.removesuffix("_v1")
    peak = float(subprocess.check_output([sys.executable, "-c", MEASURE, backbone, checkpoint]))
    print(f"peak while loading: {peak:.2f}")
    assert peak < 1.3

    model = fisheye3r_ros.load(backbone, checkpoint.parent, tokens="none", device="cpu", precision="float32")
    assert {path.stem for path in (shared / "parity" / folder).glob("*.npz")} == {f"case_{case}" for case in cases}
    for case in cases:
        print(case)
        compare(model, dict(np.load(shared / "parity" / folder / f"case_{case}.npz")))
