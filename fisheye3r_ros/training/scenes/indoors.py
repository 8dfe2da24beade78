"""Rooms, corridors and halls."""

import math
from collections.abc import Callable

from fisheye3r_ros.training.scenes import catalogue
from fisheye3r_ros.training.scenes import furniture as f
from fisheye3r_ros.training.scenes.layout import BOX, CYLINDER, ELLIPSOID, Layout, Material, Scene

Range = tuple[float, float]
Piece = tuple[Callable[[Layout, float, float], object], Range, Range, float]  # maker, width, depth, height to avoid

SMALL: list[Piece] = [
    (f.pile, (0.3, 0.8), (0.3, 0.7), 1.6),
    (f.plant, (0.4, 0.7), (0.4, 0.7), 1.7),
    (f.person, (0.44, 0.54), (0.35, 0.45), 1.9),
]
BY_WALLS: list[Piece] = [
    (f.shelves, (0.6, 2.2), (0.28, 0.45), 2.2),
    (f.cabinet, (0.5, 2), (0.35, 0.65), 2.2),
    (f.cabinet, (0.5, 1), (0.5, 0.7), 2.2),
    (f.counter, (1.2, 3.8), (0.58, 0.65), 2.2),
    (f.desk, (1.1, 2.2), (0.6, 0.85), 1.1),
    (f.sofa, (0.9, 2.4), (0.8, 1), 0.9),
    (f.bed, (0.9, 1.8), (1.9, 2.1), 0.8),
    (f.lamp, (0.3, 0.45), (0.3, 0.45), 1.9),
    *SMALL[:2],
]
IN_THE_OPEN: list[Piece] = [
    (f.dining_table, (0.8, 2.6), (0.7, 1.2), 1),
    (f.dining_table, (0.8, 1.8), (0.7, 1.2), 1),
    (f.desk, (1.2, 2.2), (0.7, 1.1), 1.1),
    (f.table, (0.5, 1.4), (0.5, 0.8), 1),
    (f.sofa, (0.8, 2.2), (0.8, 1), 0.9),
    *SMALL,
]


def furnish(s: Layout, piece: Piece, against_wall: bool = False) -> None:
    make, widths, depths, height = piece
    if s.detailed and s.chance(0.8 if make is f.person else 0.45):
        group = "person" if make is f.person else s.choice(["furniture", "furniture", "furniture", "seat", "plant"])
        catalogue.stand(s, catalogue.pick(s, group), against_wall)
        return
    width, depth = s.uniform(*widths), s.uniform(*depths)
    with s.at(0, -(depth / 2 + 0.03) * against_wall):
        if s.claim(width, depth, height):
            make(s, width, depth)


def _plaster(s: Layout) -> Material:
    if s.chance(0.8):
        return s.paint(s.colour(0.4, 0.72), dirt=s.uniform(0, 0.15))
    family = s.choice(["masonry", "tiles", "planks", "fabric", "grain"])
    return s.material(family, s.colour(0.3, 0.75), s.uniform(0.7, 2))


def flooring(s: Layout) -> Material:
    family = s.choice(["planks", "planks", "tiles", "tiles", "grain", "grass", "fabric", "paving"])
    if family == "planks":
        return f.timber(s, family, s.uniform(1, 2.4))
    tint = s.colour(0.5, 0.8 if family == "paving" else 0.3)
    return s.material(family, tint, s.uniform(0.9, 2.6), gloss=s.random() ** 2, contrast=s.uniform(0.3, 1.2))


