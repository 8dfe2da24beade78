"""A training loop that is scheduled by the clock, and that goes on from its checkpoint."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import torch
from torch.optim import Optimizer

from fisheye3r_ros.models.precision import choose_precision
from fisheye3r_ros.training.batches import Batch
from fisheye3r_ros.training.gradients import Losses, Replayer, accumulate

logger = logging.getLogger(__name__)

REPORT_SECONDS = {"cuda": 30, "cpu": 120}


@dataclass(frozen=True)
class Run:
    folder: Path
    seconds: float  # of training in all, over every start
    device: torch.device
    workers: int = 0
    batches: int = 1  # in a step
    warm_up: int = 100  # steps
    replay: bool = True  # as CUDA graphs, for losses whose operations depend on a batch's shape alone

    def autocast(self) -> torch.autocast:
        native = choose_precision("auto", self.device) == torch.bfloat16
        return torch.autocast(self.device.type, torch.bfloat16, enabled=native)


def optimise(
    run: Run,
    name: str,
    optimisers: Sequence[Optimizer],
    batches: Callable[[int], Iterator[Batch]],
    losses: Losses,
    export: Callable[[], None],
) -> None:
    """Train until `run.seconds` are spent. `batches` is given the number of steps already made."""
    groups = [(group, group["lr"]) for optimiser in optimisers for group in optimiser.param_groups]
    parameters = [parameter for group, _ in groups for parameter in group["params"]]
    checkpoint, step, spent = run.folder / f"{name}.checkpoint", 0, 0.0
    if checkpoint.exists():
        step, spent, values, states = torch.load(checkpoint, run.device, weights_only=True)
        for parameter, value in zip(parameters, values, strict=True):
            parameter.detach().copy_(value)
        for optimiser, state in zip(optimisers, states, strict=True):
            optimiser.load_state_dict(state)
        # Loading replaces the groups.
        loaded = [group for optimiser in optimisers for group in optimiser.param_groups]
        groups = [(group, peak) for group, (_, peak) in zip(loaded, groups, strict=True)]
        logger.info("Resuming at step %d, %.0f s in", step, spent)
    run.folder.mkdir(parents=True, exist_ok=True)

    backpropagate: Callable[[Losses, Batch], dict[str, torch.Tensor]] = accumulate
    if run.device.type == "cuda":
        torch.backends.cuda.enable_cudnn_sdp(False)  # it would build a kernel for each length of sequence
        torch.cuda.synchronize(run.device)
        torch.cuda.set_stream(torch.cuda.Stream(run.device))
        backpropagate = Replayer() if run.replay else accumulate
    start, reported = time.monotonic() - spent, spent
    history: dict[str, list[torch.Tensor]] = defaultdict(list)
    stream = batches(step)
    while spent < run.seconds:
        step += 1
        for group, peak in groups:
            group["lr"] = peak * min(step / run.warm_up, 1, (1 - spent / run.seconds) / 0.7)
        for batch in islice(stream, run.batches):
            for term, value in backpropagate(losses, batch).items():
                history[term].append(value)
        # One bad batch must not end a long run, and asking whether it was bad would stall the GPU.
        for parameter in parameters:
            if parameter.grad is not None:
                parameter.grad.nan_to_num_(0, 0, 0)
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        for optimiser in optimisers:
            optimiser.step()
            optimiser.zero_grad(set_to_none=False)

        spent = time.monotonic() - start
        if spent > min(reported + REPORT_SECONDS[run.device.type], run.seconds):
            means = " ".join(f"{term} {torch.stack(values).mean():.4f}" for term, values in history.items())
            logger.info("%.0f s, step %d: %s", spent, step, means)
            partial = checkpoint.with_suffix(".partial")
            torch.save((step, spent, parameters, [optimiser.state_dict() for optimiser in optimisers]), partial)
            partial.replace(checkpoint)
            export()
            reported, history = spent, defaultdict(list)
