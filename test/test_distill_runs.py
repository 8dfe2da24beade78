"""Whole runs with `compact`: the command, `torchrun`, and the two nodes over DDS."""

import json
import shutil
import signal
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from commands import command, succeed
from distill_support import distilled, panorama_walk, short_drive
from stand_ins import assert_identical

from fisheye3r_ros import load
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.scene_bag import write_bag
from fisheye3r_ros.jobs.distill.scoring import Score
from fisheye3r_ros.models.model import Model
from fisheye3r_ros.models.readers import Kind
from fisheye3r_ros.models.registry import BACKBONES
from fisheye3r_ros.models.tokens import Tokens
from fisheye3r_ros.samples import load_sample
from fisheye3r_ros.training.distillation import camera_types
from fisheye3r_ros.training.distillation.clips import Clip, Keyframe, Source

QUICK = {"backbone": "compact", "tokens": "none", "views": 2}
SHIPPED = Path(BACKBONES["compact"].weights.replace(".safetensors", "-tokens.safetensors"))
slow = pytest.mark.slow


def flags(**settings):
    return [word for name, value in (QUICK | settings).items() for word in (f"--{name}", value)]


def test_better_means_closer_to_the_target_and_no_worse_on_tracks():
    before = Score(0.5, 20, 10)
    assert Score(0.3, 5, 4).beats(before)
    assert Score(0.3, 5, np.nan).beats(before)
    assert not Score(0.3, 5, 15).beats(before)
    assert not before.beats(before)
    assert not Score(np.nan, 5, 4).beats(before)


def test_an_interrupted_run_resumes_to_the_same_tokens_and_asks_the_teacher_once(tmp_path, monkeypatch):
    source, passes, call = short_drive(tmp_path / "in", 4, ["front"]), [], Model.__call__
    monkeypatch.setattr(Model, "__call__", lambda *args, **options: passes.append(1) or call(*args, **options))

    def interrupt(progress):
        if progress.step == 2:
            raise KeyboardInterrupt

    whole = distilled([source], tmp_path / "whole", steps=4, **QUICK)
    assert len(passes) == 2  # one clip to learn from and one held out
    with pytest.raises(KeyboardInterrupt):
        distilled([source], tmp_path / "parts", interrupt, steps=4, **QUICK)
    assert not (tmp_path / "parts").exists()
    steps = []
    parts = distilled([source], tmp_path / "parts", lambda progress: steps.append(progress.step), steps=4, **QUICK)
    assert [step for step in steps if step] == [3, 4]
    assert len(passes) == 4
    assert Tokens.read(parts.path).digest() == Tokens.read(whole.path).digest()
    assert {path.name for path in tmp_path.iterdir()} == {"in", "whole", "whole.png", "parts", "parts.png"}
    improved = replace(whole, before=Score(0.5, 20, 10), after=Score(0.3, 5, 4))
    assert not improved.objection
    assert "Synthetic lenses do not show" in replace(improved, rival="shipped").objection

    # With one type of camera in the input, the classifier stays. Perspective sequences never read the tokens.
    torch.testing.assert_close(Tokens.read(whole.path).classifier, Tokens.read(SHIPPED).classifier)
    images = [view.image() for view in load_sample("drive").views if view.camera == "front"][:2]
    assert_identical(load(tokens=whole.path)(images), load("compact", tokens="none")(images))


@pytest.mark.parametrize(
    ("instants", "settings", "message"),
    [
        (2, {}, "too short or too still"),
        (4, {"fisheye_teacher": False}, "Leave fisheye_teacher on"),
        (4, {"scheme": "sl"}, r"Use sl\+"),
    ],
)
def test_input_that_a_scheme_cannot_learn_from_is_refused_and_leaves_nothing(instants, settings, message, tmp_path):
    with pytest.raises(Fisheye3RError, match=message):
        distilled([short_drive(tmp_path / "in", instants, ["left"])], tmp_path / "tokens", **QUICK, **settings)
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


