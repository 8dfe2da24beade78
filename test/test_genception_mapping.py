"""GenCeption as a backbone: its geometry from true answers, and the small model in the command and the node."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch  # noqa: F401
from commands import fisheye3r, path_error, read_points, read_report, succeed

import fisheye3r_ros
from fisheye3r_ros.config import MappingConfig, ModelConfig
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats import scene_bag
from fisheye3r_ros.genception import codecs, prompts, raymap
from fisheye3r_ros.genception.card import Card
from fisheye3r_ros.genception.predictor import Genception
from fisheye3r_ros.geometry.grids import resized
from fisheye3r_ros.geometry.lens import KannalaBrandt, Pinhole, fit_lens
from fisheye3r_ros.geometry.metrics import degrees_between
from fisheye3r_ros.geometry.transforms import compose, from_step, invert, length, normalised, stretched, to_step
from fisheye3r_ros.jobs.choose_model import choose_model, load_predictor
from fisheye3r_ros.mapping.mapper import Mapper
from fisheye3r_ros.samples import load_sample

PINHOLE, FISHEYE = Pinhole(160, 120, 110, 110, 79.5, 59.5), KannalaBrandt(240, 200, 75, 75, 119.5, 99.5)
POSES = from_step(np.arange(1, 8)[:, None] * np.array([0.05, 0, 0.2, 0.02, 0.06, 0]))
RADIUS, PERSON = 5, normalised(np.array([0.3, 0, 1]))


def photograph(lens, index):
    """Each pixel's colour is its direction in the world, and fades with the frame's number."""
    return codecs.as_bytes(codecs.encode_directions(lens.rays() @ POSES[index, :3, :3].T * (1 - 0.05 * index)))


def ranges(directions, index):
    """From inside a sphere."""
    centre = POSES[index, :3, 3]
    along = directions @ centre
    return np.sqrt(along**2 + RADIUS**2 - centre @ centre) - along


class Oracle:
    """A pipeline that reads such photographs, and answers with the truth in the codecs' colours."""

    card, device = Card({}, {}, height=32, width=48, frames=5), "cpu"
    prompts = prompts.Prompts(card, dict.fromkeys([prompts.DEPTH, prompts.RAYMAP, prompts.NORMALS, "a person"]))

    def __init__(self):
        self.asked = []

    def __call__(self, images):
        colours = np.array([resized(image / np.float32(127.5) - 1, (32, 48)) for image in images])
        lit = (colours > -0.99).any(-1) & (length(colours) < 1.02)
        indices = [round((1 - np.median(length(x[where]))) / 0.05) for x, where in zip(colours, lit, strict=True)]
        poses, lens = zip(*map(self._camera, normalised(colours), lit, indices), strict=True)
        poses, rays = np.array(poses), lens[0].rays()
        world = rays @ poses[:, None, :3, :3].swapaxes(-1, -2)
        reach = np.array(list(map(ranges, world, indices)))
        unit = np.median(reach * rays[..., 2])
        videos = {
            prompts.DEPTH: codecs.encode_depth(reach * rays[..., 2] / unit),
            prompts.RAYMAP: raymap.encode_raymap(stretched(poses, 1 / unit), rays),
        }
        inwards = -(poses[:, None, None, :3, 3] + reach[..., None] * world) / RADIUS
        return SimpleNamespace(
            frames=len(images),
            video=videos.get,
            normals=lambda: self.asked.append("normals") or inwards @ poses[:, None, :3, :3],
            mask=lambda _phrase: degrees_between(world, PERSON) < 12,
        )

    @staticmethod
    def _camera(directions, lit, index):
        ahead = normalised(directions[15:17, 23:25].sum((0, 1)))
        right = normalised((directions[15:17, 30:36] - directions[15:17, 12:18]).sum((0, 1)))
        turn = np.column_stack([right, np.cross(ahead, right), ahead])
        x, y = np.moveaxis((directions @ turn)[..., :2] / (directions @ turn)[..., 2:], -1, 0)
        fx, fy = 23 / (x[15, 35] - x[15, 12]), 15 / (y[23, 23] - y[8, 23])
        return compose(turn, POSES[index, :3, 3]), Pinhole(48, 32, fx, fy, 23.5, 15.5)


def oracle_model(*keep_out):
    guide = SimpleNamespace(signature=lambda image: image.mean((0, 1)))
    return Genception(Oracle(), keep_out, lambda: guide)


