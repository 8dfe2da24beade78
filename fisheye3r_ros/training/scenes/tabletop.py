"""What lies on a table, at its real size, and the arms that reach for it. Each stands on the current origin."""

import math

from fisheye3r_ros.training.scenes import catalogue
from fisheye3r_ros.training.scenes import furniture as f
from fisheye3r_ros.training.scenes.layout import BOX, CYLINDER, ELLIPSOID, ROUNDED, WHEEL, Layout, Material, Triple

ORIGIN = (0.0, 0.0, 0.0)


def _ware(s: Layout) -> Material:
    return f.timber(s, period=0.4) if s.chance(0.25) else s.paint(s.colour(s.choice([0.1, 1])), gloss=s.random())


def rod(s: Layout, start: Triple, end: Triple, across: float, material: Material) -> None:
    (x, y, z), length = (b - a for a, b in zip(start, end, strict=True)), math.dist(start, end) + across / 2
    foot, turn = (start[0] + x / 2, start[1] + y / 2, start[2] + (z - length) / 2), math.atan2(math.hypot(x, y), z)
    s.add(foot, (across, across, length), material, (1, 1, 0.2), (math.atan2(y, x), turn, 0))


def _vessel(s: Layout, across: float, height: float, lean: float, ware: Material) -> None:
    """A ring of staves, as no primitive is hollow."""
    flare = height * math.tan(lean) / 2
    s.add(ORIGIN, (across - 4 * flare, across - 4 * flare, 0.008), ware, CYLINDER)
    size = (0.006, 0.32 * across, height / math.cos(lean))
    for stave in range(10):
        with s.at(0, 0, yaw=stave * math.pi / 5):
            s.add((across / 2 - flare, 0, (height - size[2]) / 2), size, ware, BOX, (0, lean, 0))


def bowl(s: Layout) -> None:
    across = s.uniform(0.12, 0.3)
    _vessel(s, across, across * s.uniform(0.25, 0.45), s.uniform(0.1, 0.55), _ware(s))


def mug(s: Layout) -> None:
    ware, height = _ware(s), s.uniform(0.08, 0.13)
    _vessel(s, 0.085, height, s.uniform(0, 0.08), ware)
    s.add((0.06, 0, 0.02), (0.045, 0.012, 0.6 * height), ware, WHEEL)


def bottle(s: Layout) -> None:
    ware, across, height = _ware(s), s.uniform(0.055, 0.1), s.uniform(0.1, 0.23)
    s.add(ORIGIN, (across, across, height), ware, CYLINDER)
    s.add((0, 0, 0.3 * height), (across + 0.002, across + 0.002, 0.5 * height), f.printed(s), CYLINDER)
    if s.chance(0.7):
        s.add((0, 0, height - across / 2), (across, across, across), ware, ELLIPSOID)
        s.add((0, 0, height), (0.028, 0.028, s.uniform(0.05, 0.11)), ware, CYLINDER)


def tray(s: Layout) -> None:
    """A tray, a board or an open box."""
    ware, width, depth, rim = _ware(s), s.uniform(0.2, 0.5), s.uniform(0.15, 0.35), s.spread(0.012, 0.14)
    s.add(ORIGIN, (width, depth, 0.012), ware)
    for side in (-1, 1):
        s.add((side * width / 2, 0, 0), (0.01, depth, rim), ware)
        s.add((0, side * depth / 2, 0), (width, 0.01, rim), ware)


def plate(s: Layout) -> None:
    across, size, peel = s.uniform(0.16, 0.3), s.uniform(0.04, 0.09), s.paint(s.colour(1, 0.5), gloss=0.4)
    s.add((0, 0, 0.005), (across, across, 0.012), _ware(s), CYLINDER)
    for _ in range(s.randint(0, 4)):
        s.add((s.gauss(0, 0.04), s.gauss(0, 0.04), 0.015), (size * s.uniform(1, 1.6), size, size), peel, ELLIPSOID)


def books(s: Layout) -> None:
    z = 0.0
    for _ in range(s.randint(1, 4)):
        size = (s.uniform(0.13, 0.22), s.uniform(0.2, 0.3), s.spread(0.002, 0.05))
        s.add((0, 0, z), size, f.printed(s), BOX, (s.gauss(0, 0.2), 0, 0))
        z += size[2]


