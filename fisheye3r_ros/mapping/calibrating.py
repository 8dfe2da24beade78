"""Second opinions on a young map's calibration, each from a trial adjustment."""

from __future__ import annotations

from collections import Counter
from itertools import combinations

import numpy as np

from fisheye3r_ros.geometry.lens import Lens, as_equidistant
from fisheye3r_ros.geometry.lens_unknowns import as_kannala_brandt
from fisheye3r_ros.geometry.transforms import compose, invert, length, to_step
from fisheye3r_ros.mapping.estimate import DOUBT, OUTLIER, TOLERANCE, Estimate
from fisheye3r_ros.mapping.graph import Graph
from fisheye3r_ros.mapping.landmarks import Fix, Landmarks
from fisheye3r_ros.mapping.pairing import pair_up, sight_of
from fisheye3r_ros.mapping.rig import MIN_PARALLAX
from fisheye3r_ros.mapping.tracks import Matches, Shot

DISPUTED, ROUGH_MOUNT = np.radians([3, 30])
LINKED = 100  # matches between two cameras
RELIEF = 0.9  # share of the tracks' error under which a trial plainly fits better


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
    _adopt(graph, trial)
    for shot in keyframes:
        shot.matches = [matches for matches in shot.matches if matches.camera == matches.host.camera]
    return True


def link_strangers(graph: Graph) -> bool:
    """Match by descriptors the cameras that have no links, and keep that if lenses and mounts can be made to fit.

    A straight run gives too rough a mount for patches to be followed into another camera.
    """
    rig, estimate, keyframes = graph.rig, graph.estimate, graph.keyframes
    links: Counter[frozenset[str]] = Counter()
    for matches in (matches for shot in keyframes for matches in shot.matches):
        links[frozenset((matches.camera, matches.host.camera))] += len(matches)
    found = [
        (shot, pair)
        for cameras in combinations(estimate.mounts, 2)
        if links[frozenset(cameras)] < LINKED and rig.mount_priors.keys() & set(cameras)
        for shot in [shot for shot in keyframes if shot.pictures and shot.surfaces][-3:]
        if (pair := _likely_pair(estimate, shot, *cameras))
    ]
    new, trial = [matches for _, pair in found for matches in pair.inliers], estimate.copy()
    if sum(map(len, new)) < LINKED / 2:
        return False
    for _, pair in found:
        trial.landmarks.update(pair.landmarks)
    old = [matches for shot in keyframes for matches in shot.matches]
    before = estimate.copy().adjust(old, (), 1)
    trial.adjust(old + new, (), 4, mounts=rig.mount_priors, tolerance=30)
    after = _settled(trial, graph, old + new, DOUBT)
    fitting = np.concatenate([after.pop(matches) for matches in new]) < OUTLIER
    if fitting.mean() < 0.6 or any(RELIEF * _error(after, name) > _error(before, name) for name in trial.mounts):
        return False
    for shot, pair in found:
        shot.corners, shot.matches = [*shot.corners, *pair.landmarks], shot.matches + pair.inliers
    _adopt(graph, trial)
    return True


def start_afresh(graph: Graph) -> bool:
    """Solve a rig that has hardly moved again from its turns alone, and keep that if it fits plainly better.

    Over so short a way, one camera can take a turn for a shift, and those that are mounted later inherit that.
    """
    rig, estimate, keyframes = graph.rig, graph.estimate, graph.keyframes
    if rig.given_mounts or not rig.mount_priors or _has_travelled(graph):
        return False
    tracks, free = [matches for shot in keyframes for matches in shot.matches], [shot.instant for shot in keyframes[1:]]
    trial, start = estimate.copy(), estimate.poses[keyframes[0].instant][:3, 3]
    if not (before := trial.adjust(tracks, (), 1)):
        return False
    nearness = np.median(np.concatenate([known.inverse_range for known in estimate.landmarks.values()]))
    for host, known in estimate.landmarks.items():
        trial.landmarks[host] = Landmarks.guessed(known.guess * nearness / (np.median(known.guess) + 1e-9))
    trial.poses |= {instant: compose(estimate.poses[instant][:3, :3], start) for instant in free}
    trial.mounts |= {
        name: compose(estimate.mounts[name][:3, :3], p[:3, 3]) for name, (p, _) in rig.mount_priors.items()
    }
    after = _settled(trial, graph, tracks, doubt=1)
    if sum(_error(after, name) for name in trial.mounts) > RELIEF * sum(_error(before, name) for name in trial.mounts):
        return False
    _adopt(graph, trial)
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
    for _ in range(6):  # each round frees the lenses further from the given ones
        last, after = (
            after,
            trial.adjust(tracks, free, 4, rig.lens_priors | {name: trial.lenses[name] for name in given}),
        )
        if all(_error(after, name) > 0.98 * _error(last, name) for name in given):
            break
    false = [
        name
        for name in given
        if _error(after, name) < RELIEF * _error(before, name)
        and _angle_between(estimate.lenses[name], trial.lenses[name]) > DISPUTED
    ]
    for name in false:
        rig.cameras[name].doubted = True
        rig.lens_priors[name] = trial.lenses[name]
    if false:
        trial.lenses |= {name: estimate.lenses[name] for name in given if name not in false}
        _adopt(graph, trial)
    return bool(false)


def _settled(trial: Estimate, graph: Graph, tracks: list[Matches], doubt: float) -> dict[Matches, np.ndarray]:
    """Adjust everything from a start that is pixels off, and return the errors."""
    free, priors = [shot.instant for shot in graph.keyframes[1:]], (graph.rig.lens_priors, graph.rig.mount_priors)
    for tolerance in (8, 3, TOLERANCE):
        errors = trial.adjust(tracks, free, 5, *priors, doubt=doubt, tolerance=tolerance)
    return errors


def _adopt(graph: Graph, trial: Estimate) -> None:
    before, graph.estimate = graph.estimate.landmarks, trial
    if not graph.rig.given_mounts:
        graph.keep_unit(before)


def _likely_pair(estimate: Estimate, shot: Shot, first: str, second: str) -> Fix | None:
    """Descriptor matches between two cameras, if their mounts say that they could be true."""
    own, other = sight_of(estimate, shot, first), sight_of(estimate, shot, second)
    if not own or not other:
        return None
    motion = invert(own.mount) @ other.mount
    cosines = own.lens.rays(8, 8).reshape(-1, 3) @ motion[:3, :3] @ other.lens.rays(8, 8).reshape(-1, 3).T
    pair = pair_up(own, other) if np.nanmax(cosines) > np.cos(ROUGH_MOUNT) else None
    return pair if pair and length(to_step(invert(motion) @ pair.pose)[3:]) < ROUGH_MOUNT else None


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
