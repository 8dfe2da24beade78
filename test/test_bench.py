"""That the benchmark runs and reports. Its figures are not judged."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from fisheye3r_ros.cli import app
from fisheye3r_ros.config import ModelConfig
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.jobs.bench import passes, stand_ins
from fisheye3r_ros.jobs.bench.run import run_row
from fisheye3r_ros.models.vggt import Vggt


def bench(*arguments):
    return CliRunner().invoke(app, ["bench", *map(str, arguments)])


@pytest.fixture
def passes_of_a_narrow_vggt(monkeypatch):
    """The number of views in each pass of its trunk."""
    views = []

    def narrow(_):
        network = Vggt(16)
        network.trunk.register_forward_pre_hook(lambda _, inputs: views.append(inputs[0].shape[1]))
        return network

    monkeypatch.setitem(stand_ins.NETWORKS, "vggt", narrow)
    monkeypatch.setattr(Vggt, "input_size", lambda _, aspect: (28, 42))
    monkeypatch.setattr(passes, "SIDE", 28)
    return views


@pytest.mark.slow
@pytest.mark.parametrize(
    ("row", "views"), [("window", [8, 24, 1, 8, 8, 1, 24, 24]), ("tokens", [1, 12, 12]), ("stream", [3, 12])]
)
def test_a_row_runs_the_passes_that_it_names(passes_of_a_narrow_vggt, row, views):
    result = run_row(row, ModelConfig("vggt", device="cpu", precision="bfloat16"), repeats=1)
    assert passes_of_a_narrow_vggt == views
    assert np.isfinite([figure.value for figure in result.figures]).all()
    assert all(0 < figure.value < 5 for figure in result.figures if "float32" in figure.name)


@pytest.mark.slow
def test_the_command_prints_and_writes_its_figures(tmp_path):
    printed = bench("--device", "cpu", "--repeats", 1, "--out", tmp_path / "figures.json")
    assert printed.exit_code == 0
    start, result = json.loads((tmp_path / "figures.json").read_text())["results"]
    assert [figure["name"] for figure in start["figures"]][:2] == ["fisheye3r --help", "import and load"]
    assert (result["row"], result["backbone"]) == ("pass", "compact")
    assert [figure["name"] for figure in result["figures"]] == ["12 views", "12 views, CPU time", "peak memory"]
    assert result["hardware"] in printed.output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["pass", "fast"], "no row 'fast'. Choose from: pass"),
        (["--backbone", "dust3r"], "unknown backbone"),
        (["--weights", "model.pt"], "whose weights"),
        (["--out", __file__], "a new file"),
    ],
)
def test_mistakes_are_refused_before_anything_runs(arguments, message):
    refused = bench(*arguments)
    assert isinstance(refused.exception, Fisheye3RError)
    assert message in str(refused.exception)
    assert not refused.output
