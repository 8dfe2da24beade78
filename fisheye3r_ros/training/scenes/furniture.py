"""Things found indoors, at their real sizes. Each stands on the current origin with its back to +y."""

import colorsys
import math
from collections.abc import Callable

from fisheye3r_ros.training.scenes.layout import BOX, CYLINDER, ELLIPSOID, ROUNDED, Layout, Material

CORNERS = ((-1, -1), (-1, 1), (1, -1), (1, 1))


def timber(s: Layout, family: str = "wood", period: float = 1) -> Material:
    tint = colorsys.hsv_to_rgb(s.uniform(0.04, 0.11), s.uniform(0.2, 0.7), s.uniform(0.3, 1))
    return s.material(family, tint, period, gloss=s.uniform(0, 0.5))


def veneer(s: Layout) -> Material:
    return timber(s) if s.chance(0.5) else s.paint(s.colour(0.5, s.choice([0.1, 0.8])), gloss=s.uniform(0, 0.6))


def cloth(s: Layout) -> Material:
    return s.material("fabric", period=s.spread(0.3, 1.2), soft=1, gloss=0, dirt=0.3)


def printed(s: Layout, **finish: float) -> Material:
    return s.material("picture", (1, 1, 1), 0, **finish)


def leaves(s: Layout, period: float, holes: float) -> Material:
    hue = s.gauss(0.25, 0.05) if s.chance(0.9) else s.uniform(0, 0.15)
    tint = colorsys.hsv_to_rgb(hue % 1, s.uniform(0.25, 0.75), s.uniform(0.3, 0.8))
    return s.material("foliage", tint, period, holes=holes, gloss=0, dirt=0.6)


def clutter(s: Layout, width: float, depth: float, z: float, count: int) -> None:
    for _ in range(count):
        foot, kind = (s.uniform(-0.45, 0.45) * width, s.uniform(-0.4, 0.4) * depth, z), s.random()
        material, turn = printed(s) if s.chance(0.45) else s.paint(gloss=0.6), (s.gauss(0, 0.6), 0, 0)
        if kind < 0.3:  # paper, books, keyboards
            s.add(foot, (s.uniform(0.12, 0.42), s.uniform(0.12, 0.25), s.spread(0.004, 0.08)), material, BOX, turn)
        elif kind < 0.6:  # cups, bottles, jars
            across, height = s.spread(0.05, 0.16), s.spread(0.07, 0.3)
            s.add(foot, (across, across, height), material, CYLINDER)
            if height > 0.17:
                s.add(foot, (across / 2.5, across / 2.5, height * 1.3), material, CYLINDER)
        else:
            size = (s.spread(0.06, 0.4), s.spread(0.06, 0.3), s.spread(0.05, 0.35))
            shape = s.choice([BOX, BOX, ROUNDED, ELLIPSOID])
            s.add(foot, size, material if shape == BOX else cloth(s), shape, turn)


def screen(s: Layout, z: float, width: float) -> None:
    case = s.paint(s.colour(0.1, 0.05) if s.chance(0.3) else (0.12, 0.12, 0.13), gloss=0.6)
    s.add((0, 0.03, z), (0.22, 0.18, 0.02), case)
    s.add((0, 0.04, z), (0.06, 0.04, 0.2), case)
    s.add((0, 0, z + 0.12), (width, 0.04, 0.62 * width), case)
    face = printed(s, glow=0.6) if s.chance(0.4) else s.paint((0.08, 0.08, 0.1), gloss=1)
    s.add((0, -0.02, z + 0.14), (width - 0.04, 0.01, 0.62 * width - 0.04), face)


def chair(s: Layout, seat: Material | None = None) -> None:
    seat, frame, height = seat or cloth(s), veneer(s), s.uniform(0.8, 1.05)
    if not s.claim(0.4, 0.4, height):
        return
    s.add((0, 0, 0.42), (0.46, 0.46, s.uniform(0.03, 0.09)), seat, ROUNDED)
    back = s.uniform(0.15, 0.5)
    s.add(
        (0, 0.23, height - back), (0.45, 0.05, back), seat, s.choice([BOX, ROUNDED, (0.65, 0.1, 0.65)]), (0, 0, -0.12)
    )
    if s.chance(0.3):  # an office chair
        s.add((0, 0, 0.05), (0.06, 0.06, 0.4), frame, CYLINDER)
        s.add((0, 0.25, 0.4), (0.07, 0.03, 0.4), frame)
        for spoke in range(3):
            s.add((0, 0, 0.04), (0.6, 0.04, 0.04), frame, BOX, (spoke * 1.05, 0, 0))
        for x in (-0.26, 0.26):
            s.add((x, 0.03, 0.64), (0.05, 0.3, 0.03), frame)
    else:
        for x, y in CORNERS:
            s.add((0.19 * x, 0.2 * y, 0), (0.035, 0.035, height - 0.1 if y > 0 else 0.43), frame)


