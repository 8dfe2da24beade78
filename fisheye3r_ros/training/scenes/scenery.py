"""Things found outdoors, at their real sizes. Each stands on the current origin."""

import colorsys
import math

from fisheye3r_ros.training.scenes import catalogue
from fisheye3r_ros.training.scenes import furniture as f
from fisheye3r_ros.training.scenes.indoors import IN_THE_OPEN, furnish
from fisheye3r_ros.training.scenes.layout import BOX, CYLINDER, ELLIPSOID, ROUNDED, WHEEL, Layout, Material


def lawn(s: Layout) -> Material:
    if s.chance(0.25):
        return s.material("soil", (1, 1, 1), s.uniform(2, 6), gloss=0)
    tint = colorsys.hsv_to_rgb(s.uniform(0.14, 0.3), s.uniform(0.3, 0.7), s.uniform(0.4, 0.75))
    return s.material("grass", tint, s.uniform(1, 4), dirt=0.6, gloss=0)


def hard_ground(s: Layout, *families: str) -> Material:
    family = s.choice(families)
    tint = s.colour(0.15, 0.85) if family in ("asphalt", "paving") else s.colour(0.2, 0.4)
    tint = (0.8 * tint[0], 0.8 * tint[1], 0.8 * tint[2]) if family == "grain" else tint
    return s.material(family, tint, s.uniform(1.5, 4), dirt=s.uniform(0.1, 0.6), contrast=s.uniform(0.3, 1))


def car(s: Layout) -> None:
    """A car, van or lorry along x."""
    if s.detailed and s.chance(0.55):
        catalogue.stand(s, catalogue.pick(s, "vehicle"))
        return
    length, width, height = s.uniform(3.8, 4.9), s.uniform(1.7, 1.9), s.uniform(1.4, 1.8)
    cabin, setback = s.uniform(0.5, 0.68), s.uniform(0.05, 0.14)
    if lorry := s.chance(0.12):
        length, width, height, cabin, setback = s.uniform(5, 10), s.uniform(2, 2.5), s.uniform(2.1, 3), 0.93, 0.02
    if not s.claim(length, width, height):
        return
    body, dark = s.paint(s.colour(s.choice([0.1, 1])), gloss=1, soft=0.7), s.paint((0.1, 0.1, 0.1))
    glass, waist = s.paint((0.13, 0.16, 0.19), gloss=1, soft=0.6), 0.6 * height
    s.add((0, 0, 0.22), (length, width, waist - 0.18), body, (0.52, 0.36, 0.42))
    s.add((0, 0, 0.15), (length * 0.93, width * 0.9, 0.25), dark)
    x = -setback * length
    s.add(
        (x, 0, 2 * waist - height), (length * cabin * 1.15, width * 0.92, 2 * (height - waist)), glass, (0.9, 0.4, 0.6)
    )
    s.add((x, 0, height - 0.07), (length * cabin * 0.72, width * 0.78, 0.09), body, ROUNDED)
    s.add((x, 0, waist), (0.12, width * 0.93, 0.8 * (height - waist)), body)
    if lorry:
        s.add((-0.12 * length, 0, 0.7), (0.76 * length, width + 0.05, height - 0.4), f.printed(s, contrast=s.random()))
    hub = s.paint((0.65, 0.65, 0.67))
    for end, lights in ((-1, s.paint((0.7, 0.08, 0.06), glow=0.2)), (1, s.paint((0.9, 0.9, 0.9), glow=0.2))):
        s.add((end * 0.31 * length, 0, 0.13), (0.4, width + 0.04, 0.4), hub, WHEEL)
        s.add((end * length / 2, 0, 0.45), (0.03, 0.48, 0.12), hub)
        for side in (-1, 1):
            s.add((end * 0.31 * length, side * (width / 2 - 0.1), 0), (0.67, 0.22, 0.67), dark, WHEEL)
            s.add((end * (length / 2 - 0.12), side * 0.33 * width, waist - 0.25), (0.22, 0.36, 0.15), lights, ROUNDED)


def tree(s: Layout) -> None:
    height, bark = s.spread(3.5, 16), s.material("grain", (0.36, 0.3, 0.25), 0.8)
    if not s.claim(0.6, 0.6, height):
        return
    crown, green, bare = height * s.uniform(0.2, 0.4), f.leaves(s, s.uniform(2, 5), s.uniform(0.6, 1.1)), s.chance(0.1)
    s.add((0, 0, -0.1), (height / 24, height / 24, 0.7 * height), bark, CYLINDER, (0, s.gauss(0, 0.04), 0))
    for _ in range(s.randint(4, 8)):
        z, bearing, reach = s.uniform(0.35, 0.75) * height, s.uniform(0, 7), s.uniform(0.2, 0.8) * crown
        x, y, across = reach * math.cos(bearing), reach * math.sin(bearing), crown * s.uniform(0.7, 1.4)
        if bare or s.chance(0.3):
            limb = (height / 70, height / 70, 0.4 * height)
            s.add((x / 2, y / 2, z - 0.1 * height), limb, bark, CYLINDER, (bearing, math.atan(reach / limb[2]), 0))
        if not bare:
            s.add((x, y, z), (across, across, across * s.uniform(0.6, 1.1)), green, ELLIPSOID, (bearing, 0.3, 0))


def bush(s: Layout) -> None:
    across, green = s.spread(0.7, 3.5), f.leaves(s, s.uniform(0.8, 2.5), s.uniform(0.3, 0.8))
    if s.claim(1.3 * across, 1.3 * across, across):
        for _ in range(3):
            foot = (s.gauss(0, across / 5), s.gauss(0, across / 5), -0.2 * across)
            s.add(foot, (across, across, across * s.uniform(0.6, 1.2)), green, ELLIPSOID)