def carton(s: Layout) -> None:
    s.add(ORIGIN, (s.uniform(0.06, 0.22), s.uniform(0.04, 0.1), s.uniform(0.08, 0.3)), f.printed(s))


def keyboard(s: Layout) -> None:
    """A keyboard and a mouse, or a laptop."""
    shade = s.choice([0.15, 0.25, 0.8])
    case, keys = s.paint((shade, shade, shade)), s.material("tiles", (shade, shade, shade), 0.076, contrast=3)
    if s.chance(0.5):
        s.add(ORIGIN, (0.44, 0.14, 0.025), keys)
        s.add((0.32, 0, -0.015), (0.06, 0.11, 0.05), case, ELLIPSOID)
    else:
        s.add(ORIGIN, (0.33, 0.23, 0.018), case)
        s.add((0, 0.03, 0), (0.29, 0.11, 0.02), keys)
        s.add((0, 0.145, 0.01), (0.33, 0.01, 0.22), case, BOX, (0, 0, -0.3))
        s.add((0, 0.14, 0.02), (0.31, 0.01, 0.2), f.printed(s, glow=s.random()), BOX, (0, 0, -0.3))


def tool(s: Layout) -> None:
    """Cutlery, a pen, a screwdriver or a hammer."""
    length, across, steel = s.uniform(0.14, 0.33), s.spread(0.01, 0.03), s.paint((0.6, 0.6, 0.62), gloss=1)
    rod(s, (0, 0, across / 2), (length / 2, 0, across / 2), across, _ware(s))
    rod(s, (0, 0, across / 2), (-length / 2, 0, across / 2), across / 2, steel)
    s.add((-length / 2, 0, 0), (0.035, s.spread(0.01, 0.11), across), steel, s.choice([ROUNDED, ELLIPSOID]))


def cable(s: Layout) -> None:
    sheath, start, bearing, curl = s.paint(), (0.0, 0.0, 0.004), 0.0, s.gauss(0, 0.7)
    for _ in range(6):
        bearing += s.gauss(curl, 0.3)
        end = (start[0] + 0.06 * math.cos(bearing), start[1] + 0.06 * math.sin(bearing), start[2])
        rod(s, start, end, 0.007, sheath)
        start = end


def oddment(s: Layout) -> None:
    catalogue.draw(s, catalogue.pick(s, "small"))


DISHES = (bowl, bowl, mug, bottle, bottle, tray, plate, carton, tool, oddment, oddment)
WORK = (books, books, keyboard, mug, tool, tool, cable, tray, carton, bottle, oddment, oddment, oddment)


def lay_table(s: Layout, width: float, depth: float, count: int) -> None:
    things, taken = s.choice([DISHES, WORK, DISHES + WORK]), [(9.0, 9.0)]
    for _ in range(count):
        place = s.uniform(-0.5, 0.5) * (width - 0.2), s.uniform(-0.5, 0.5) * (depth - 0.2)
        if all(math.dist(place, other) > 0.17 for other in taken):
            taken.append(place)
            with s.at(*place, yaw=s.gauss(0, s.choice([0.2, 2]))):
                s.choice(things)(s)


def arms(s: Layout) -> None:
    """The arms of a person or a robot at y < 0, over a surface whose near edge is the origin."""
    shade, robot = s.uniform(0.35, 1), s.chance(0.25)
    skin = _ware(s) if robot else s.paint((shade, 0.76 * shade, 0.64 * shade), soft=1)
    sleeve = skin if robot or s.chance(0.4) else f.cloth(s)
    for side in s.choice([(-1,), (1,), (-1, 1), (-1, 1)]):
        elbow = (side * s.uniform(0.22, 0.33), s.uniform(-0.15, 0.05), s.uniform(0.05, 0.3 if robot else 0.12))
        x, y, z = wrist = (side * s.uniform(0.05, 0.3), elbow[1] + 0.25, s.uniform(0.04, 0.25))
        rod(s, (0.26 * side, -0.4, 0.15), elbow, 0.095, sleeve)
        rod(s, elbow, wrist, 0.07, sleeve)
        s.add((x, y + 0.05, z - 0.018), (0.085, 0.11, 0.036), skin, ROUNDED)
        for finger in (-2, 2) if robot else range(-2, 3):
            tip = (x + 0.026 * finger, y + 0.17 - 0.012 * finger**2, z - s.uniform(0, 0.04))
            rod(s, (x + 0.016 * finger, y + 0.07, z), tip, 0.018, skin)