def table(s: Layout, width: float, depth: float) -> float:
    top, height = veneer(s), s.choice([0.45, 0.72, 0.75, 0.75, 0.78, 0.9])
    round_top = width < 1.4 * depth and s.chance(0.4)
    s.add((0, 0, height - 0.04), (width, depth, 0.04), top, CYLINDER if round_top else BOX)
    legs, thickness, inset = top if s.chance(0.5) else s.paint(), s.uniform(0.03, 0.08), 0.3 if round_top else 0.45
    for x, y in CORNERS:
        s.add((x * inset * width, y * inset * depth, 0), (thickness, thickness, height - 0.04), legs)
    clutter(s, width * 0.9, depth * 0.9, height, int(s.uniform(0, 14) * width * depth))
    return height


def dining_table(s: Layout, width: float, depth: float) -> None:
    table(s, width, depth)
    seat, places = cloth(s) if s.chance(0.5) else veneer(s), max(1, int(width / 0.65))
    for side in (-1, 1):
        for place in range(places):
            if s.chance(0.7):
                x, y = ((place + 0.5) / places - 0.5) * width, side * (depth / 2 + s.uniform(0.27, 0.5))
                with s.at(x, y, yaw=(side < 0) * math.pi + s.gauss(0, 0.25)):
                    chair(s, seat)


def desk(s: Layout, width: float, depth: float) -> None:
    height = table(s, width, depth)
    s.add((width / 2 - 0.25, 0, 0), (0.42, depth * 0.8, height - 0.1), s.material("panel", period=0))
    for _ in range(s.randint(0, 2)):
        with s.at(s.uniform(-0.35, 0.35) * width, depth * 0.2, yaw=s.gauss(0, 0.3)):
            screen(s, height, s.uniform(0.35, 0.6))
    with s.at(s.gauss(0, 0.2), -depth / 2 - s.uniform(0.3, 0.6), yaw=s.gauss(math.pi, 0.7)):
        chair(s)


def shelves(s: Layout, width: float, depth: float, height: float = 0) -> None:
    board, height = veneer(s), height or s.uniform(0.9, 2.2)
    pitch = height / max(2, round(height / s.uniform(0.3, 0.45) / max(1, height / 2.2)))
    for x in (-width / 2, width / 2):
        s.add((x, 0, 0), (0.03, depth, height), board)
    if s.chance(0.6):
        s.add((0, depth / 2, 0), (width, 0.02, height), board)
    for level in range(round(height / pitch) + 1):
        z = level * pitch
        s.add((0, 0, z), (width, depth, 0.03), board)
        if z < height - 0.1 and s.chance(0.6):
            part = s.uniform(0.3, 1)
            goods = s.material(s.choice(["books", "books", "picture"]), (1, 1, 1))._replace(period=(0.8, 0.8, 0))
            s.add((s.uniform(-0.5, 0.5) * (1 - part) * width, 0, z), (part * width, depth * 0.8, pitch * 0.8), goods)
        else:
            clutter(s, width, depth / 2, z + 0.03, s.randint(0, 3))


def cabinet(s: Layout, width: float, depth: float) -> None:
    height, door = s.choice([s.uniform(0.5, 1.2), s.uniform(1.7, 2.2)]), width / max(1, round(width / 0.5))
    front = s.material("panel", veneer(s).tint, gloss=0.4)._replace(period=(door, 0, 0))
    s.add((0, 0, 0.05), (width, depth, height - 0.05), front)
    s.add((0, 0, height), (width + 0.02, depth + 0.02, 0.025), s.paint(front.tint))
    clutter(s, width, depth, height, s.randint(0, 5))
    if height < 1 and s.chance(0.4):
        screen(s, height, s.uniform(0.6, 1.2))


def counter(s: Layout, width: float, depth: float) -> None:
    front = s.material("panel", veneer(s).tint, gloss=0.4)._replace(period=(width / round(width / 0.5), 0, 0))
    s.add((0, 0.04, 0), (width, depth - 0.08, 0.1), s.paint())
    s.add((0, 0, 0.1), (width, depth, 0.77), front)
    s.add((0, 0, 0.87), (width + 0.03, depth + 0.04, 0.04), s.material("grain", gloss=0.6))
    s.add((s.uniform(-0.3, 0.3) * width, -0.02, 0.1), (0.6, depth, 0.82), s.material("panel", s.colour(0.1), 0))
    clutter(s, width, depth, 0.91, int(s.uniform(1, 6) * width))
    if s.chance(0.75):
        s.add((0, depth / 2 - 0.17, 1.42), (width, 0.34, s.uniform(0.6, 0.9)), front)