def pole(s: Layout) -> None:
    """A bollard, a sign or a street light."""
    height, metal = s.choice([0.9, 2.6, 3.2, s.uniform(5, 9)]), s.paint(s.colour(0.15))
    if not s.claim(0.2, 0.2, height):
        return
    s.add((0, 0, 0), (0.07 + height / 80, 0.07 + height / 80, height), metal, CYLINDER)
    if height > 4:
        s.add((0, -0.9, height), (0.12, 2, 0.1), metal)
    if height > 2:
        with s.at(0, 0, yaw=math.pi / 2):
            s.add((0, 0, 2.1), (s.uniform(0.4, 0.9), 0.16, 0.65), f.printed(s), s.choice([BOX, WHEEL]))


def walker(s: Layout) -> None:
    with s.at(0, 0, yaw=s.uniform(0, 7)):
        furnish(s, IN_THE_OPEN[-1])


def litter(s: Layout) -> None:
    if s.detailed:
        catalogue.stand(s, catalogue.pick(s, "outdoor"))
    else:
        furnish(s, s.choice(IN_THE_OPEN[3:7]))


def _pickets(s: Layout, length: float, height: float) -> None:
    slat, count = f.veneer(s), min(30, round(length / 0.16) + 1)
    across = length / count * s.uniform(0.25, 0.85)
    for z in (0.25, 0.8):
        s.add((0, 0.03, z * height), (length, 0.03, 0.07), slat)
    for post in range(count):
        s.add((((post + 0.5) / count - 0.5) * length, 0, 0), (across, 0.03, height), slat)


def _shrubs(s: Layout, length: float, height: float) -> None:
    green = f.leaves(s, s.uniform(0.8, 2), s.uniform(0.3, 0.7))
    for shrub in range(round(length)):
        size = (s.uniform(1.3, 2), s.uniform(0.9, 1.5), height * s.uniform(1.2, 1.9))
        s.add((shrub + 0.5 - length / 2, s.gauss(0.3, 0.1), -0.3 * height), size, green, (0.9, 0.9, 0.8))


def fence(s: Layout, length: float) -> None:
    """A hedge, a wall or a railing along x."""
    kind, height = s.random(), s.uniform(0.6, 2)
    s.claim(length, 0.6, height, force=True)
    if s.detailed and s.chance(0.5):
        s.choice([_pickets, _shrubs])(s, length, height)
    elif kind < 0.4:
        s.add((0, 0, -0.2), (length, s.uniform(0.6, 1.3), height + 0.2), f.leaves(s, 1.5, 0.25), (0.2, 0.55, 0.55))
    elif kind < 0.8:
        s.add(
            (0, 0, 0),
            (length, 0.25, height),
            s.material(s.choice(["masonry", "planks", "grain"]), s.colour(0.3, 0.6), 2),
        )
    else:
        rail = s.paint()
        for z in (0.3, 0.65, 1):
            s.add((0, 0, z * height), (length, 0.04, 0.06), rail)
        for post in range(7):
            s.add(((post / 6 - 0.5) * length, 0, 0), (0.07, 0.07, height), rail)


def building(s: Layout, width: float, storeys: int) -> None:
    """Its front is y = 0."""
    depth, storey, tint = s.uniform(8, 14), s.uniform(2.8, 3.5), s.colour(0.35, 0.55)
    height, bay = storeys * storey, width / max(1, round(width / s.uniform(4.5, 7)))
    front = s.material("facade", tint, dirt=0.3, gloss=0.2)._replace(period=(bay, bay, 2 * storey))
    trim = s.paint(tint if s.chance(0.5) else None)
    with s.at(0, depth / 2):
        s.claim(width, depth + 0.6, height, force=True)
        s.add((0, 0, 0), (width, depth, height), front if s.chance(0.9) else s.material("masonry", tint, 3))
        s.add((0, 0, height), (width + 0.5, depth + 0.6, 0.25), trim)
        if storeys < 5 and s.chance(0.7):  # a gable roof: a box on its edge, half sunk into the house
            side, slates = depth / math.sqrt(2), s.material("tiles", s.choice([(0.6, 0.33, 0.25), (0.35, 0.35, 0.37)]))
            if height > depth / 2:
                s.add((0, 0, height - side / 2), (width - 0.1, side, side), slates, BOX, (0, 0, math.pi / 4))
    if s.chance(0.4):
        s.add((0, 0, 0), (width, 0.25, storey), s.material("shop", (1, 1, 1), gloss=0.5)._replace(period=(bay, 9, 0)))
        s.add((0, -0.4, storey), (width * s.uniform(0.4, 1), s.uniform(0.2, 2), 0.2), s.paint())
    else:
        s.add((0, 0, 0), (width + 0.05, 0.15, s.uniform(0.3, 0.8)), s.material("masonry", s.colour(0.2, 0.7), 2))
        s.add((s.uniform(-0.4, 0.4) * width, 0, 0), (s.choice([1, 1.1, 2.6]), 0.2, 2.2), s.material("panel", period=0))
    x, span, jut = s.uniform(-0.3, 0.3) * width, s.uniform(0.2, 0.4) * width, s.uniform(0.5, 2.4)
    for level in range(1, min(storeys, 6) * s.chance(0.4)):
        s.add((x, 0, level * storey), (span, jut, 1), trim)
