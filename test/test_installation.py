"""The package as users get it: built from git, installed elsewhere, and run with no network."""

import os
import socket
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from commands import path_error, write_walk

CHECKOUT = Path(__file__).resolve().parents[1]


@pytest.mark.slow
@pytest.mark.skipif(not (CHECKOUT / ".git").exists(), reason="needs the git history")
def test_a_wheel_of_the_last_commit_maps_outside_the_checkout_with_fetched_weights(tmp_path):
    def run(*command, **variables):
        environment = os.environ | {"PYTHONPATH": ""} | variables
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    venv.create(tmp_path / "env")
    pip = sys.executable, "-m", "pip"
    run(*pip, "wheel", "--no-deps", "--use-pep517", f"git+{CHECKOUT.as_uri()}")
    run(*pip, "--python", "env/bin/python", "install", "--no-deps", *tmp_path.glob("*.whl"))
    # The dependencies are borrowed, which does not bring the editable install along.
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert (tmp_path / "env/share/fisheye3r_ros/launch/reconstruction.launch.py").exists()

    run("env/bin/fisheye3r", "fetch", "--out", "stick")
    assert not any(path.is_symlink() for path in (tmp_path / "stick").rglob("*"))
    views = write_walk(tmp_path / "bag", 0, 5)
    with socket.create_server(("127.0.0.1", 0)) as hub:  # a network that never answers
        hub.setblocking(False)
        robot = {"HF_HUB_CACHE": "stick", "HF_ENDPOINT": f"http://127.0.0.1:{hub.getsockname()[1]}"}
        printed = run("env/bin/fisheye3r", "map", "bag", "--out", "map", "--backbone", "compact", **robot)
        with pytest.raises(BlockingIOError):
            hub.accept()
    assert f"weights: {packages}" in printed
    assert path_error(tmp_path / "map", views)[0] < 0.05
