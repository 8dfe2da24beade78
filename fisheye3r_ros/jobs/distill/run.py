"""One distillation, from the recordings to the token file."""

from __future__ import annotations

import logging
import math
import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from fisheye3r_ros.config import Distillation, DistillConfig
from fisheye3r_ros.errors import Fisheye3RError
from fisheye3r_ros.jobs.choose_model import choose_model
from fisheye3r_ros.jobs.distill.footage import Footage, read_footage
from fisheye3r_ros.jobs.distill.outcome import Outcome, Progress
from fisheye3r_ros.jobs.distill.scoring import Examiner
from fisheye3r_ros.jobs.distill.workplace import Inputs, result_files, work_folder
from fisheye3r_ros.models.loading import as_predictor, find_tokens
from fisheye3r_ros.models.model import Model
from fisheye3r_ros.models.readers import Kind
from fisheye3r_ros.models.tokens import Tokens, fingerprint, put_on
from fisheye3r_ros.training.distillation.camera_types import classifier_for
from fisheye3r_ros.training.distillation.clips import Clip, apart_from, hold_out
from fisheye3r_ros.training.distillation.processes import joined, rank, wait_for_all
from fisheye3r_ros.training.distillation.teacher import Teacher
from fisheye3r_ros.training.distillation.trainer import Course, Trainer, first_tokens

logger = logging.getLogger(__name__)

MAX_FRAMES = 3000  # over all inputs: far more than the tokens need, and a few gigabytes with the teacher's answers
FINE_TUNING = 0.25  # of the learning rate
CHECKPOINT = "checkpoint.pt"
FRAMES = "frames"  # one level down, or a run inside its input folder would pass for a camera when it resumes

Report = Callable[[Progress], None]


def distill(
    config: Distillation,
    inputs: Inputs,
    report: Report = lambda progress: None,
    in_use: Callable[[], str] | None = None,
) -> Outcome | None:
    """Train and write tokens. Under `torchrun`, only the first process writes, and the others give None.

    What `report` raises interrupts the run, and the same call goes on from there. `in_use` gives the tokens, as the
    setting names them, that the new ones are compared with. By default they are those that training started from.
    """
    with joined(config.model.device) as device:
        model = choose_model(replace(config.model, device=device))
        network, given, label = model.network, model.token_set, model.tokens
        # A run from no tokens still estimates lenses, and tells camera types, with the shipped ones.
        if not given:
            model.use_tokens(*find_tokens("", network))
        folder = work_folder(config, inputs, f"{fingerprint(network)} {given and given.digest()}")
        (folder / FRAMES).mkdir(parents=True, exist_ok=True)
        try:
            course, held_out = course_of(
                footage_of(config, inputs, model, folder, report), config.distill, model, folder
            )
        except Fisheye3RError:
            if not (folder / CHECKPOINT).exists():
                shutil.rmtree(folder, ignore_errors=True)
            raise
        trainer = _trained(course, given, config.distill, folder, report)
        wait_for_all()
        if rank():
            if not (folder / CHECKPOINT).exists():  # on another machine than the first process
                shutil.rmtree(folder, ignore_errors=True)
            return None

    report(Progress("Fitting the classifier", 0))
    classifier = classifier_for(network, model.token_set, [*course.real, *course.perspective], held_out)
    tokens = replace(trainer.tokens, tensors=trainer.tokens.tensors | classifier)

    rival = given
    if in_use:
        try:
            found = find_tokens(in_use(), network)
            put_on(network, found[0])
            rival, label = found
        except Fisheye3RError as error:
            logger.warning("Cannot compare with the tokens in use: %s", error)
            in_use = None
    examiner = Examiner(network, course.teacher, held_out, course.kinds[0])
    before = examiner.score(rival, lambda done: report(Progress("Scoring", done / 2)))
    after = examiner.score(tokens, lambda done: report(Progress("Scoring", (1 + done) / 2)))
    out, picture = result_files(config)
    if rival and label and Path(label).expanduser().resolve() == out.resolve() and not after.beats(before):
        out = Path(f"{out}.rejected")
    tokens.write(out)
    examiner.draw(rival, tokens, "Labels" if held_out[0].labelled else "Teacher", picture)
    shutil.rmtree(folder)
    return Outcome(
        out,
        picture,
        weights="" if tokens.hub_id else config.model.weights,
        steps=trainer.standing.step,
        dropped=trainer.standing.dropped,
        clips=len(held_out),
        labelled=held_out[0].labelled,
        synthetic=not held_out[0].wide,
        compared=in_use is not None,
        rival=label,
        before=before,
        after=after,
    )


