"""Finds lost H.264 frames, which FFmpeg papers over with stale pixels. See ITU-T H.264, 7.3.2 and 7.3.3."""

from __future__ import annotations

import re

_SLICE, _KEYFRAME, _PARAMETERS = 1, 5, 7
_PLAIN_PROFILES = 66, 77, 88  # their parameters say nothing of chroma and bit depth


class _Bits:
    def __init__(self, data: bytes) -> None:
        self._left = "".join(f"{byte:08b}" for byte in data.replace(b"\0\0\3", b"\0\0"))

    def take(self, count: int) -> int:
        taken, self._left = self._left[:count], self._left[count:]
        return int(taken or "0", 2)

    def number(self) -> int:
        """An Exp-Golomb code."""
        return self.take(2 * max(self._left.find("1"), 0) + 1) - 1


class FrameCounter:
    """Follows frame_num, which counts the frames that others build on."""

    def __init__(self) -> None:
        self._width = 0  # of frame_num in bits, or zero while that is unknown
        self._last: int | None = None

    def follows_a_loss(self, packet: bytes) -> bool:
        for unit in re.finditer(rb"\x00\x00\x01(?=.)", packet, re.DOTALL):
            head, body = packet[unit.end()], packet[unit.end() + 1 : unit.end() + 17]
            if head & 31 == _PARAMETERS:
                self._width = _counter_width(_Bits(body))
            elif head & 31 in (_SLICE, _KEYFRAME) and self._width:
                bits = _Bits(body)
                for _ in "first macroblock", "slice type", "parameter set":
                    bits.number()
                number, last = bits.take(self._width), self._last
                lost = head & 31 == _SLICE and last is not None and (number - last) % 2**self._width > 1
                if head >> 5:
                    self._last = number
                return lost
        return False


def _counter_width(bits: _Bits) -> int:
    profile = bits.take(24) >> 16
    bits.number()  # the parameter set's own
    if profile not in _PLAIN_PROFILES:
        if bits.number() == 3 and bits.take(1):  # separate colour planes
            return 0
        for _ in "luma depth", "chroma depth":
            bits.number()
        if bits.take(2) & 1:  # scaling lists lie in the way
            return 0
    return min(bits.number() + 4, 16)
