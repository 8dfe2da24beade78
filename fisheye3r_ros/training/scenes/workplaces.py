"""Homes and workshops: rooms with tables, counters and benches that cameras come close to."""

import math

from fisheye3r_ros.training.scenes import catalogue, tabletop
from fisheye3r_ros.training.scenes import furniture as f
from fisheye3r_ros.training.scenes.indoors import IN_THE_OPEN, enclosed, flooring, interior, scatter
from fisheye3r_ros.training.scenes.layout import BOX, CYLINDER, Layout, Scene


def _set_out(s: Layout, width: float, depth: float, height: float) -> None:
    """Cover a surface with things, and keep room before it for a camera."""
    s.worktop(width, depth, height)
    with s.at(0, 0, height):
        tabletop.lay_table(s, width, depth, round(s.spread(4, 30) * width * depth))
    if s.chance(0.35):
        with s.at(s.uniform(-0.15, 0.15) * width, -depth / 2, height):
            tabletop.arms(s)


def _bench(s: Layout, width: float, depth: float) -> None:
    """A table, a desk, a workbench or a kitchen island."""
    height, thickness = s.choice([0.45, 0.72, 0.75, 0.75, 0.78, 0.9, 0.92]), s.uniform(0.02, 0.06)
    if not s.claim(width, depth, height):
        return
    # With a floor's texture, only the things on it and its edges tell how near it is.
    top, frame = flooring(s) if s.chance(0.5) else f.veneer(s), f.veneer(s)
    shape = CYLINDER if width < 1.3 * depth and s.chance(0.3) else BOX
    s.add((0, 0, height - thickness), (width, depth, thickness), top, shape)
    if shape == BOX and s.chance(0.35):
        doors = s.material("panel", frame.tint)._replace(period=(0.5, 0.5, 0))
        s.add((0, 0, 0), (width - 0.1, depth - 0.1, height - thickness), doors)
    else:
        inset = 0.45 if shape == BOX else 0.3
        for x, y in f.CORNERS:
            s.add((x * inset * width, y * inset * depth, 0), (0.05, 0.05, height - thickness), frame)
    _set_out(s, width, depth, height)
    for _ in range(s.choice([0, 0, 0, 1, 2])):
        with s.at(s.uniform(-0.35, 0.35) * width, 0.3 * depth, yaw=s.gauss(0, 0.3)):
            f.screen(s, height, s.uniform(0.4, 0.6))
    seat = catalogue.pick(s, "seat")
    for _ in range(s.randint(0, 3)):
        with s.at(s.uniform(-0.4, 0.4) * width, depth / 2 + seat.size[1] / 2 + 0.12, yaw=s.gauss(0, 0.15)):
            catalogue.stand(s, seat)


def _kitchen(s: Layout, length: float) -> None:
    """A run of units with a refrigerator, along a wall whose face is y = 0."""
    with s.at(0, -0.33):
        if s.claim(length + 0.7, 0.62, 2.2):
            with s.at(-0.35, 0):
                f.counter(s, length, 0.62)
                s.add((0, 0.28, 0.9), (length, 0.02, 0.55), s.material("tiles", s.colour(0.3, 0.6), s.uniform(0.4, 1)))
                tabletop.rod(s, (0, 0.22, 0.9), (0, 0.15, 1.2), 0.025, s.paint((0.7, 0.7, 0.7), gloss=1))
                _set_out(s, length, 0.62, 0.91)
            s.add((length / 2, 0, 0), (0.68, 0.68, s.uniform(1.5, 2)), s.material("panel", s.colour(0.1), 0, gloss=0.8))


def _rack(s: Layout, length: float) -> None:
    with s.at(0, -0.25):
        if s.claim(length, 0.45, 2.2):
            f.shelves(s, length, 0.45, s.uniform(1.6, 2.2))
            s.worktop(length, 0.6, s.uniform(0.4, 1.1))


def _stairs(s: Layout, height: float) -> None:
    steps, tread = round(height / 0.18), f.veneer(s)
    with s.at(0, -0.5):
        if s.claim(0.27 * steps, 1, height):
            for step in range(steps):
                s.add((0.27 * (step - steps / 2 + 0.5), 0, 0), (0.27, 1, 0.18 * (step + 1)), tread)


def _workplace(s: Layout, length: float, width: float, height: float, benches: int, kitchen: float) -> Scene:
    for _ in range(benches):
        x, y = s.uniform(-0.5, 0.5) * (length - 2.8), s.uniform(-0.5, 0.5) * (width - 2.8)
        # Whoever works here mostly faces the room.
        yaw = math.pi / 2 * (round(math.atan2(x, -y) / (math.pi / 2)) if s.chance(0.7) else s.randrange(4))
        with s.at(x, y, yaw=yaw + s.gauss(0, 0.1)):
            _bench(s, s.uniform(0.9, 2.4), s.uniform(0.6, 1.2))
    for side in range(4):
        along, across = (length, width) if side % 2 == 0 else (width, length)
        run = s.uniform(1.5, min(along - 1.2, 5))
        with s.at(0, 0, yaw=side * math.pi / 2), s.at(s.uniform(-0.5, 0.5) * (along - run - 0.8), across / 2):
            if s.chance(kitchen):
                _kitchen(s, run)
            elif s.chance(0.15):
                _rack(s, min(run, 2.4))
            elif along > 7 and s.chance(0.12):
                _stairs(s, min(height, 3))
    interior(s, length, width, height, s.uniform(1, 3))
    scatter(s, length, width, IN_THE_OPEN, min(40, round(length * width * s.uniform(0.1, 0.5))))
    for _ in range(s.choice([0, 0, 1, 2])):
        rug = (s.uniform(1.2, 3), s.uniform(0.8, 2), s.uniform(0.005, 0.015))
        s.add((s.gauss(0, length / 6), s.gauss(0, width / 6), 0), rug, f.cloth(s))
    tabletop.lay_table(s, length, width, s.randint(0, 8))
    return enclosed(s, length, width, height)


def home(s: Layout) -> Scene:
    """From a small kitchen to an open-plan flat."""
    return _workplace(s, s.spread(3.8, 12), s.spread(3.2, 8), s.uniform(2.35, 3.3), s.randint(1, 3), kitchen=0.25)


def workshop(s: Layout) -> Scene:
    """An office, a laboratory or a workshop."""
    return _workplace(s, s.spread(5, 18), s.spread(4, 12), s.spread(2.6, 5), s.randint(2, 6), kitchen=0.08)
