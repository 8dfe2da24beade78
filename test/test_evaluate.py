"""`fisheye3r eval`: its windows, its figures on answers that are known, and each experiment on each backbone."""

import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from commands import fisheye3r, snapshot, succeed
from distill_support import DRIVE, short_drive, texture
from stand_ins import stand_in

import fisheye3r_ros
from fisheye3r_ros.config import Distillation
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.images import read_image, write_image
from fisheye3r_ros.formats.scene import read_scene
from fisheye3r_ros.geometry.metrics import degrees_between
from fisheye3r_ros.geometry.transforms import from_step, stretched
from fisheye3r_ros.jobs.evaluate import ablations, run
from fisheye3r_ros.jobs.evaluate.insides import probed, token_share
from fisheye3r_ros.jobs.evaluate.lenses import LENSES, STRENGTHS, through
from fisheye3r_ros.jobs.evaluate.plan import Plan
from fisheye3r_ros.jobs.evaluate.report import Result, bars
from fisheye3r_ros.jobs.evaluate.scores import CHAMFER, COVERED, DEPTH, FIELD, PAPER, POSE, RAYS, Method, figures
from fisheye3r_ros.jobs.evaluate.windows import Window, read_windows
from fisheye3r_ros.models.hub import Source
from fisheye3r_ros.models.model import Model
from fisheye3r_ros.models.prediction import Prediction
from fisheye3r_ros.models.readers import Kind
from fisheye3r_ros.models.tokens import Tokens


@pytest.fixture(scope="module")
def window():
    (only,) = read_windows(DRIVE, Distillation(), instants=2, count=8)
    return only


def truth_of(window):
    """A flawless answer, in another frame and at three times the size."""
    views = window.views
    rays = [view.lens.rays() for view in views]
    depth = [
        np.ones(x.shape[:2]) if view.depth is None else 3 * view.depth for view, x in zip(views, rays, strict=True)
    ]
    poses = from_step(np.arange(6.0)) @ stretched(np.array([view.pose for view in views]), 3)
    return Prediction(poses, rays, depth, depth, depth, np.array([view.fisheye for view in views]))


def tiny(backbone, monkeypatch):
    """A stand-in with random tokens, on 4 x 4 patches."""
    network = stand_in(backbone)
    network.source = Source(DRIVE)
    monkeypatch.setattr(network, "input_size", lambda aspect: (56, 56))
    model, tokens = Model(network), Tokens.initial(network)
    model.use_tokens(replace(tokens, tensors={name: x.detach() for name, x in tokens.tensors.items()}), "random")
    return model


def test_windows_go_where_the_depth_is(window):
    true = [view for view in read_scene(DRIVE).views if view.index in (10, 11)]
    assert [(view.camera, view.fisheye) for view in window.views] == [(x.camera, x.camera != "front") for x in true]
    np.testing.assert_array_equal([view.pose for view in window.views], [view.world_from_camera for view in true])
    np.testing.assert_array_equal(window.views[1].depth, true[1].depth())
    assert window.views[4].depth is None


def test_windows_are_spread_and_a_short_input_is_one(tmp_path):
    scene = short_drive(tmp_path, 7, ["front"])
    poses = [view.world_from_camera for view in read_scene(scene).views]
    windows = read_windows(scene, Distillation(), instants=2, count=2)
    np.testing.assert_array_equal([[view.pose for view in x.views] for x in windows], [poses[:2], poses[4:6]])
    assert [len(x.views) for x in read_windows(scene, Distillation(), instants=9, count=2)] == [7]


def test_a_fast_camera_is_thinned_out_so_that_it_moves_within_a_window(tmp_path):
    for name in ("rgb", "depth"):
        (tmp_path / name).mkdir()
    stamps = [f"{1305031102 + frame / 30:.6f}" for frame in range(20)]
    for stamp in stamps:
        write_image(tmp_path / "rgb" / f"{stamp}.png", texture(size=(64, 48)))
    (tmp_path / "groundtruth.txt").write_text("".join(f"{t} {n} 0 0 0 0 0 1\n" for n, t in enumerate(stamps)))
    (window,) = read_windows(tmp_path, Distillation(), instants=4, count=8)
    assert [view.pose[0, 3] for view in window.views] == [0, 6, 12, 18]