@slow
def test_tokens_are_not_replaced_by_ones_that_fail_to_beat_them(tmp_path):
    out = Path(shutil.copy(SHIPPED, tmp_path / "tokens"))
    options = QUICK | {"tokens": str(out), "overwrite": True, "steps": 1, "learning_rate": 0}
    outcome = distilled([short_drive(tmp_path / "in", 4, ["front"])], out, **options)
    assert "no better than" in outcome.objection
    assert outcome.path.name == "tokens.rejected"
    assert out.read_bytes() == SHIPPED.read_bytes()


@slow
def test_a_classifier_is_fitted_from_one_camera_type_and_a_wrong_one_is_replaced(monkeypatch):
    monkeypatch.setattr(camera_types, "PHOTOGRAPHS", 96)
    model, drive = load("compact"), load_sample("drive")
    shipped = model.token_set

    def clips(cameras, instants):
        sources = {name: Source(name, Kind(name != "front"), drive.lenses[name], None) for name in cameras}
        views = [view for view in drive.views if view.camera in cameras and view.index in instants]
        return [Clip(tuple(Keyframe(sources[view.camera], view.file) for view in views))]

    wrong = replace(shipped, tensors={name: -x for name, x in shipped.classifier.items()})
    unseen = [view for view in drive.views if view.index in (18, 23)]
    for known, cameras in ((None, ["left"]), (wrong, ["left", "front"])):
        fitted = camera_types.classifier_for(model.network, known, clips(cameras, range(8)), clips(cameras, [12]))
        model.use_tokens(replace(shipped, tensors=shipped.tensors | fitted), "fitted")
        found = model.fisheye_probability([view.image() for view in unseen]) > 0.5
        assert found.tolist() == [view.camera != "front" for view in unseen]


