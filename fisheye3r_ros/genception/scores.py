"""A model's errors on labelled clips, beside those of the VAE alone and of answers that did not look."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from fisheye3r_ros.genception import codecs, prompts
from fisheye3r_ros.genception.clips import Clip
from fisheye3r_ros.genception.pipeline import Pipeline, Viewing
from fisheye3r_ros.genception.tasks import IN_3D, TASKS, Errors, heatmap_pixels, keypoint_errors, lifted
from fisheye3r_ros.geometry.grids import resized

Answer = Callable[[Clip, str, np.ndarray], np.ndarray]  # from a clip, a prompt and the true video


@dataclass(frozen=True)
class Exam:
    """Clips with their latents, for any model that has this pipeline's VAE."""

    pipeline: Pipeline
    seen: dict[Clip, Viewing]

    @staticmethod
    def of(pipeline: Pipeline, clips: Iterable[Clip]) -> Exam:
        return Exam(pipeline, {clip: pipeline(clip.rgb) for clip in clips})

    def clips(self, task: str) -> list[Clip]:
        return list(filter(TASKS[task].suits, self.seen))

    def answers(self, pipeline: Pipeline) -> Answer:
        video = cache(lambda clip, prompt: replace(self.seen[clip], pipeline=pipeline).video(prompt))
        return lambda clip, prompt, _true: video(clip, prompt)

    def round_trip(self, _clip: Clip, _prompt: str, true: np.ndarray) -> np.ndarray:
        """What a perfect transformer would give."""
        return self.pipeline.decode(self.pipeline.encode(self.pipeline.fitted(true)[None]))[0, : len(true)]

    def errors(self, task: str, answer: Answer, in_3d: bool = False) -> Errors:
        """Of a dense task, as the mean over clips. `in_3d` lifts heatmaps with the same source's depth."""
        entry, card, found = TASKS[task], self.pipeline.card, []
        assert entry.videos
        assert entry.errors
        for clip in self.clips(task):
            videos = {text: _like(answer(clip, text, x), x) for text, x in entry.videos(clip, card).items()}
            found.append(entry.errors(videos, clip, card))
            if in_3d:
                depth = codecs.decode_depth(answer(clip, prompts.DEPTH, clip.rgb))
                found[-1] |= keypoint_errors({IN_3D: lifted(heatmap_pixels(videos, clip), depth, clip)}, clip)
        return _means(found)

    def token_errors(self, pipeline: Pipeline, shown: Callable[[Clip], Clip] = lambda clip: clip) -> Errors:
        found = []
        for clip in self.clips("keypoints"):
            answers = replace(self.seen[shown(clip)], pipeline=pipeline, frames=len(clip.rgb)).keypoints()
            joints = clip["keypoints"].shape[:2]
            found.append(keypoint_errors({name: x for name, x in answers.items() if x.shape[:2] == joints}, clip))
        return _means(found)


def _like(video: np.ndarray, true: np.ndarray) -> np.ndarray:
    shown = np.arange(len(true)).clip(max=len(video) - 1)
    return np.array([resized(frame, true.shape[1:]) for frame in video[shown]])


def _means(found: Sequence[Errors]) -> Errors:
    values = {name: [x[name] for x in found if np.isfinite(x[name])] for name in (found[0] if found else ())}
    return {name: float(np.mean(known)) for name, known in values.items() if known}
