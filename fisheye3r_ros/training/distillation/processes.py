"""This process's place among those that `torchrun` started. Without it, there is only this one."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import distributed

from fisheye3r_ros.models.precision import choose_device

Value = TypeVar("Value")


@contextmanager
def joined(device: str) -> Iterator[str]:
    """Join the other processes, if there are any, and give this one's device."""
    if not distributed.is_torchelastic_launched():
        yield device
        return
    on_gpu = choose_device(device).type == "cuda"
    if on_gpu:
        device = str(choose_device(f"cuda:{os.environ['LOCAL_RANK']}"))
        torch.cuda.set_device(device)
    # The others wait while the slowest reads its bags.
    distributed.init_process_group("nccl" if on_gpu else "gloo", timeout=timedelta(hours=3))
    try:
        yield device
    finally:
        distributed.destroy_process_group()


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def world_size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def from_first(get: Callable[[], Value]) -> Value:
    """What `get` gives in the first process, in all of them."""
    box: list[Any] = [get() if rank() == 0 else None]
    if distributed.is_initialized():
        distributed.broadcast_object_list(box)
    return box[0]


def wait_for_all() -> None:
    if distributed.is_initialized():
        distributed.barrier()