def test_the_truth_scores_full_marks(window):
    expected = {POSE: 1, DEPTH: 0, CHAMFER: 0, FIELD: 1, RAYS: 0, COVERED: 1}
    assert figures(window, truth_of(window)) == pytest.approx(expected, abs=1e-4)


def test_only_the_judged_views_count_and_a_gap_is_not_free(window):
    answer = truth_of(window)
    answer.poses[0] = np.eye(4)
    answer.depth[1][:, :256] = np.nan
    assert figures(window, answer)[POSE] == pytest.approx(20 / 30, abs=0.02)
    wide = figures(window, answer, lambda view: view.fisheye)
    assert (wide[POSE], wide[DEPTH]) == pytest.approx((1, 0), abs=1e-4)
    assert wide[COVERED] == pytest.approx(0.75, abs=0.05)
    assert wide[CHAMFER] > 0.1


def test_figures_without_labels_are_left_out(window):
    bare = Window([replace(view, pose=None, depth=None) for view in window.views])
    assert set(figures(bare, truth_of(window))) == {FIELD, RAYS}


@pytest.mark.parametrize("name", LENSES)
def test_each_lens_sees_180_degrees_of_the_same_world(window, name):
    lens, source = LENSES[name], window.views[1]
    edges = lens.project(np.array([[1, 0, 0.01], [-1, 0, 0.01]]))
    assert edges[:, 0] == pytest.approx([lens.width - 0.5, -0.5], abs=6)
    # The source's range is its rays' x, so the new view's must be that of its own.
    view = through(replace(source, depth=source.lens.rays()[..., 0]), lens)
    assert np.nanmax(abs(view.depth - lens.rays()[..., 0])) < 0.01
    assert view.imaged.mean() == pytest.approx(np.pi / 4, abs=0.04)
    assert through(window.views[0], lens) is None


@pytest.mark.parametrize("percent", STRENGTHS)
def test_strength_is_how_much_closer_the_corner_is_than_a_pinholes(percent):
    lens = STRENGTHS[percent]
    angle = np.radians(degrees_between(lens.unproject(np.array([-0.5, -0.5])), np.array([0, 0, 1])))
    radius = np.hypot(lens.width, lens.height) / 2
    assert radius / (lens.focal * np.tan(angle)) == pytest.approx(1 - percent / 100, abs=1e-3)
    assert lens.is_fisheye == (percent > 30)


@pytest.mark.parametrize("backbone", ["mapanything", "vggt", "pi3"])
def test_even_attention_gives_the_tokens_their_share_of_the_keys(window, backbone, monkeypatch):
    model = tiny(backbone, monkeypatch)
    for block in model.network.encoder.blocks:
        for parameter in block.attn.qkv.parameters():
            parameter.zero_()
    found = probed(model, Method("random", model.token_set), window.views[1], partial(token_share, Kind.FISHEYE))
    keys = 16 + 1 + model.network.encoder.spec.registers + 8
    np.testing.assert_allclose(found["Encoder"], np.full((12, 4, 4, 1), 8 / keys), rtol=1e-5)
    assert len(found["Trunk"]) == len(model.network.trunk) // 2


def test_another_l0_moves_the_tokens_and_changes_nothing_else(window):
    model, images = fisheye3r_ros.load("compact", tokens="none"), [window.views[0].image]
    before = model(images).depth[0]
    with ablations.split_at(model, 3):
        assert len(model.network.adapted_blocks()) == 9 + 8
        np.testing.assert_array_equal(model(images).depth[0], before)
    assert len(model.network.adapted_blocks()) == 3 + 8


