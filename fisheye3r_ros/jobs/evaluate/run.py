"""One evaluation, from the labelled input to each experiment's files."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory

from fisheye3r_ros.config import Distillation
from fisheye3r_ros.jobs.choose_model import choose_model
from fisheye3r_ros.jobs.evaluate.bench import Bench, UnfitInputError
from fisheye3r_ros.jobs.evaluate.plan import DEPTH, EXPERIMENTS, FISHEYE, MIXED, TOKENS, TRAINING, Plan
from fisheye3r_ros.jobs.evaluate.report import Result
from fisheye3r_ros.jobs.evaluate.school import School
from fisheye3r_ros.jobs.evaluate.scores import UNDISTORTED, Method
from fisheye3r_ros.jobs.evaluate.windows import Window, mixed, of_type, read_windows
from fisheye3r_ros.models.readers import Kind
from fisheye3r_ros.models.tokens import Tokens

logger = logging.getLogger(__name__)


def evaluate(plan: Plan, config: Distillation) -> Iterator[tuple[str, Result]]:
    """Each experiment's result, once its files are written. `config.distill` says what they may train on."""
    inputs = _read(plan, config)
    model = choose_model(config.model)
    given = Method(f"Tokens: {Path(model.tokens).stem}", model.token_set) if model.tokens else UNDISTORTED
    rivals = [Method(name, Tokens.read(file, model.device)) for name, file in plan.rivals.items()]
    about = {
        "backbone": model.name,
        "weights": str(model.network.source),
        "tokens": model.tokens,
        "compared": {name: str(file) for name, file in plan.rivals.items()},
        "device": model.device,
        "precision": model.precision,
        "inputs": {name: {"windows": len(x), "views": sum(len(w.views) for w in x)} for name, x in inputs.items()},
        "instants": plan.instants,
        "training": {"inputs": config.distill.inputs, "steps": config.distill.steps} if config.distill.inputs else None,
    }
    for rival in rivals:  # refuses those of other weights now, and not an hour into the run
        model.use_tokens(rival.tokens, rival.name)

    plan.out.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".training-", dir=plan.out) as scratch:
        school = School(model, config, Path(scratch)) if config.distill.inputs else None
        bench = Bench(model, inputs, given, rivals, school)
        for name in _possible(plan, bench):
            logger.info("Running %s", name)
            try:
                result = resolve_name(f"{__package__}.{EXPERIMENTS[name].function}")(bench)
            except UnfitInputError as error:
                plan.leave_out(name, str(error))
                continue
            result.write(plan.out / name, {"experiment": name, **about})
            yield name, result


def _read(plan: Plan, config: Distillation) -> dict[str, list[Window]]:
    paths = list(dict.fromkeys(path.resolve() for path in plan.inputs))
    distinct = len({path.name for path in paths}) == len(paths)
    return {
        path.name if distinct else str(path): read_windows(path, config, plan.instants, plan.windows) for path in paths
    }


def _possible(plan: Plan, bench: Bench) -> list[str]:
    wide = [view for window in of_type(bench.windows, fisheye=True) for view in window.views]
    at_hand = {
        FISHEYE: any(Kind.of(True, view.lens) == Kind.FISHEYE for view in wide),
        MIXED: mixed(bench.windows),
        DEPTH: any(view.depth is not None for view in wide),
        TOKENS: bench.given.tokens and Kind.FISHEYE in bench.given.tokens.kinds,
        TRAINING: bench.school,
    }
    met = [need for need, there in at_hand.items() if there]
    return [name for name in plan.names if plan.admits(name, EXPERIMENTS[name].needs, met)]
