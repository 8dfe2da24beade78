"""Files come from colleagues and downloads. None of them runs code."""

import io
import pickle
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
from saved_maps import VERSION_1, opened

import fisheye3r_ros
from fisheye3r_ros.config import load_config
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.calibration_files import read_calibration
from fisheye3r_ros.formats.saved_map import write_saved_map


class Trap:
    """Makes a file when it is unpickled."""

    def __init__(self, file):
        self.file = file

    def __reduce__(self):
        return Path.touch, (self.file,)


@pytest.fixture
def trap(tmp_path):
    trap = Trap(tmp_path / "sprung")
    pickle.loads(pickle.dumps(trap))
    trap.file.unlink()  # it works
    yield trap
    assert not trap.file.exists()


@pytest.mark.parametrize("setting", ["weights", "tokens"])
@pytest.mark.parametrize("name", ["model.pt", "model.safetensors"])
def test_weights_and_tokens(trap, tmp_path, setting, name):
    import torch

    torch.save({"model": trap}, tmp_path / name)
    with pytest.raises(Fisheye3RError, match=name):
        fisheye3r_ros.load("vggt", device="cpu", **{setting: tmp_path / name})


@pytest.mark.parametrize("read", [load_config, lambda path: read_calibration(path, {"cam0": "/cam0"})])
def test_yaml(trap, tmp_path, read):
    (tmp_path / "a.yaml").write_text(f"cam0: !!python/object/apply:os.mkdir [{trap.file}]")
    with pytest.raises(Fisheye3RError, match=r"a\.yaml"):
        read(tmp_path / "a.yaml")


@pytest.mark.parametrize("name", ["signatures", "segments/0", "records/0"])
def test_saved_maps(trap, tmp_path, name):
    with ZipFile(VERSION_1) as archive:
        records = {entry.removeprefix("map/"): archive.read(entry) for entry in archive.namelist()[1:]}
    np.savez(arrays := io.BytesIO(), **dict.fromkeys(np.load(io.BytesIO(records[name])), np.array([trap])))
    for record in pickle.dumps(trap), arrays.getvalue():
        write_saved_map(tmp_path / "map.f3r", (records | {name: record}).items())
        with pytest.raises((Fisheye3RError, ValueError), match="pickle"):  # keyframes are unpacked on first use
            opened(tmp_path).finish()
