"""What the live map keeps of the keyframes around the rig."""

from __future__ import annotations

from collections.abc import Callable, Sized
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from fisheye3r_ros.mapping.survey import Survey

KEYFRAMES = 400
LOADED = 48  # shelved keyframes taken in by one request; the rest follow with the next ones
RENEWED = 2  # keyframes that one request judges again, or as many as it makes for the first time
NEIGHBOURS = 16
RESCALED = 0.02

Part = TypeVar("Part", bound=Sized)


@dataclass(frozen=True)
class _Entry(Generic[Part]):
    part: Part
    neighbours: frozenset[int]  # the keyframes that were around it, and so had their say
    unit: float | None  # the median range of an active keyframe, which adjustments change


class Nearby(Generic[Part]):
    """A part for each keyframe, in its rig's frame, so that it follows the keyframe at no cost.

    Each request does a bounded amount of work: first for parts that are missing, then for the most outdated.
    """

    def __init__(self, make: Callable[[Survey, int], Part]) -> None:
        self._make = make
        self._entries: dict[int, _Entry[Part]] = {}

    def outdate(self) -> None:
        self._entries = {keyframe: replace(entry, neighbours=frozenset()) for keyframe, entry in self._entries.items()}

    def drop(self, keyframe: int) -> None:
        self._entries.pop(keyframe, None)

    def check_unit(self, survey: Survey, keyframe: int) -> None:
        """Drop an active keyframe's part if the map has changed its unit since."""
        then, now = self._entries[keyframe].unit if keyframe in self._entries else None, _unit(survey, keyframe)
        if then and now and abs(now / then - 1) > RESCALED:
            self.drop(keyframe)

    def parts(self, survey: Survey, limit: int) -> dict[int, Part]:
        """Those nearest to the newest keyframe, until their lengths add up to `limit`. Oldest first."""
        entries: dict[int, _Entry[Part]] = {}
        made = loaded = total = 0
        for keyframe in survey.nearest(max(survey.active or survey.poses), KEYFRAMES):
            self.check_unit(survey, keyframe)
            if keyframe in self._entries:
                entries[keyframe] = self._entries[keyframe]
            elif keyframe in survey.active or loaded < LOADED:
                entries[keyframe] = self._entry(survey, keyframe)
                made, loaded = made + 1, loaded + (keyframe not in survey.active)
            total += len(entries[keyframe].part) if keyframe in entries else 0
            if total >= limit:
                break
        unheard = {k: len(set(survey.nearest(k, NEIGHBOURS)) - entry.neighbours) for k, entry in entries.items()}
        for keyframe in sorted(filter(unheard.get, unheard), key=lambda k: -unheard[k])[: max(RENEWED, made)]:
            entries[keyframe] = self._entry(survey, keyframe)
        self._entries = entries
        return {keyframe: entries[keyframe].part for keyframe in sorted(entries)}

    def _entry(self, survey: Survey, keyframe: int) -> _Entry[Part]:
        neighbours = frozenset(survey.nearest(keyframe, NEIGHBOURS))
        return _Entry(self._make(survey, keyframe), neighbours, _unit(survey, keyframe))


def _unit(survey: Survey, keyframe: int) -> float | None:
    shot = survey.active.get(keyframe)
    return sum(surface.range_at(0.5) for surface in shot.surfaces.values()) if shot else None