def footage_of(config: Distillation, inputs: Inputs, model: Model, folder: Path, report: Report) -> list[Footage]:
    predictor, total, footage = as_predictor(model), sum(found.count for found, _ in inputs.values()), []
    for index, (path, (recording, labels)) in enumerate(inputs.items()):
        logger.info("Reading %s", path)

        def progress(done: float, earlier: int = index) -> None:
            report(Progress("Reading", (earlier + done) / len(inputs)))

        quota = math.ceil(MAX_FRAMES * recording.count / max(total, 1))
        footage.append(
            read_footage(recording, labels, predictor, config, folder / FRAMES / str(index), quota, progress)
        )
        if not footage[-1].wide and not footage[-1].perspective:
            logger.warning("%s has no sharp, moving stretch%s", path, " with poses and depth" * bool(labels))
    return footage


def course_of(
    footage: Sequence[Footage], config: DistillConfig, model: Model, folder: Path
) -> tuple[Course, list[Clip]]:
    """What the scheme learns from, and the clips that it never sees: real fisheye ones, if there are any."""
    wide = [clip for part in footage for clip in part.wide]
    held_out = hold_out([part.wide if wide else part.perspective for part in footage])
    learns_from_real = config.scheme == "sl+" or (config.scheme == "ssl" and config.fisheye_teacher)
    real = apart_from(held_out, wide) if learns_from_real else []
    perspective = apart_from(held_out, [clip for part in footage for clip in part.perspective])
    if held_out and config.scheme == "sl+" and not wide:
        raise Fisheye3RError("The scheme sl+ needs labelled fisheye frames, and there are none. Use sl.")
    if wide and not learns_from_real and not any(part.perspective for part in footage):
        instead = "Use sl+." if config.scheme == "sl" else "Leave fisheye_teacher on."
        raise Fisheye3RError(f"This scheme learns from perspective frames alone, and there are none. {instead}")
    if not real and not perspective:
        raise Fisheye3RError(
            f"The input is too short or too still for one clip of {config.views} views to learn from and another to "
            "hold out. Give more, with the cameras moving, or lower the views."
        )
    kinds = sorted({frame.source.kind for clip in wide for frame in clip.frames} - {Kind.PERSPECTIVE}) or [Kind.FISHEYE]
    logger.info(
        "%d real and %d perspective clips to learn from, %d held out", len(real), len(perspective), len(held_out)
    )
    return Course(real, perspective, kinds, Teacher(model, folder), model.network, config.seed), held_out


def _trained(course: Course, given: Tokens | None, config: DistillConfig, folder: Path, report: Report) -> Trainer:
    if given and set(course.kinds) <= set(given.kinds):
        config = replace(config, learning_rate=FINE_TUNING * config.learning_rate)
    trainer = Trainer(course.network, first_tokens(course, given), config, folder / CHECKPOINT)
    standing = trainer.standing
    if standing.step:
        logger.info("Resuming after step %d", standing.step)

    def after_step() -> None:
        left = standing.seconds * (1 / trainer.done - 1)
        report(Progress("Training", trainer.done, standing.step, standing.loss, left, standing.dropped))

    trainer.train(course, after_step)
    if standing.dropped == standing.step:
        raise Fisheye3RError("No step had a finite gradient. Check the weights, or set the precision to float32.")
    return trainer