def _decorate(s: Layout, length: float, height: float, density: float) -> None:
    """Hang doors, windows and pictures along a wall whose face is y = 0."""
    trim, door = f.veneer(s)._replace(shadow=0), s.material("panel", f.veneer(s).tint, 0, gloss=0.4, shadow=0)
    window = s.material("window", s.colour(0.15, 0.9), 0, glow=s.spread(0.5, 5), shadow=0)
    s.add((0, 0, 0), (length, 0.03, s.choice([0.07, 0.1, 0.12, 0.12, 1])), trim)
    x = -length / 2 + s.uniform(0.1, 1)
    while x < length / 2 - 0.9:
        kind, width = s.random(), s.uniform(0.8, 1)
        if kind < 0.22:
            s.add((x + width / 2, 0, 0), (width + 0.16, 0.05, 2.12), trim)
            s.add((x + width / 2, 0, 0), (width, 0.07, 2.04), door)
        elif kind < 0.42:
            width, sill = s.uniform(0.8, 2.4), s.choice([0.1, 0.8, 0.9, 1])
            s.add((x + width / 2, 0, sill), (width, 0.05, height - 0.35 - sill), window)
            s.add((x + width / 2, 0, sill - 0.04), (width + 0.1, 0.2, 0.04), trim)
            drape = f.cloth(s)._replace(shadow=0)
            for fold in range(s.choice([0, 0, 8])):
                s.add((x + 0.09 * (fold // 2) + fold % 2 * width - 0.14, -0.1, 0.1), (0.1, 0.12, height - 0.3), drape)
        elif kind < 0.8:
            width, tall, z = s.spread(0.2, 1.6), s.spread(0.25, 1), s.uniform(1, 1.5)
            s.add((x + width / 2, 0, z - 0.03), (width + 0.06, 0.04, tall + 0.06), f.veneer(s)._replace(shadow=0))
            s.add((x + width / 2, 0, z), (width, 0.05, tall), f.printed(s, gloss=0.5, shadow=0))
        elif kind < 0.9:
            with s.at(x + width / 2, -0.13):
                z = s.uniform(1.1, 1.9)
                s.add((0, 0, z), (width, 0.25, 0.03), trim)
                f.clutter(s, width, 0.1, z + 0.03, 4)
        else:  # a pilaster, radiator or switch box
            z, tall = s.choice([(0, height), (0.15, 0.6), (1.1, 0.3)])
            s.add((x + width / 2, 0, z), (width * s.uniform(0.3, 1), s.uniform(0.15, 0.4), tall), _plaster(s))
        x += width + s.uniform(0.15, 1) / density


def _ceiling(s: Layout, length: float, width: float, height: float) -> None:
    surface = s.material("tiles", s.colour(0.1, 0.8), 2.4) if s.chance(0.3) else s.paint(s.colour(0.15, 0.75))
    s.add((0, 0, height), (length + 1, width + 1, 0.2), surface._replace(shadow=0))
    light, pitch = s.paint((1, 1, s.uniform(0.8, 1)), glow=s.spread(1, 6), shadow=0), s.uniform(2, 3.5) * height / 2.7
    size, shape = s.choice([((1.2, 0.2, 0.06), BOX), ((0.6, 0.6, 0.03), BOX), ((0.35, 0.35, 0.25), ELLIPSOID)])
    columns, rows, beams = max(1, int(length / pitch)), max(1, int(width / pitch)), s.chance(0.25)
    for column in range(columns):
        x = ((column + 0.5) / columns - 0.5) * length
        if beams:
            s.add((x + pitch / 2, 0, height - 0.25), (0.25, width, 0.25), surface._replace(shadow=0))
        for row in range(rows):
            s.add((x, ((row + 0.5) / rows - 0.5) * width, height - size[2]), size, light, shape)
    for _ in range(s.choice([0, 0, 0, 3])):  # ducts
        across = s.uniform(0.08, 0.35)
        foot = (0, s.uniform(-0.5, 0.5) * width, height - 0.4)
        s.add(foot, (length, across, across), s.paint(shadow=0), (1e-4, 1, 1))


def interior(s: Layout, length: float, width: float, height: float, fullness: float) -> None:
    """The shell around the origin, and what stands along its walls."""
    s.add((0, 0, -0.2), (length + 1, width + 1, 0.2), flooring(s))
    _ceiling(s, length, width, height)
    plaster, pieces = _plaster(s), s.choices(BY_WALLS if width > 2.6 else [*SMALL, *BY_WALLS[:3]], k=6)
    for side in range(4):
        along, across = (length, width) if side % 2 == 0 else (width, length)
        with s.at(0, 0, yaw=side * math.pi / 2), s.at(0, across / 2):
            wall = plaster if s.chance(0.8) else _plaster(s)
            s.add((0, 0.1, 0), (along + 0.4, 0.2, height), wall._replace(shadow=0))
            _decorate(s, along, min(height, 4), s.spread(0.25, 2.5))
            for _ in range(round(along * fullness)):
                with s.at(s.uniform(-0.5, 0.5) * (along - 1), 0):
                    furnish(s, s.choice(pieces), against_wall=True)


def scatter(s: Layout, length: float, width: float, pieces: list[Piece], count: int) -> None:
    for _ in range(count):
        yaw = s.randrange(4) * math.pi / 2 + s.gauss(0, s.choice([0.02, 0.5]))
        with s.at(s.uniform(-0.5, 0.5) * (length - 1.6), s.uniform(-0.5, 0.5) * (width - 1.6), yaw=yaw):
            furnish(s, s.choice(pieces))


def enclosed(s: Layout, length: float, width: float, height: float) -> Scene:
    return s.scene((0.3 - length / 2, 0.3 - width / 2, length / 2 - 0.3, width / 2 - 0.3), height)


def room(s: Layout) -> Scene:
    length, width, height = s.spread(3.2, 10), s.spread(2.8, 7), s.uniform(2.35, 3.1)
    if length > 5.5 and s.chance(0.6):  # a partition with a way through to the next room
        x, gap, wall = s.uniform(-0.25, 0.25) * length, s.uniform(0.9, 0.7 * width), _plaster(s)._replace(shadow=0)
        s.add((x, 0, 2.1), (0.12, width, height - 2.1), wall)
        first = s.uniform(0.1, 0.9) * (width - gap)
        for side, span in ((-1, first), (1, width - gap - first)):
            with s.at(x, side * (width - span) / 2):
                s.claim(0.14, span, height, force=True)
                s.add((0, 0, 0), (0.12, span, 2.1), wall)
    fullness = s.uniform(0.8, 3) if s.chance(0.9) else 0.05
    scatter(s, length, width, IN_THE_OPEN[:3], fullness > 1.2)
    interior(s, length, width, height, fullness)
    scatter(s, length, width, IN_THE_OPEN, round(length * width * fullness * s.uniform(0.05, 0.25)))
    if s.chance(0.3):
        s.add((s.gauss(0, 0.5), s.gauss(0, 0.5), 0), (s.uniform(1.2, 3), s.uniform(0.8, 2), 0.015), f.cloth(s))
    f.clutter(s, length, width, 0, s.randint(0, 8))
    return enclosed(s, length, width, height)


def corridor(s: Layout) -> Scene:
    length, width, height = s.uniform(10, 40), s.uniform(1.4, 3.4), s.uniform(2.4, 3.3)
    interior(s, length, width, height, s.uniform(0, 0.2))
    scatter(s, length, width, SMALL, s.randint(0, 2))
    return enclosed(s, length, width, height)


def hall(s: Layout) -> Scene:
    """An open-plan office, shop, warehouse or lobby."""
    length, width, height = s.uniform(10, 32), s.uniform(8, 20), s.spread(2.7, 8)
    pitch, pillar, across, shape = s.uniform(4, 8), _plaster(s), s.uniform(0.3, 0.8), s.choice([BOX, CYLINDER])
    racks, rack_height = s.chance(0.35), s.uniform(1.5, min(height - 0.3, 4))
    for column in range(1, int(length / pitch) + 1):
        for row in range(1, int(width / pitch) + 1):
            with s.at(column * pitch - length / 2, row * pitch - width / 2):
                s.claim(pitch * 0.75 if racks else across, 0.9, height, force=True)
                if racks:
                    f.shelves(s, pitch * 0.75, 0.9, rack_height)
                else:
                    s.add((0, 0, 0), (across, across, height), pillar, shape)
    interior(s, length, width, height, s.uniform(0.1, 0.6))
    scatter(s, length, width, s.choices(IN_THE_OPEN, k=4), s.randint(6, 45))
    return enclosed(s, length, width, height)
