"""The authors' files and their pass, on stand-in weights, and the prompts."""

import shutil
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
import torch
from diffusers import WanTransformer3DModel
from genception_stand_in import FIXTURE, clip, embedding, noise, write_authors_files

from fisheye3r_ros import genception
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.genception import prompts, published
from fisheye3r_ros.genception.network import Network
from fisheye3r_ros.genception.storage import save_pipeline

THEIRS = np.load(FIXTURE)
TRANSFORMER = "genception_1.3b_transformer.npz"
load = partial(genception.load, device="cpu", precision="float32")


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_authors_files(tmp_path_factory.mktemp("authors"))


@pytest.fixture(scope="module")
def seen(folder):
    return load(folder)(clip())


def gap(ours, name):
    return abs(np.asarray(ours) - THEIRS[name]).max()


def test_the_whole_pass_is_the_authors(seen):
    assert gap(seen.latents, "latents") < 1e-4
    assert gap(seen.pipeline.predict(seen.latents, prompts.DEPTH), "answer") < 1e-4
    assert gap(seen.video(prompts.DEPTH)[:, 1::3, 1::3], "video") < 1e-4
    tokens = seen.keypoints(prompts.DEPTH)
    assert gap(tokens["token1"], "token1") < 1e-4
    assert gap(tokens["keypoints3d"], "token2") < 1e-4


def test_images_are_resized_as_the_authors_do(seen):
    big = (128 + 60 * noise("big", (1, 50, 90, 3))).clip(0, 255).astype(np.uint8)
    assert gap(seen.pipeline.fitted(big / np.float32(255))[:, 1::3, 1::3], "resized") < 1e-4


def test_wans_own_vae_is_not_the_authors(tmp_path):
    plain = load(write_authors_files(tmp_path / "plain", authors_vae=False))
    assert gap(plain(clip()).latents, "latents") > 0.01
    assert gap(plain.decode(torch.tensor(THEIRS["answer"]))[0, :, 1::3, 1::3], "video") > 0.01


def test_read_only_tokens_leave_the_dense_output_alone_and_others_do_not(seen, tmp_path):
    network, text = seen.pipeline.network, torch.tensor(embedding())
    stock = WanTransformer3DModel(**network.card.transformer)
    stock.load_state_dict(network.wan.state_dict())
    with torch.no_grad():
        alone, with_tokens = (network(seen.latents, text, sparse=sparse).latents for sparse in (False, True))
        assert (alone + stock(seen.latents, torch.zeros(1), text).sample).abs().max() < 1e-5
    assert (with_tokens - alone).abs().max() < 1e-5
    read_back = load(write_authors_files(tmp_path / "one group", total_token_num_lst="_36"))
    answer = read_back.predict(seen.latents, prompts.DEPTH)
    assert gap(answer, "answer_read_back") < 1e-4
    assert (answer - alone).abs().max() > 0.1


def test_half_precision_stays_close(folder):
    half = load(folder, precision="bfloat16")
    assert half.network.wan.blocks[0].ffn.net[2].weight.dtype == torch.bfloat16
    assert 0 < gap(half.predict(torch.tensor(THEIRS["latents"]), prompts.DEPTH), "answer") < 0.15


def test_a_single_image_is_repeated(seen):
    image = clip()[0]
    single = seen.pipeline(image)
    assert single.depth().shape == (1, 32, 48)
    assert torch.equal(single.latents, seen.pipeline([image] * 5).latents)


@pytest.mark.parametrize(("size", "gibibytes"), [("1.3b", 2.7), ("14b", 26.7)])
def test_the_published_configurations_have_the_published_sizes(folder, tmp_path, size, gibibytes):
    shutil.copytree(folder / "vae", tmp_path / "vae")
    card = published.read_card(tmp_path / f"genception_{size}_transformer.npz")
    with torch.device("meta"):
        network = Network(card)
    assert card.heads == {"token1": [13, 1], "keypoints3d": [33, 3]}
    assert 2 * sum(x.numel() for x in network.parameters()) / 2**30 == pytest.approx(gibibytes, abs=0.1)


