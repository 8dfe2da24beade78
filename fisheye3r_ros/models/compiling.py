"""Compiling a block's two halves, which fuses norms, RoPE, activations and residuals.

All the layers of a stack share the code, and it takes any number of tokens, so a network needs a few small functions.
Attention stays outside, since it is one kernel already, and with it all that depends on the mix of cameras.
"""

from __future__ import annotations

import atexit
import json
import logging
import subprocess
import sys
import threading
from collections.abc import Collection
from dataclasses import astuple

import torch
from torch import Tensor

from fisheye3r_ros.models.block import Block, BlockSpec
from fisheye3r_ros.models.precision import PRECISIONS, autocast, store_as
from fisheye3r_ros.models.rope import Rope, rope_table

logger = logging.getLogger(__name__)

# Kernels are tuned for the size at which they are compiled: views, and patches down and across.
_VIEWS, _GRID = 6, (28, 37)
_SWITCH_INTERVAL = 2e-4  # seconds


class Compilation(threading.Thread):
    """Another process fills torch's cache on disk, and then this thread reads from it.

    Compiling here would hold the interpreter's lock for a minute, and starve the tracker.
    """

    def __init__(self, specs: Collection[BlockSpec], device: torch.device, precision: str, backend: str) -> None:
        super().__init__(name="compile", daemon=True)
        self.succeeded = False
        self._job = [astuple(spec) for spec in specs], str(device), precision, backend

    def run(self) -> None:
        interval = sys.getswitchinterval()
        try:
            command = [sys.executable, "-m", __name__, json.dumps(self._job)]
            with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as child:
                atexit.register(child.kill)
                complaint = child.communicate()[0].strip()
            if child.returncode:
                raise RuntimeError(complaint or f"the compiler ended with status {child.returncode}")
            sys.setswitchinterval(_SWITCH_INTERVAL)  # other threads wait this long after each call into a library
            compile_halves(*self._job)
        except Exception as error:  # compilers fail in many ways, and none of them need stop a robot
            logger.warning("Going on without compiled layers: %s", _in_brief(error))
        else:
            logger.info("The compiled layers are ready")
            self.succeeded = True
        finally:
            sys.setswitchinterval(interval)


def compile_halves(specs: Collection[tuple], device_name: str, precision: str, backend: str) -> None:
    """From now on, the two functions below run compiled code for blocks of these specs."""
    device, dtype = torch.device(device_name), PRECISIONS[precision]
    # One thread, since a pool of workers would outlive its use.
    options: dict | None = {"compile_threads": 1} if backend == "inductor" else None
    before = torch.compile(Block.before_attention, fullgraph=True, dynamic=False, backend=backend, options=options)
    after = torch.compile(Block.after_attention, fullgraph=True, dynamic=False, backend=backend, options=options)

    def of_any_size(tensor: Tensor, *dims: int) -> Tensor:
        tensor = tensor.clone()
        torch._dynamo.mark_dynamic(tensor, list(dims))
        return tensor

    for spec in (BlockSpec(*values) for values in specs):
        with torch.device("meta"):
            block = store_as(Block(spec), dtype)
        block.to_empty(device=device).requires_grad_(False).eval()
        rope = Rope(*(of_any_size(table, 0) for table in rope_table(_GRID, 1, spec.head_width, device)))
        views = torch.zeros(_VIEWS, len(rope.cos), spec.width, device=device)
        with torch.no_grad(), autocast(device, dtype):
            before(block, of_any_size(views, 0, 1), rope)
            before(block, of_any_size(_in_a_row(views), 1), None)
            after(block, of_any_size(_in_a_row(views), 1), of_any_size(_in_a_row(views).to(dtype), 1))


# Both give the compiled code its one layout. They never compile: what fits no code runs as it is written.
def before_attention(block: Block, x: Tensor, rope: Rope | None) -> tuple[Tensor, ...]:
    tokens = _in_a_row(x) if rope is None else x.contiguous().view(-1, len(rope.cos), x.shape[2]).detach()
    parts = torch._dynamo.run(Block.before_attention)(block, tokens, rope)
    return tuple(part.reshape(*x.shape[:2], *part.shape[2:]) for part in parts)


def after_attention(block: Block, x: Tensor, attended: Tensor) -> Tensor:
    return torch._dynamo.run(Block.after_attention)(block, _in_a_row(x), _in_a_row(attended)).view(x.shape)


def _in_a_row(x: Tensor) -> Tensor:
    return x.contiguous().view(1, -1, x.shape[-1]).detach()


def _in_brief(error: Exception) -> str:
    return " ".join(str(error).strip().splitlines()[:2]) or type(error).__name__


if __name__ == "__main__":
    try:
        compile_halves(*json.loads(sys.argv[1]))
    except Exception as failure:
        print(_in_brief(failure))
        sys.exit(1)