@pytest.mark.parametrize("calibrated", [True, False])
def test_interleaved_cameras_come_out_as_clips_of_any_length(calibrated):
    lenses, cameras = [PINHOLE, FISHEYE] * 7, ["front", "wide"] * 7
    images = [photograph(lens, index // 2) for index, lens in enumerate(lenses)]
    given = lenses if calibrated else [None, FISHEYE] * 7
    found, _ = oracle_model().in_clips(cameras, images, fisheye=[False, True] * 7, lenses=given)
    assert found.is_fisheye.tolist() == [False, True] * 7
    assert fit_lens(found.rays[0], 160, 120, fisheye=False).fx == pytest.approx(110, rel=0.02)
    for first, lens in enumerate([PINHOLE, FISHEYE]):
        own = found[first::2]
        true = [ranges(lens.rays(*own.depth[0].shape) @ POSES[i, :3, :3].T, i) for i in range(7)]
        ratios = np.array(true) / np.array(own.depth)
        scale = np.median(ratios[np.array(own.valid)])
        assert np.mean(own.valid) > 0.8
        assert np.quantile(abs(ratios / scale - 1)[np.array(own.valid)], 0.95) < 0.03
        gaps = to_step(invert(invert(POSES[0]) @ POSES) @ stretched(own.poses, scale))
        assert np.degrees(length(gaps[:, 3:])).max() < 1
        assert length(gaps[:, :3]).max() < 0.08


@pytest.mark.parametrize("lens", [PINHOLE, FISHEYE])
def test_layers_lie_on_the_image_and_wait_until_asked_and_a_mask_keeps_pixels_out(lens):
    model = oracle_model("a person")
    found, layers = model.in_clips(["camera"] * 2, [photograph(lens, 0), photograph(lens, 1)], lenses=[lens] * 2)
    assert not model.pipeline.asked
    world = lens.rays() @ POSES[1, :3, :3].T
    inwards = -(POSES[1, :3, 3] + ranges(world, 1)[..., None] * world) @ POSES[1, :3, :3]
    assert np.median(degrees_between(codecs.decode_directions(layers[1]["normals"]() / 255), inwards)) < 2
    mask, off_the_person = layers[1]["mask"](), degrees_between(world, PERSON)
    assert (mask[off_the_person < 8] == 255).all()
    assert not mask[off_the_person > 16].any()
    off_the_person = resized(off_the_person, found.valid[1].shape)
    assert not found.valid[1][off_the_person < 12].any()
    assert found.valid[1][(off_the_person > 22) & (off_the_person < 35)].all()


def test_what_it_cannot_do_is_refused():
    assert oracle_model().layers == ("normals",)
    refusals = {
        "refine, which joins them": partial(Mapper, oracle_model(), ["a", "b"], MappingConfig(refine=False)),
        "as a clip, and these have the sizes": partial(oracle_model(), [photograph(x, 0) for x in (PINHOLE, FISHEYE)]),
        "keep_out needs the backbone genception": partial(load_predictor, ModelConfig(keep_out=("a person",))),
        "takes no calibration tokens": partial(fisheye3r_ros.load, "genception", "small", "tokens.safetensors"),
        "serves only map, eval and the node": partial(choose_model, ModelConfig("genception")),
    }
    for message, attempt in refusals.items():
        with pytest.raises(Fisheye3RError, match=message):
            attempt()


def write_drive(path, instants):
    scene = load_sample("drive")
    views = [view for view in scene.views if view.index < instants]
    scene_bag.write_bag(type(scene)(**vars(scene) | {"views": views}), path, calibrated=True)
    return views


@pytest.mark.slow
def test_without_the_extra_one_line_says_what_to_install(tmp_path):
    write_drive(tmp_path / "bag", 2)
    hidden = "import sys; sys.modules['diffusers'] = None"
    result = fisheye3r("map", tmp_path / "bag", "--out", tmp_path / "map", "--backbone", "genception", before=hidden)
    assert result.returncode == 1
    assert result.stderr.splitlines() == [
        "Error: genception needs diffusers: in the project's folder, run pip install '.[genception]'"
    ]


@pytest.mark.slow
def test_the_small_model_maps_a_rig_of_two_fisheyes_and_a_pinhole(tmp_path):
    views = write_drive(tmp_path / "bag", 10)
    options = "--backbone", "genception", "--weights", "small", "--keep-out", "foreground"
    succeed("map", tmp_path / "bag", "--out", tmp_path / "map", *options)
    report = read_report(tmp_path / "map")
    assert report["backbone"] == "genception"
    assert {name: (x["fisheye"], x["placed"]) for name, x in report["cameras"].items()} == {
        "front": (False, 10),
        "left": (True, 10),
        "right": (True, 10),
    }
    assert path_error(tmp_path / "map", [view for view in views if view.camera == "front"])[0] < 0.02
    assert len(read_points(tmp_path / "map")) > 2000


@pytest.mark.slow
def test_the_node_publishes_normals_and_masks(tmp_path):
    pytest.importorskip("rclpy", reason="needs ROS 2")
    from node_support import drive, probing, recorded, replay
    from sensor_msgs.msg import Image

    from fisheye3r_ros.formats.messages import stamp_of

    scene = drive(4)
    with probing() as probe:
        normals, masks = (probe.listen(Image, f"/fisheye3r/{topic}") for topic in ("front/normals", "left/mask"))
        replay(probe, tmp_path, recorded(scene), backbone="genception", weights="small")
    assert (normals[-1].encoding, masks[-1].encoding) == ("rgb8", "mono8")
    assert stamp_of(normals[-1]) in {view.stamp for view in scene.views}
    assert set(masks[-1].data) <= {0, 255}
    picture = np.reshape(normals[-1].data, (normals[-1].height, normals[-1].width, 3))
    road = codecs.decode_directions(picture[-len(picture) // 8 :] / 255)
    assert np.median(degrees_between(road, np.array([0, -1, 0]))) < 25
