"""Finding a checkpoint: a file, a folder laid out like the hub's, or a hub id. Only a first use needs the network."""

from __future__ import annotations

import logging
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub
from huggingface_hub import constants, errors

from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.models.registry import LICENCES, RELEASES

logger = logging.getLogger(__name__)

FILE_NAME = "model.safetensors"
SUFFIXES = (".safetensors", ".pt", ".pth")


@dataclass(frozen=True)
class Source:
    path: Path
    hub_id: str = ""  # both are empty for the user's own files
    revision: str = ""

    def __str__(self) -> str:
        origin = self.hub_id or str(self.path)
        notes = filter(None, [self.revision[:7], LICENCES.get(origin)])
        return ", ".join([origin, *notes])


def find_checkpoint(weights: str | Path, revision: str = "") -> Source:
    path = Path(weights).expanduser()
    if path.is_file():
        return Source(path)
    if path.is_dir():
        return Source(_file_in(path))
    if re.fullmatch(r"compact-\d+", str(weights)) and (released := RELEASES / f"{weights}.safetensors").is_file():
        return Source(released)
    hub_id = str(weights)
    if path.suffix in SUFFIXES or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", hub_id):
        raise Fisheye3RError(
            f"weights '{weights}' not found: give a checkpoint file, a folder or a hub id (owner/name)"
        )
    cached = huggingface_hub.try_to_load_from_cache(hub_id, FILE_NAME, revision=revision or None)
    path = Path(cached) if isinstance(cached, str) else _download(hub_id, revision)
    return Source(path, hub_id, revision=path.parent.name)


def copy_to_cache(source: Source, cache: Path) -> Path:
    """Put a hub's checkpoint where the hub's client finds it, in plain files, which any drive or copy keeps."""
    repository = cache / f"models--{source.hub_id.replace('/', '--')}"
    copy = repository / "snapshots" / source.revision / FILE_NAME
    copy.parent.mkdir(parents=True, exist_ok=True)
    Path(shutil.copyfile(source.path, copy.with_suffix(".partial"))).replace(copy)
    if huggingface_hub.try_to_load_from_cache(source.hub_id, FILE_NAME) == str(source.path):
        (repository / "refs").mkdir(exist_ok=True)
        (repository / "refs" / "main").write_text(source.revision)
    return copy


def _file_in(folder: Path) -> Path:
    if (folder / FILE_NAME).is_file():
        return folder / FILE_NAME
    found = sorted(path for path in folder.iterdir() if path.suffix in SUFFIXES)
    if len(found) != 1:
        names = ", ".join(path.name for path in found) or f"none ending in {', '.join(SUFFIXES)}"
        raise Fisheye3RError(f"{folder} has no {FILE_NAME}; name one checkpoint file (found {names})")
    return found[0]


def _download(hub_id: str, revision: str) -> Path:
    try:
        url = huggingface_hub.hf_hub_url(hub_id, FILE_NAME, revision=revision or None)
        size = huggingface_hub.get_hf_file_metadata(url).size or 0
        logger.warning("Downloading %s (%.0f MB) to %s, once", hub_id, size / 1e6, constants.HF_HUB_CACHE)
        return Path(huggingface_hub.hf_hub_download(hub_id, FILE_NAME, revision=revision or None))
    except errors.GatedRepoError as error:
        raise Fisheye3RError(
            f"{hub_id} is gated: accept its terms at https://huggingface.co/{hub_id}, then run `hf auth login`"
        ) from error
    except errors.RepositoryNotFoundError as error:
        raise Fisheye3RError(
            f"weights '{hub_id}' are neither a local path nor on the hub: check the name, or run `hf auth login`"
        ) from error
    except Exception as error:  # the hub client's transport, and so its exceptions, change between its releases
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise Fisheye3RError(
            f"cannot download {hub_id} ({cause}): connect once, or run `fisheye3r fetch --out DIR` on another machine"
        ) from error
