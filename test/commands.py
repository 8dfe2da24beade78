"""The command line in a process of its own, and small inputs for it."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
from plyfile import PlyData

from fisheye3r_ros.formats import scene_bag
from fisheye3r_ros.geometry.transforms import fit_similarity, from_quaternion, length, transform
from fisheye3r_ros.samples import load_sample


def command(*arguments, before=""):
    return [sys.executable, "-c", f"{before}\nfrom fisheye3r_ros.cli import main; main()", *map(str, arguments)]


def fisheye3r(*arguments, cwd=None, before=""):
    return subprocess.run(command(*arguments, before=before), cwd=cwd, capture_output=True, text=True, check=False)


def succeed(*arguments, **options):
    result = fisheye3r(*arguments, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def write_walk(path, start, stop):
    """A bag of some frames of the bundled walk. Returns their views."""
    scene = load_sample("walk")
    scene_bag.write_bag(replace(scene, views=scene.views[start:stop]), path, calibrated=True)
    return scene.views[start:stop]


def read_report(out):
    return json.loads((out / "report.json").read_text())


def read_points(out):
    vertices = PlyData.read(out / "cloud.ply")["vertex"]
    return np.column_stack([vertices[axis] for axis in "xyz"])


def read_trajectory(out, camera):
    rows = np.loadtxt(out / "trajectory" / f"{camera}.tum", ndmin=2)
    return rows[:, 0], from_quaternion(rows[:, 1:4], rows[:, 4:])


def path_error(out, views):
    """The position error after a similarity, as a share of the path's length, and the scale of that similarity."""
    true = np.array([view.world_from_camera[:3, 3] for view in views])
    estimated = read_trajectory(out, views[0].camera)[1][:, :3, 3]
    scale, pose = fit_similarity(estimated, true)
    return length(transform(pose, scale * estimated) - true).mean() / length(np.diff(true, axis=0)).sum(), scale


def snapshot(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
