"""A GPU's fast paths, which are put into a network only while an inference pass runs. Training never meets them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from torch import nn

from fisheye3r_ros.models import compiling
from fisheye3r_ros.models.backbone import Backbone
from fisheye3r_ros.models.block import Block, Blocks
from fisheye3r_ros.models.graphs import CudaRecorder, Graphs
from fisheye3r_ros.models.trunk import Trunk


class Accelerator:
    def __init__(self, network: Backbone) -> None:
        self.graphs = Graphs(partial(CudaRecorder, network.device)) if network.device.type == "cuda" else None
        self._switched = False  # to the compiled code
        self._network = network
        self._compilation: compiling.Compilation | None = None
        self._blocks = [module for module in network.modules() if isinstance(module, Block)]
        self._stacks = [module for module in network.modules() if isinstance(module, Blocks | Trunk)]

    def compile(self, precision: str, wait: bool, backend: str = "inductor") -> None:
        if not self._compilation:
            specs = list(dict.fromkeys(block.spec for block in self._blocks))
            self._compilation = compiling.Compilation(specs, self._network.device, precision, backend)
            self._compilation.start()
        if wait:
            self._compilation.join()

    @property
    def ready(self) -> bool:
        return bool(self._compilation and self._compilation.succeeded)

    def forget(self) -> None:
        if self.graphs is not None:
            self.graphs.clear()

    @contextmanager
    def installed(self) -> Iterator[None]:
        """For one pass, which is compiled or not as a whole."""
        pending = self._compilation and self._compilation.is_alive()
        if self.ready and not self._switched:
            self._switched = True
            self.forget()
        methods: list[tuple[nn.Module, str, Callable]] = []
        for block in self._blocks if self._switched else ():
            methods.append((block, "before_attention", partial(compiling.before_attention, block)))
            methods.append((block, "after_attention", partial(compiling.after_attention, block)))
        # Nothing is recorded while the other thread may be loading kernels, and a replay would call no hooks.
        if self.graphs is not None and not pending and not any(block._forward_hooks for block in self._blocks):
            self.graphs.begin_pass()
            methods += [(stack, "forward", partial(self.graphs.call, stack.forward)) for stack in self._stacks]
        try:
            for module, name, method in methods:
                vars(module)[name] = method
            yield
        finally:
            for module, name, _ in methods:
                vars(module).pop(name, None)
