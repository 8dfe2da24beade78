"""Where each camera's lens and mount come from: the user if possible, else first guesses that adjustment refines."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from fisheye3r_ros.geometry import lens_unknowns
from fisheye3r_ros.geometry.lens import KannalaBrandt, Lens, as_equidistant
from fisheye3r_ros.geometry.transforms import (
    BODY_FROM_OPTICAL,
    compose,
    invert,
    length,
    nearest_rotation,
    stretched,
    to_step,
)
from fisheye3r_ros.mapping.cameras import Camera
from fisheye3r_ros.mapping.estimate import Estimate
from fisheye3r_ros.mapping.pairing import pair_up, sight_of, two_view_fix
from fisheye3r_ros.mapping.proposal import Proposal
from fisheye3r_ros.mapping.tracks import Corners, Matches, Shot, in_both

GUESSES = 10  # network views per camera that first guesses are made from
MIN_PARALLAX = 0.4  # path length over scene range, before motion says how a camera is turned
SHARED_VIEW = 45  # matches; a row of like windows gives up to 30 for a wrong mount
FAR_OFF = 0.5  # in log focal length: more than the network errs by
MOUNT_SPREAD = (0.1, 1.0)  # in scene ranges, and in radians


class Rig:
    def __init__(self, cameras: Mapping[str, Camera]) -> None:
        self.cameras = cameras
        self.lens_priors: dict[str, Lens] = {}  # of the lenses that are ours to find
        self.mount_priors: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        self._lens_guesses: dict[tuple[str, bool | None], list[Lens]] = defaultdict(list)
        self._mount_guesses: dict[str, list[np.ndarray]] = defaultdict(list)
        self.remembered: dict[str, Lens] = {}  # a loaded map's lenses, which may be these cameras' own
        self.given_mounts: set[str] = set()

    @property
    def has_base(self) -> bool:
        """Whether the rig's frame is a body's, and so has z up. One that is merely a camera's own may be tilted."""
        mounts = [mount for name in self.given_mounts if (mount := self.cameras[name].given_mount) is not None]
        return bool(mounts) and not any(np.allclose(mount, BODY_FROM_OPTICAL, atol=1e-3) for mount in mounts)

    @property
    def base_is_new(self) -> bool:
        """Whether the first mounts have been given, and not yet taken in."""
        return not self.given_mounts and any(c.frames and c.given_mount is not None for c in self.cameras.values())

    def baseline(self, first: str, second: str) -> float:
        """The measured distance between two cameras in metres; zero where there is none."""
        a, b = self.cameras[first].given_mount, self.cameras[second].given_mount
        return 0.0 if a is None or b is None else float(length(a[:3, 3] - b[:3, 3]))

    def known_lenses(self) -> dict[str, Lens]:
        """Those worth telling the network."""
        return {name: lens for name, camera in self.cameras.items() if (lens := camera.lens or camera.solved_lens)}

    def trust_lenses(self, estimate: Estimate) -> None:
        """From now on the adjusted lenses outrank the network's guesses, at the lens and at its type."""
        for name in self.lens_priors.keys() & estimate.mounts.keys():
            self.cameras[name].solved_lens = estimate.lenses[name]

    def learn(self, estimate: Estimate, proposal: Proposal) -> bool:
        """Take in what the user has given and the network has guessed. Returns whether the calibration jumped."""
        jumped = self._learn_lenses(estimate, proposal) | self._take_given_mounts(estimate)
        for views in filter(None, proposal.views.values()):
            if not estimate.mounts:  # the first camera is the rig
                estimate.mounts[next(iter(views))] = BODY_FROM_OPTICAL
            anchor = next((camera for camera in estimate.mounts if camera in views), None)
            for name, view in views.items():
                if anchor and name not in estimate.mounts:
                    guess = estimate.mounts[anchor] @ invert(views[anchor].pose) @ view.pose
                    self._mount_guesses[name] = [*self._mount_guesses[name][1 - GUESSES :], guess]
        return jumped

    def mount_cameras(self, estimate: Estimate, keyframes: Sequence[Shot], refine: bool) -> bool:
        """Try to mount each camera that has no mount yet. Returns whether any now has."""
        before = len(estimate.mounts)
        for name, guesses in self._mount_guesses.items():
            seen = [shot for shot in keyframes if name in shot.surfaces]
            if name in estimate.mounts or not seen:
                continue
            mean = np.mean(guesses, 0)
            mount: np.ndarray | None = compose(nearest_rotation(mean[:3, :3]), mean[:3, 3])
            if refine:
                mount = _by_motion(estimate, name, seen, mean)
                mount = _by_shared_view(estimate, name, seen[-1]) if mount is None else mount
            if mount is not None:
                # A straight run says nothing of where a camera sits, and a rig is small beside its scene.
                prior = compose(mount[:3, :3], next(iter(estimate.mounts.values()))[:3, 3])
                spread = _mount_spread(1 / seen[-1].surfaces[name].typical)
                estimate.mounts[name], self.mount_priors[name] = mount, (prior, spread)
        return len(estimate.mounts) > before

    def unmount(self, estimate: Estimate, name: str) -> None:
        del estimate.mounts[name], self.mount_priors[name]
        estimate.lenses[name] = self.lens_priors.get(name, estimate.lenses[name])

    def rescale(self, estimate: Estimate, factor: float) -> None:
        """Mounts that are all guessed are in the map's unit, and go along with it."""
        if not self.given_mounts:
            estimate.mounts = {name: stretched(mount, factor) for name, mount in estimate.mounts.items()}
            self.mount_priors = {
                name: (stretched(mount, factor), spread * np.repeat([factor, 1], 3))
                for name, (mount, spread) in self.mount_priors.items()
            }

    def adopt(self, found: Estimate, reach: float) -> None:
        """Go on from the calibration that an earlier run had found."""
        for name, lens in found.lenses.items():
            if isinstance(lens, KannalaBrandt) and not self.cameras[name].given_lens:
                self.cameras[name].solved_lens = self.lens_priors[name] = lens
        for name, mount in list(found.mounts.items())[1:]:
            self.mount_priors[name] = mount, _mount_spread(reach)

    def settle(self, estimate: Estimate) -> None:
        """From now on, hold the calibration to what has been found and not to the first guesses."""
        self.lens_priors = {name: estimate.lenses[name] for name in self.lens_priors}
        self.mount_priors = {name: (estimate.mounts[name], prior[1]) for name, prior in self.mount_priors.items()}

    def _learn_lenses(self, estimate: Estimate, proposal: Proposal) -> bool:
        before = dict(estimate.lenses)
        for name, camera in self.cameras.items():
            if camera.lens:
                estimate.lenses[name] = camera.lens
                self.lens_priors.pop(name, None)
                continue
            for views in proposal.views.values():
                if name in views and not camera.solved_lens:
                    self._guess_lens(estimate, name, views[name].lens)
        return estimate.lenses != before

    def _take_given_mounts(self, estimate: Estimate) -> bool:
        jumped = False
        given = {name: mount for name in estimate.lenses if (mount := self.cameras[name].given_mount) is not None}
        if given and not self.given_mounts and estimate.mounts:
            # Mounts that come late move the rig's frame, and must leave the cameras where they are.
            common = next((name for name in estimate.mounts if name in given), None)
            if common is None:
                return False
            new_from_old = given[common] @ invert(estimate.mounts[common])
            estimate.poses = {instant: pose @ invert(new_from_old) for instant, pose in estimate.poses.items()}
            estimate.mounts, self.mount_priors = {}, {}
            self._mount_guesses.clear()
        for name, mount in given.items():
            if name not in self.given_mounts or not np.array_equal(mount, estimate.mounts[name]):
                estimate.mounts[name], jumped = mount, True
                self.given_mounts.add(name)
                self.mount_priors.pop(name, None)
        return jumped

    def _guess_lens(self, estimate: Estimate, name: str, lens: Lens) -> None:
        guesses = self._lens_guesses[name, self.cameras[name].fisheye]
        if len(guesses) == GUESSES:
            return
        guesses.append(lens_unknowns.as_kannala_brandt(lens))
        values = np.median([lens_unknowns.values(guess) for guess in guesses], 0)
        values[2:4] = (lens.width - 1) / 2, (lens.height - 1) / 2  # nearer the truth than any network's centre
        self.lens_priors[name] = lens_unknowns.moved(guesses[0], values - lens_unknowns.values(guesses[0]))
        old = self.remembered.get(name)
        if old and (old.width, old.height) == (lens.width, lens.height) and abs(np.log(old.focal / lens.fx)) < FAR_OFF:
            self.lens_priors[name] = lens_unknowns.as_kannala_brandt(as_equidistant(old))
        if len(guesses) == 1 and not self.cameras[name].doubted:
            estimate.lenses[name] = self.lens_priors[name]