def test_our_own_file_holds_the_whole_model(seen, tmp_path):
    save_pipeline(seen.pipeline, tmp_path / "model.safetensors")
    assert gap(load(tmp_path / "model.safetensors")(clip()).video(prompts.DEPTH)[:, 1::3, 1::3], "video") < 5e-3
    (tmp_path / "plain").touch()
    assert (tmp_path / "model.safetensors").stat().st_mode == (tmp_path / "plain").stat().st_mode


def cut_short(folder):
    (folder / TRANSFORMER).write_bytes((folder / TRANSFORMER).read_bytes()[:5000])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (cut_short, "cannot read .*_transformer.npz"),
        (lambda folder: np.savez(folder / TRANSFORMER), "tensors are missing"),
        (lambda folder: (folder / "genception_1.3b_config.json").write_text('{"text_dim": 24}'), "configuration says"),
        (lambda folder: (folder / "genception_1.3b_config.json").write_text("<html>"), "cannot read"),
        (lambda folder: shutil.rmtree(folder / "vae"), "needs vae/diffusion_pytorch_model.safetensors"),
        (lambda folder: (folder / TRANSFORMER).unlink(), "not found: give 1.3b, 14b, small"),
        (lambda folder: np.save(folder / "prompt_embeddings/depth.npy", np.ones((7, 9))), r"\(tokens, 24\)"),
    ],
)
def test_what_is_wrong_with_the_files_is_named(tmp_path, spoil, message):
    spoil(folder := write_authors_files(tmp_path / "weights"))
    with pytest.raises(Fisheye3RError, match=message):
        load(folder)


def test_the_authors_files_are_downloaded_once(folder, tmp_path, monkeypatch):
    site = tmp_path / "site"
    shutil.copytree(folder / "prompt_embeddings", site / "assets" / "genception_prompt_embeddings")
    (site / "assets" / "genception_prompt_embeddings" / "raymap.npy").unlink()  # the text encoder can make up for it
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site)) as server:
        monkeypatch.setattr(published, "URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            with pytest.raises(Fisheye3RError, match=r"cannot download .*config.json.*'small'"):
                load()
            shutil.copytree(folder, site / "checkpoints" / "genception")
            load()
        finally:
            server.shutdown()
    assert gap(load().predict(torch.tensor(THEIRS["latents"]), prompts.DEPTH), "answer") < 1e-4


def write_text_encoder(folder):
    """A narrow UMT5, laid out as Wan's repository is."""
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast, UMT5Config, UMT5EncoderModel

    words = Tokenizer(models.WordLevel({word: i for i, word in enumerate(["_", "?", "a", "man", "dog"])}, "?"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=words, pad_token="_").save_pretrained(folder / "tokenizer")
    config = UMT5Config(vocab_size=5, d_model=24, d_kv=8, d_ff=16, num_layers=1, num_heads=2)
    UMT5EncoderModel(config).save_pretrained(folder / "text_encoder")


def test_the_text_encoder_loads_only_for_a_new_prompt(seen, tmp_path):
    write_text_encoder(tmp_path / "wan")
    card = replace(seen.pipeline.card, text_encoder=str(tmp_path / "wan"), prompt_length=6)
    first = prompts.Prompts(card, {})
    assert first["a man"].any(1).tolist() == [True, True, False, False, False, False]
    with pytest.raises(Fisheye3RError, match="over this model's 6 tokens"):
        first["a dog " * 4]
    shutil.rmtree(tmp_path / "wan")
    later = prompts.Prompts(card, {})
    assert torch.equal(later[" a\n man "], first["a man"])
    with pytest.raises(Fisheye3RError, match="'a dog' needs the text encoder"):
        later["a dog"]
    np.save(tmp_path / "a dog.npy", embedding("dog"))
    assert later[str(tmp_path / "a dog.npy")].tolist() == embedding("dog")[0].tolist()
