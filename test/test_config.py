from dataclasses import fields

import pytest

from fisheye3r_ros.config import Config, load_config, settings
from fisheye3r_ros.errors import Fisheye3RError

PLAIN = "window: 6\nrefine: false\nfisheye_cameras: [no, 007]\nmax_voxels: 1e5\n"


def nested(text, *keys):
    for key in reversed(keys):
        text = f"{key}:\n" + "".join(f"  {line}\n" for line in text.splitlines())
    return text


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8", **flags):
        (tmp_path / "settings.yaml").write_bytes(text.encode(encoding))
        return load_config(tmp_path / "settings.yaml", **flags)

    return load


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (PLAIN, "utf-8"),
        (PLAIN.replace("\n", "\r\n"), "utf-8-sig"),
        (PLAIN.replace("6", '"6"').replace("false", "No"), "utf-16"),
        (nested(PLAIN + "use_sim_time: true", "/**", "ros__parameters"), "utf-8"),
        (
            nested(PLAIN, "robot", "fisheye3r", "ros__parameters") + nested("rate: 3", "other", "ros__parameters"),
            "utf-8",
        ),
        (
            nested(PLAIN, "/a/fisheye3r", "ros__parameters") + nested("window: 9\nx: 1", "/**", "ros__parameters"),
            "utf-8",
        ),
    ],
)
def test_every_form_of_a_file_gives_the_same_settings(load, text, encoding):
    mapping = load(text, encoding).mapping
    assert (mapping.window, mapping.refine, mapping.max_voxels) == (6, False, 100_000)
    assert mapping.fisheye_cameras == ("no", "007")


def test_null_is_the_default(load):
    assert load("weights: null\nwindow: ~") == Config()


def test_flags_win(load):
    config = load(PLAIN, refine=True, window=None, image_topics="left, right")
    assert (config.mapping.refine, config.mapping.window, config.input.image_topics) == (True, 6, ("left", "right"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("voxelsize: 1", "Unknown setting 'voxelsize'. Did you mean 'voxel_size'"),
        ("window: 1", "'window' must be a whole number of at least 2, not '1'"),
        ("window: 4000", "'window' must be a whole number of at most 128, not '4000'"),
        ("voxel_size: -1", "must be a number of at least 0"),
        ("window: 2.5", "whole number"),
        ("voxel_size: 0,05", "must be a number"),
        ("voxel_size: nan", "must be a number"),
        ("refine: maybe", "true or false"),
        ("window: 3\nwindow: 4", "line 2.*'window' is given twice"),
        ("window: 3\n\trefine: no", "line 2"),
        ("window: 3\nrefine:\xa0no\n", "no-break spaces"),
        ("- window", "name: value"),
        (nested(PLAIN, "fisheye", "ros__parameters"), "No parameters for 'fisheye3r'.*fisheye"),
        ("fisheye3r:\n  ros__parameters:\n  window: 3", "'window' stands beside ros__parameters"),
    ],
)
def test_mistakes_are_named(load, text, message):
    with pytest.raises(Fisheye3RError, match=f"settings.yaml.*{message}"):
        load(text)


def test_no_two_groups_share_a_name():
    assert len(settings()) == sum(len(fields(group)) for group in vars(Config()).values())
