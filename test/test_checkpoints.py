"""Loading weights and tokens: from files, from folders, and from a hub that runs on this machine."""

import hashlib
import logging
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch
from huggingface_hub import constants
from safetensors.torch import load_file, save_file
from stand_ins import NETWORKS, assert_identical, noise, stand_in, write_stand_in

from fisheye3r_ros import load
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.models.model import Model
from fisheye3r_ros.models.readers import Kind
from fisheye3r_ros.models.tokens import Tokens, fingerprint

IMAGES = noise((28, 28), (28, 28))
OLD, NEW = "a" * 40, "b" * 40
CPU = {"device": "cpu", "precision": "float32"}


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return write_stand_in("mapanything_v1", tmp_path_factory.mktemp("weights") / "model.safetensors")


@pytest.fixture(scope="module")
def other_weights(tmp_path_factory):
    return write_stand_in("mapanything_v1", tmp_path_factory.mktemp("weights") / "model.safetensors", seed=1)


@pytest.fixture(scope="module")
def tokens():
    return Tokens.initial(stand_in("mapanything_v1"))


@pytest.fixture
def hub(weights, other_weights, tmp_path, monkeypatch):
    """`lab/net` holds `other_weights` now and held `weights` before. `lab/gated` is gated."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            server.requests += 1
            _, _, name, _, revision, *_ = self.path.split("/")
            body = (weights if revision == OLD else other_weights).read_bytes() if name == "net" else b""
            self.send_response({"net": 200, "gated": 401}.get(name, 404))
            if name != "net":
                self.send_header("X-Error-Code", "GatedRepo" if name == "gated" else "RepoNotFound")
            self.send_header("X-Repo-Commit", OLD if revision == OLD else NEW)
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = 0
        address = f"http://127.0.0.1:{server.server_port}"
        for name, value in {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("configuration", NETWORKS)
def test_a_folder_loads_as_the_network_that_was_saved(configuration, tmp_path):
    write_stand_in(configuration, tmp_path / "model.safetensors")
    model = load(configuration.removesuffix("_v1"), tmp_path, **CPU)
    assert_identical(model(IMAGES, resize=False), Model(stand_in(configuration))(IMAGES, resize=False))


def test_tokens_follow_their_weights_through_formats_and_precisions(weights, tokens, tmp_path):
    torch.save({name: tensor.half() for name, tensor in load_file(weights).items()}, tmp_path / "net.pt")
    tokens.write(tmp_path / "tokens")
    model = load(weights=tmp_path, tokens=tmp_path / "tokens", device="cpu", precision="bfloat16")
    assert (model.name, model.tokens) == ("mapanything", str(tmp_path / "tokens"))
    block = model.network.trunk[5]
    assert (block.attn.qkv.weight.dtype, block.norm1.weight.dtype) == (torch.bfloat16, torch.float32)
    assert torch.equal(block.tokens[Kind.FISHEYE], tokens.tensors["trunk.5"])


def test_the_fingerprint_never_changes():
    """Token files in use hold it."""
    network = stand_in("pi3")
    for index, block in enumerate(network.adapted_blocks().values()):
        weight = block.attn.qkv.weight
        weight.copy_((torch.arange(weight.numel()) % (index + 3) - 1.5).view_as(weight))
    assert fingerprint(network) == "e0868af61b162c71"


def test_tokens_for_other_weights_or_from_a_later_release_are_refused(weights, other_weights, tokens, tmp_path):
    tokens.write(path := tmp_path / "tokens.safetensors")
    with pytest.raises(Fisheye3RError, match="made for other weights"):
        load("mapanything", other_weights, path, **CPU)
    with pytest.raises(Fisheye3RError, match="tokens for mapanything, not vggt"):
        load("vggt", tokens=path, **CPU)
    with pytest.raises(Fisheye3RError, match="not a token file"):
        load("mapanything", weights, weights, **CPU)
    with pytest.raises(Fisheye3RError, match=r"cannot read tokens.*absent"):
        load("mapanything", weights, tmp_path / "absent", **CPU)
    save_file({}, path, {"format_version": "3"})
    with pytest.raises(Fisheye3RError, match=r"format 3.*upgrade"):
        load("mapanything", weights, path, **CPU)


def test_missing_unexpected_and_misshapen_tensors_are_named(weights, tmp_path):
    state = load_file(weights) | {"extra.weight": torch.ones(2), "fusion_norm_layer.bias": torch.ones(3)}
    del state["encoder.blocks.23.mlp.fc1.bias"]
    save_file(state, tmp_path / "model.safetensors")
    message = r"missing.*encoder\.blocks\.23\.mlp\.fc1\.bias.*unexpected.*extra\.weight.*fusion_norm_layer\.bias \[3\]"
    with pytest.raises(Fisheye3RError, match=message):
        load("mapanything", tmp_path, **CPU)
    with pytest.raises(Fisheye3RError, match="missing tensors register_token"):
        load("pi3", weights, **CPU)


def test_files_that_are_no_checkpoint_are_named(weights, tmp_path):
    with pytest.raises(Fisheye3RError, match=r"has no model\.safetensors"):
        load("mapanything", tmp_path, **CPU)
    with pytest.raises(Fisheye3RError, match="not found"):
        load("mapanything", "folder/absent.pt", **CPU)
    with pytest.raises(Fisheye3RError, match=r"unknown backbone 'dust3r'.*vggt \(CC BY-NC"):
        load("dust3r")
    (tmp_path / "cut.safetensors").write_bytes(weights.read_bytes()[:-1000])
    torch.save({"code": tmp_path}, tmp_path / "objects.pt")
    torch.save([1, 2], tmp_path / "list.pt")
    for name in ("cut.safetensors", "objects.pt", "list.pt"):
        with pytest.raises(Fisheye3RError, match=f"cannot read .*{name}"):
            load("mapanything", tmp_path / name, **CPU)


def test_a_download_states_its_size_and_later_starts_need_no_network(hub, weights, caplog):
    with caplog.at_level(logging.INFO, "fisheye3r_ros"):
        assert load(weights="lab/net", **CPU).network.source.revision == NEW
    assert f"Downloading lab/net ({weights.stat().st_size / 1e6:.0f} MB" in caplog.text
    hub.requests = 0
    assert load("mapanything", "lab/net", **CPU).network.source.revision == NEW
    assert hub.requests == 0


def test_tokens_fetch_the_revision_that_they_were_made_for(hub, tokens, tmp_path):
    replace(tokens, hub_id="lab/net", revision=OLD).write(tmp_path / "tokens")
    assert load(tokens=tmp_path / "tokens", **CPU).network.source.revision == OLD
    hub.requests = 0
    assert Tokens.initial(load(tokens=tmp_path / "tokens", **CPU).network).revision == OLD
    assert hub.requests == 0


def test_hub_failures_say_what_to_do(hub, monkeypatch):
    with pytest.raises(Fisheye3RError, match=r"gated: accept its terms at https://huggingface\.co/lab/gated"):
        load("vggt", "lab/gated", **CPU)
    with pytest.raises(Fisheye3RError, match="neither a local path nor on the hub"):
        load("vggt", "lab/typo", **CPU)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(Fisheye3RError, match=r"cannot download facebook/VGGT-1B .*fisheye3r fetch"):
        load("vggt", **CPU)
