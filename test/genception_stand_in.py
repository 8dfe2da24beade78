"""Narrow stand-ins for the authors' files, from a recipe that needs NumPy alone.

data/genception_parity.npz holds the names and shapes of their arrays, and what their JAX code made of these.
"""

import json
import zlib
from pathlib import Path

import numpy as np

FIXTURE = Path(__file__).parent / "data" / "genception_parity.npz"
CONFIG = {
    "num_attention_heads": 2,
    "attention_head_dim": 16,
    "text_dim": 24,
    "freq_dim": 16,
    "ffn_dim": 40,
    "num_layers": 3,
    "height": 32,
    "width": 48,
    "token1_num_frames": 9,
    "token2_num_frames": 9,
    "total_token_num_lst": "_18_9_9",
}
VAE_CONFIG = {"base_dim": 4, "z_dim": 16, "dim_mult": [1, 2, 4, 4], "num_res_blocks": 1}


def noise(name, shape):
    return np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape).astype(np.float32)


def weight(name, shape):
    """Values that bfloat16 holds exactly, of a size at which every layer matters."""
    if name.endswith(("scale.value", "gamma")):
        values = 1 + 0.2 * noise(name, shape)
    elif "kernel" in name:
        values = noise(name, shape) / np.sqrt(np.prod(shape[name.startswith("blocks") : -1]))
    elif name.endswith("weight"):
        values = noise(name, shape) / np.sqrt(np.prod(shape[1:]))
    else:
        values = noise(name, shape) * (1 if "learnable" in name else 0.2)
    return (values.astype(np.float32).view(np.uint32) & 0xFFFF0000).view(np.float32)


def clip():
    return (128 + 60 * noise("clip", (9, 32, 48, 3))).clip(0, 255).astype(np.uint8)


def embedding(name="depth"):
    return noise(name, (1, 7, 24)) * (np.arange(7) < 5)[:, None].astype(np.float32)


def write_authors_files(folder, **changes):
    """As their notebook leaves them, with the transformer in bfloat16, which NumPy stores as opaque bytes."""
    from safetensors.numpy import save_file

    shapes = json.loads(np.load(FIXTURE)["shapes"].item())
    for name in ("vae", "prompt_embeddings"):
        (folder / name).mkdir(parents=True)
    halves = {name: weight(name, shape).view(np.uint32) >> 16 for name, shape in shapes["transformer"].items()}
    np.savez(folder / "genception_1.3b_transformer.npz", **{k: x.astype("u2").view("V2") for k, x in halves.items()})
    (folder / "genception_1.3b_config.json").write_text(json.dumps(CONFIG | changes))
    vae = {name: weight(name, shape) for name, shape in shapes["vae"].items()}
    save_file(vae, folder / "vae" / "diffusion_pytorch_model.safetensors")
    (folder / "vae" / "config.json").write_text(json.dumps(VAE_CONFIG | {"_class_name": "AutoencoderKLWan"}))
    for name in ("depth", "normals", "raymap"):
        np.save(folder / "prompt_embeddings" / f"{name}.npy", embedding(name))
    return folder