def sofa(s: Layout, width: float, depth: float) -> None:
    cover, seats, height = cloth(s), max(1, round(width / 0.75)), s.uniform(0.7, 0.95)
    s.add((0, 0, 0.06), (width, depth, 0.25), cover)
    for seat in range(seats):
        x, across = ((seat + 0.5) / seats - 0.5) * (width - 0.3), (width - 0.3) / seats
        s.add((x, -0.05, 0.3), (across, depth - 0.1, 0.17), cover, ROUNDED)
        s.add((x, depth / 2 - 0.15, 0.3), (across * 1.1, 0.26, height - 0.3), cover, ROUNDED, (0, 0, -0.15))
        if s.chance(0.4):
            s.add((x, 0.05, 0.45), (0.42, 0.15, 0.4), cloth(s), (0.6, 0.9, 0.6), (s.gauss(0, 0.4), 0, -0.4))
    for x in (-1, 1):
        s.add((x * (width / 2 - 0.09), 0, 0.06), (0.2, depth, 0.56), cover, ROUNDED)


def bed(s: Layout, width: float, depth: float) -> None:
    s.add((0, depth / 2, 0), (width, 0.07, s.uniform(0.7, 1.2)), veneer(s))
    s.add((0, 0, 0.1), (width, depth, 0.4), cloth(s), (0.4, 0.4, 0.4))
    s.add((0, -0.25, 0.25), (width + 0.1, depth - 0.4, 0.32), cloth(s), ROUNDED)
    for x in (-0.25, 0.25):
        s.add((x * width, depth / 2 - 0.3, 0.47), (0.45 * width, 0.42, 0.18), cloth(s), (0.6, 0.6, 0.9))


def plant(s: Layout, width: float, depth: float) -> None:
    s.add((0, 0, 0), (0.6 * width, 0.6 * width, 0.35), s.paint(), CYLINDER)
    green, height = leaves(s, 1.2, 0.5), s.uniform(0.6, 1.6)
    s.add((0, 0, 0), (0.03, 0.03, height), timber(s), CYLINDER)
    for _ in range(14):
        foot = (s.gauss(0, width / 3), s.gauss(0, depth / 3), s.uniform(0.4, height))
        s.add(foot, (0.4, s.uniform(0.1, 0.3), 0.06), green, ELLIPSOID, (s.uniform(0, 7), s.gauss(0, 0.8), s.random()))


def lamp(s: Layout, width: float, depth: float) -> None:
    metal, height = s.paint(), s.uniform(1.1, 1.6)
    s.add((0, 0, 0), (0.28, 0.28, 0.03), metal, CYLINDER)
    s.add((0, 0, 0), (0.03, 0.03, height), metal, CYLINDER)
    s.add((0, 0, height), (width, depth, 0.28), s.paint(s.colour(0.3, 0.8), glow=s.random()), CYLINDER)


def pile(s: Layout, width: float, depth: float) -> None:
    """Cartons, bins, bags and machines: anything that has no name of its own."""
    finishes: list[Callable[[Layout], Material]] = [printed, timber, cloth, veneer]
    z = 0.0
    for _ in range(s.randint(1, 4)):
        size = (width * s.uniform(0.5, 1), depth * s.uniform(0.5, 1), s.uniform(0.15, 0.6))
        material, shape = s.choice(finishes)(s), s.choice([BOX, BOX, ROUNDED, CYLINDER])
        s.add((s.gauss(0, 0.05), s.gauss(0, 0.05), z), size, material, shape, (s.gauss(0, 0.3), 0, 0))
        z += size[2]


def person(s: Layout, width: float = 0.5, depth: float = 0.4) -> None:
    tall, top, trousers, stride = s.uniform(0.88, 1.08), cloth(s), cloth(s), s.gauss(0, 0.2)
    shade = s.uniform(0.35, 1)
    skin, limb = s.paint((shade, 0.76 * shade, 0.64 * shade), soft=1), (0.9, 0.9, 0.35)
    for side in (-1, 1):
        swing = side * stride
        s.add((0.1 * side, 0.4 * swing, 0), (0.17, 0.19, 0.95 * tall), trousers, limb, (0, 0, swing))
        s.add((0.1 * side, 0.8 * swing - 0.05, 0), (0.1, 0.27, 0.09), trousers, ROUNDED)
        s.add((side * width / 2, -0.3 * swing, 0.85 * tall), (0.1, 0.12, 0.6 * tall), top, limb, (0, 0, -swing))
        s.add((side * width / 2, -0.6 * swing, 0.76 * tall), (0.07, 0.09, 0.14), skin, ELLIPSOID)
    s.add((0, 0, 0.83 * tall), (0.88 * width, 0.65 * depth, 0.66 * tall), top, (0.7, 0.7, 0.45))
    s.add((0, -0.01, 1.48 * tall), (0.16, 0.2, 0.24), skin, ELLIPSOID)
    s.add((0, 0.02, 1.48 * tall + 0.08), (0.18, 0.2, 0.18), s.paint((0.3 * s.random(), 0.12, 0.08)), ELLIPSOID)