@slow
def test_two_processes_give_the_tokens_of_one_with_the_same_batch(tmp_path):
    source, options = short_drive(tmp_path / "in", 6, ["front"]), {"steps": 3, "precision": "float32"}
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        port = listener.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--no-python"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    arguments = command("distill", source, "--out", tmp_path / "two", *flags(batch=2, **options))
    done = subprocess.run([*torchrun, *arguments], capture_output=True, text=True, check=False, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("Use it with") == 1
    distilled([source], tmp_path / "one", batch=2, **options, **QUICK)
    distilled([source], tmp_path / "half", batch=1, **options, **QUICK)
    one, two, half = (
        torch.cat([x.flatten() for x in Tokens.read(tmp_path / name).tensors.values()])
        for name in ("one", "two", "half")
    )
    assert (one - two).abs().mean() < 1e-3 * (one - half).abs().mean()


@slow
def test_an_uncalibrated_fisheye_alone_is_learnt_through_the_mappers_lens(tmp_path):
    (folder := tmp_path / "left").mkdir()
    for view in load_sample("drive").views:
        if view.camera == "left" and view.index < 10:
            (folder / view.file.name).symlink_to(view.file)
    said = succeed("distill", folder, "--out", tmp_path / "my tokens", *flags(minutes=0.05))
    assert "Camera left has no calibration, so its lens is the mapper's estimate" in said
    assert "Camera left: fisheye" in said
    assert "disagreement with the teacher" in said
    assert f"--tokens '{tmp_path}/my tokens'" in said


@slow
def test_a_panorama_camera_gets_its_own_tokens_and_maps_with_them(tmp_path):
    source, out, config = panorama_walk(tmp_path / "in", 7), tmp_path / "tokens", tmp_path / "config.yaml"
    config.write_text("panorama_cameras: [ball]\n")
    outcome = distilled([source], out, panorama_cameras="ball", backbone="compact", views=2, steps=25)
    assert outcome.after.points < outcome.before.points
    tokens, shipped = Tokens.read(out), Tokens.read(SHIPPED)
    assert tokens.kinds == [Kind.FISHEYE, Kind.PANORAMA]
    torch.testing.assert_close(
        {name: tokens.tensors[name] for name in shipped.tensors}, shipped.tensors, rtol=0, atol=0
    )
    for name, chosen in (("with", ["--tokens", out]), ("without", ["--backbone", "compact"])):
        succeed("map", source, "--out", tmp_path / name, "--config", config, *chosen)
        report = json.loads((tmp_path / name / "report.json").read_text())
        assert report["cameras"]["ball"]["placed"] >= 5
        assert any("tokens for panorama frames" in line for line in report["warnings"]) == (name == "without")


@slow
def test_the_node_distils_from_a_bag_and_the_reconstruction_node_takes_the_tokens_up(tmp_path):
    pytest.importorskip("rclpy", reason="needs ROS 2")
    from node_support import drive, probing
    from rcl_interfaces.srv import GetParameters, SetParameters
    from rclpy.parameter import Parameter
    from sensor_msgs.msg import CompressedImage
    from std_srvs.srv import Trigger

    from fisheye3r_ros.nodes.messages import header

    scene, out = drive(10), tmp_path / "tokens.safetensors"
    scene = replace(scene, views=[view for view in scene.views if view.camera == "left"])
    write_bag(scene, tmp_path / "bag", calibrated=True)
    with probing() as robot, probing() as trainer:
        camera = robot.create_publisher(CompressedImage, "/left/image_raw/compressed", 5)
        robot.start("reconstruction", image_topics="/left/image_raw", tokens="none", fisheye_cameras="left")
        trainer.start("distill", inputs=tmp_path / "bag", out=out, steps=40, hand_to="/fisheye3r", **QUICK)

        def latest(probe, name):
            statuses = [
                status for array in probe.heard["diagnostics"] for status in array.status if status.name == name
            ]
            return {x.key: x.value for status in statuses[-1:] for x in status.values}

        def training():
            return latest(trainer, "fisheye3r_distill: distillation")

        def mapping():
            return latest(robot, "fisheye3r: mapping")

        def call(probe, node, kind, service, **request):
            client = probe.create_client(kind, f"/{node}/{service}")
            probe.wait(client.service_is_ready)
            future = client.call_async(kind.Request(**request))
            probe.wait(future.done)
            return future.result()

        def configure(probe, node, **values):
            parameters = [Parameter(name, value=value).to_parameter_msg() for name, value in values.items()]
            assert all(
                x.successful for x in call(probe, node, SetParameters, "set_parameters", parameters=parameters).results
            )

        def shoot(view):
            windows, message = int(mapping().get("windows", 0)), CompressedImage(header=header("left", view.stamp))
            message.data.frombytes(view.file.read_bytes())
            robot.wait(camera.get_subscription_count)
            camera.publish(message)
            robot.wait(lambda: int(mapping().get("windows", 0)) > windows)

        trainer.wait(lambda: training().get("stage") == "Training")
        assert float(training()["loss"]) > 0 < float(training()["seconds_left"])
        assert not call(trainer, "fisheye3r_distill", Trigger, "start").success
        assert call(trainer, "fisheye3r_distill", Trigger, "cancel").success
        trainer.wait(lambda: training()["state"] == "cancelled")
        shoot(scene.views[0])
        assert "virtual pinhole views" in mapping()["warnings"]

        assert call(trainer, "fisheye3r_distill", Trigger, "start").success
        trainer.wait(lambda: training()["state"] == "done")
        assert "Resuming after step" in trainer.log()
        assert "/fisheye3r now uses it" in trainer.log(), trainer.log()
        robot.wait(lambda: mapping()["tokens"] == str(out))
        shoot(scene.views[1])
        assert "virtual pinhole views" not in mapping()["warnings"]

        # One step from nothing is no match for the tokens that are now in use, and a bad file changes nothing.
        configure(trainer, "fisheye3r_distill", steps=1, out=str(tmp_path / "worse"))
        assert call(trainer, "fisheye3r_distill", Trigger, "start").success
        trainer.wait(lambda: "were not handed on" in trainer.log())
        configure(robot, "fisheye3r", tokens=str(tmp_path / "absent"))
        assert "cannot read tokens" in call(robot, "fisheye3r", Trigger, "load_tokens").message
        kept = call(robot, "fisheye3r", GetParameters, "get_parameters", names=["tokens"]).values[0]
        assert kept.string_value == mapping()["tokens"] == str(out)
        assert trainer.finish(signal.SIGINT) == robot.finish(signal.SIGINT) == 0
