"""Second opinions on a young map's calibration, each from a trial adjustment."""

from __future__ import annotations

import numpy as np

from fisheye3r_ros.geometry.lens import Lens, as_equidistant
from fisheye3r_ros.geometry.lens_unknowns import as_kannala_brandt
from fisheye3r_ros.geometry.transforms import invert, length, to_step
from fisheye3r_ros.mapping.estimate import OUTLIER
from fisheye3r_ros.mapping.graph import Graph
from fisheye3r_ros.mapping.rig import MIN_PARALLAX
from fisheye3r_ros.mapping.tracks import Matches

DISPUTED = np.radians(3)
RELIEF, BETTER = 0.9, 0.7  # shares of the tracks' error under which a trial fits better, and plainly so


def drop_false_links(graph: Graph) -> bool:
    """Drop the matches between cameras if motion alone turns a guessed mount well away from where they hold it.

    A row of like windows can be matched one window off, and such matches then confirm each other.
    """
    rig, keyframes = graph.rig, graph.keyframes
    if not rig.mount_priors or not _has_travelled(graph):
        return False
    trial, free = graph.estimate.copy(), [shot.instant for shot in keyframes[1:]]
    linked = trial.adjust(tracks := _own_tracks(graph), (), 1)
    alone = trial.adjust(tracks, free, 8, rig.lens_priors, rig.mount_priors)
    # On a straight run a mount can also turn for nothing, along with its lens.
    if not any(
        length(to_step(invert(graph.estimate.mounts[camera]) @ mount)[3:]) > DISPUTED
        and _error(alone, camera) < RELIEF * _error(linked, camera)
        for camera, mount in trial.mounts.items()
    ):
        return False
    before, graph.estimate = graph.estimate.landmarks, trial
    if not rig.given_mounts:
        graph.keep_unit(before)
    for shot in keyframes:
        shot.matches = [matches for matches in shot.matches if matches.camera == matches.host.camera]
    return True


def drop_false_lenses(graph: Graph) -> bool:
    """Stop following each given lens that is degrees from one which fits the tracks plainly better."""
    rig, estimate = graph.rig, graph.estimate
    given = [name for name in estimate.mounts if rig.cameras[name].lens and not rig.cameras[name].panorama]
    if not given or not _has_travelled(graph):
        return False
    tracks, free = _own_tracks(graph), [shot.instant for shot in graph.keyframes[1:]]
    trial = estimate.copy()
    after = before = trial.adjust(tracks, free, 1)
    trial.lenses |= {name: as_kannala_brandt(as_equidistant(estimate.lenses[name])) for name in given}
    for _ in range(3):  # each round frees the lenses further from the given ones
        last, after = (
            after,
            trial.adjust(tracks, free, 4, rig.lens_priors | {name: trial.lenses[name] for name in given}),
        )
        if all(_error(after, name) > RELIEF * _error(last, name) for name in given):
            break
    false = [
        name
        for name in given
        if _error(after, name) < BETTER * _error(before, name)
        and _angle_between(estimate.lenses[name], trial.lenses[name]) > DISPUTED
    ]
    for name in false:
        rig.cameras[name].doubted = True
        rig.cameras[name].solved_lens = rig.lens_priors[name] = trial.lenses[name]
    if false:
        trial.lenses |= {name: estimate.lenses[name] for name in given if name not in false}
        graph.estimate = trial
    return bool(false)


def _has_travelled(graph: Graph) -> bool:
    places = np.array([graph.estimate.poses[shot.instant][:3, 3] for shot in graph.keyframes])
    reach = np.median([shot.reach for shot in graph.keyframes if shot.reach])
    return bool(length(np.ptp(places, axis=0)) > MIN_PARALLAX * reach)


def _own_tracks(graph: Graph) -> list[Matches]:
    return [matches for shot in graph.keyframes for matches in shot.matches if matches.camera == matches.host.camera]


def _error(errors: dict[Matches, np.ndarray], camera: str) -> float:
    own = [error for matches, error in errors.items() if matches.camera == camera]
    return float(np.minimum(np.concatenate(own), OUTLIER).mean()) if own else 0.0


def _angle_between(first: Lens, second: Lens) -> float:
    """What the rays of a fifth of the picture differ by, at least."""
    return float(np.nanquantile(length(first.rays(16, 16) - second.rays(16, 16)), 0.8))