def test_names_stay_text(tmp_path):
    rows = [{"Input": "a|b $\\x$", "Method": "_m", POSE: 0.5}, {"Input": "c", "Method": "_m", DEPTH: np.nan}]
    Result(rows, bars(rows, "Input", "Method", PAPER)).write(tmp_path / "x", {})
    assert (tmp_path / "x.md").read_text().splitlines()[2] == r"| a\|b $\x$ | _m     | 0.500       |        |"
    assert json.loads((tmp_path / "x.json").read_text())["rows"] == [rows[0], {"Input": "c", "Method": "_m"}]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--experiments", "lens"], "Choose from: accuracy, schemes"),
        (["--train", DRIVE], "both scored and learnt from"),
        (["--compare", "mine=nowhere"], "no token file nowhere"),
        ([], "accuracy.json exists"),
    ],
)
def test_mistakes_are_refused_before_any_work(tmp_path, arguments, message):
    (tmp_path / "accuracy.json").write_text("mine")
    before = snapshot(tmp_path)
    result = fisheye3r("eval", DRIVE, "--out", tmp_path, *arguments, before="import sys; sys.modules['torch'] = None")
    assert result.returncode == 1
    assert message in result.stderr
    assert snapshot(tmp_path) == before


def test_an_experiment_that_the_input_cannot_serve_is_refused_by_name_and_left_out_of_all(tmp_path, monkeypatch):
    monkeypatch.setattr(run, "choose_model", lambda config: tiny("pi3", monkeypatch))
    plan = Plan([short_drive(tmp_path / "in", 1, ["front"])], tmp_path / "out", ["accuracy", "k"])
    with pytest.raises(Fisheye3RError, match=r"k needs a fisheye camera and input to learn from \(--train\)"):
        next(run.evaluate(plan, Distillation()))
    assert list(dict(run.evaluate(replace(plan, experiments=["all"]), Distillation()))) == ["accuracy", "schemes"]


@pytest.mark.slow
def test_the_command_shows_what_the_shipped_tokens_gain(tmp_path):
    said = succeed("eval", DRIVE, "--out", tmp_path, "--instants", 1, "--cameras", "left")
    unadapted, adapted = json.loads((tmp_path / "accuracy.json").read_text())["rows"]
    assert adapted[RAYS] < 7 < 15 < unadapted[RAYS]
    assert adapted[CHAMFER] < 0.7 * unadapted[CHAMFER]
    assert (tmp_path / "accuracy.md").read_text() in said
    assert read_image(tmp_path / "accuracy.png").std() > 10


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backbone", "names"),
    [
        ("mapanything", ["schemes", "k"]),
        ("vggt", ["rig", "lenses", "attention", "embedding"]),
        ("pi3", ["classifier", "l0"]),
    ],
)
def test_experiments_run_on_the_large_backbones(tmp_path, monkeypatch, backbone, names):
    model = tiny(backbone, monkeypatch)
    monkeypatch.setattr(run, "choose_model", lambda config: model)
    monkeypatch.setattr("fisheye3r_ros.training.distillation.camera_types.PHOTOGRAPHS", 4)
    monkeypatch.setattr("fisheye3r_ros.training.distillation.camera_types.OWN_FRAMES", 2)
    monkeypatch.setattr("fisheye3r_ros.jobs.evaluate.scores.CLOUD_POINTS", 500)
    training = [str(short_drive(tmp_path / "train", 6, ["front", "left"]))] * bool({"k", "l0"} & set(names))
    config = Distillation().updated({"inputs": training, "steps": 1, "views": 4, "image_topics": "front,left"})
    plan = Plan([short_drive(tmp_path / "in", 2)], tmp_path / "out", names, instants=2)
    results = {name: result.rows for name, result in run.evaluate(plan, config)}

    assert len(list(plan.out.iterdir())) == 3 * len(names)
    assert all(
        np.isfinite(x) for rows in results.values() for row in rows for x in row.values() if isinstance(x, float)
    )
    if rows := results.get("schemes"):
        perspective = [{name: row[name] for name in PAPER} for row in rows if row["Views"] == "Perspective"]
        assert perspective == [perspective[0]] * 7
        assert len({row[CHAMFER] for row in rows if row["Views"] == "Fisheye"}) > 4
    if rows := results.get("k"):
        assert len({row[CHAMFER] for row in rows}) == 5
    if rows := results.get("l0"):
        assert [row["L0"] for row in rows] == [6, 12, 18]
