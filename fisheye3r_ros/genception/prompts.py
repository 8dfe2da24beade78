"""Prompts and their embeddings. Each is made once and kept, so the text encoder loads only for a new one."""

from __future__ import annotations

import hashlib
import html
import logging
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.formats.files import atomically
from fisheye3r_ros.genception import require
from fisheye3r_ros.genception.card import Card

logger = logging.getLogger(__name__)

# The first three are the authors' words. They have not published the others, which are ours.
DEPTH, NORMALS, RAYMAP, SWAPPED, FOREGROUND, SURFACE, KEYPOINTS = (
    f"Input: RGB. Output: {output}."
    for output in ("Depth", "Normals", "Raymap", "Swapped Raymap", "Foreground", "Body Surface", "Keypoints")
)


def heatmap_prompt(first_joint: int) -> str:
    return f"Input: RGB. Output: Heatmaps {first_joint}."


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "fisheye3r" / "genception"


class Prompts:
    """(tokens, width) embeddings by their text. A text that ends in .npy names a file that holds one."""

    def __init__(self, card: Card, known: Mapping[str, Tensor]) -> None:
        self._card, self.known = card, dict(known)

    def __getitem__(self, text: str) -> Tensor:
        self.prepare([text])
        return self.known[_cleaned(text)]

    def __contains__(self, text: str) -> bool:
        """Whether it is at hand without the text encoder."""
        return _cleaned(text) in self.known or self._file(_cleaned(text)).is_file()

    def prepare(self, texts: Iterable[str]) -> None:
        """Have these ready, with at most one load of the text encoder."""
        new = [text for text in dict.fromkeys(map(_cleaned, texts)) if text not in self.known]
        kept = [text for text in new if text.endswith(".npy") or text in self]
        self.known |= {text: read_embedding(self._file(text), self._card) for text in kept}
        if unseen := [text for text in new if text not in kept]:
            encoder = TextEncoder(self._card, unseen[0])
            for text in unseen:
                self.known[text], file = encoder(text), self._file(text)
                with suppress(OSError):  # with a read-only home it is made at every start
                    file.parent.mkdir(parents=True, exist_ok=True)
                    with atomically(file) as partial:
                        np.save(partial, self.known[text].numpy())

    def _file(self, text: str) -> Path:
        if text.endswith(".npy"):
            return Path(text).expanduser()
        key = repr((self._card.text_encoder, self._card.prompt_length, text))
        return cache_folder() / "prompts" / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.npy"


def read_embedding(file: Path, card: Card) -> Tensor:
    try:
        embedding = np.load(file).astype(np.float32).squeeze()
    except (OSError, ValueError, EOFError) as error:
        raise Fisheye3RError(f"cannot read the prompt embedding {file}: {error}") from error
    if embedding.shape[1:] != (width := card.transformer["text_dim"],):
        raise Fisheye3RError(f"{file} is {embedding.shape}, and this model's prompts are (tokens, {width})")
    return torch.from_numpy(embedding)


class TextEncoder:
    def __init__(self, card: Card, wanted_for: str) -> None:
        require("transformers")
        from transformers import AutoModelForTextEncoding, AutoTokenizer

        name, self._length = card.text_encoder, card.prompt_length
        folders = ("tokenizer", "text_encoder") if card.text_in_subfolders else ("", "")
        logger.warning("Loading the text encoder %s for the prompt '%s'", name, wanted_for)
        try:
            self._tokenizer = AutoTokenizer.from_pretrained(name, subfolder=folders[0])
            self.network = AutoModelForTextEncoding.from_pretrained(name, subfolder=folders[1], dtype=torch.bfloat16)
        except (OSError, ValueError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise Fisheye3RError(
                f"the prompt '{wanted_for}' needs the text encoder {name}, which cannot be loaded ({cause}): "
                "connect once, or give the prompt's embedding as a .npy file"
            ) from error

    @torch.no_grad()
    def __call__(self, text: str) -> Tensor:
        """As Wan does it: padded to a fixed length, with zeros where there is no word."""
        words = self._tokenizer([text], padding="max_length", max_length=self._length, return_tensors="pt")
        if words.input_ids.shape[1] > self._length:
            raise Fisheye3RError(f"the prompt '{text}' is over this model's {self._length} tokens: shorten it")
        return self.network(words.input_ids, words.attention_mask)[0][0].float() * words.attention_mask.T


def _cleaned(text: str) -> str:
    return text if text.endswith(".npy") else " ".join(html.unescape(text).split())