def _mount_spread(reach: float) -> np.ndarray:
    return np.repeat(np.multiply(MOUNT_SPREAD, (reach, 1)), 3)


def _by_shared_view(estimate: Estimate, name: str, shot: Shot) -> np.ndarray | None:
    """From what the camera and a mounted one both see."""
    own, others = sight_of(estimate, shot, name), [sight_of(estimate, shot, other) for other in estimate.mounts]
    fixes = {other.camera: fix for other in others if own and other and (fix := pair_up(other, own))}
    other = max(fixes, key=lambda camera: fixes[camera].support, default=None)
    if other is None or fixes[other].support < SHARED_VIEW:
        return None
    return estimate.mounts[other] @ fixes[other].pose


def _by_motion(estimate: Estimate, name: str, shots: Sequence[Shot], guess: np.ndarray) -> np.ndarray | None:
    """Hand-eye: the rig and the camera travel and turn alike, each in its own axes.

    A straight run leaves the roll about it open, and there the network's guess decides.
    """
    rig_steps, camera_steps = [], []
    for start, end in pairwise(shots):
        before, after = in_both(start.tracks(name), end.tracks(name))
        surface = start.surfaces[name]
        matches = Matches(Corners(name, start.instant, before), name, end.instant, np.arange(len(after)), after)
        if fix := two_view_fix(estimate.lenses, matches, surface.at(before), np.eye(4)):
            in_radians = np.repeat([surface.typical, 1], 3)
            camera_steps.append(to_step(fix.pose) * in_radians)
            rig_steps.append(to_step(invert(estimate.poses[start.instant]) @ estimate.poses[end.instant]) * in_radians)
    rig, camera = np.reshape(rig_steps, (-1, 3)), np.reshape(camera_steps, (-1, 3))
    if length(camera).sum() < MIN_PARALLAX:
        return None
    evidence = rig.T @ camera
    rotation = nearest_rotation(evidence + 0.02 * np.linalg.norm(evidence) * guess[:3, :3])
    return compose(rotation, guess[:3, 3])
