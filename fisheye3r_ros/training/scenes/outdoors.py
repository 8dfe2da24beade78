"""Streets, squares and parks."""

import math

from fisheye3r_ros.training.scenes import furniture as f
from fisheye3r_ros.training.scenes.layout import ELLIPSOID, Layout, Scene
from fisheye3r_ros.training.scenes.scenery import (
    building,
    bush,
    car,
    fence,
    hard_ground,
    lawn,
    litter,
    pole,
    tree,
    walker,
)

REACH = 85  # metres of street each way


def _horizon(s: Layout) -> None:
    """Woods, hills and blocks that close the view."""
    for _ in range(s.choice([8, 30, 45])):
        with s.at(0, 0, yaw=s.uniform(0, 7)), s.at(0, s.uniform(90, 160)):
            if s.chance(0.6):
                s.add((0, 0, -8), (s.uniform(20, 70), 25, s.uniform(16, 34)), f.leaves(s, 14, 0), ELLIPSOID)
            else:
                size = (s.uniform(15, 50), 20, s.spread(6, 45))
                s.add((0, 0, 0), size, s.material("facade", s.colour(0.3, 0.6), 6.5))


def _front_garden(s: Layout, width: float, depth: float, kerb: float) -> None:
    """A driveway and a fence or a bank, behind a pavement whose back is y = 0."""
    side, drive = s.choice([-1, 1]), s.uniform(2.6, 4)
    with s.at(side * (width - drive) / 2, 0):
        s.add((0, depth / 2, 0), (drive, depth, kerb + 0.01), hard_ground(s, "tiles", "paving", "asphalt"))
        with s.at(0, s.uniform(2.5, 4), kerb, math.pi / 2):
            s.choice([car, car, litter])(s)
    with s.at(-side * drive / 2, 0.4):
        if s.chance(0.7):
            fence(s, width - drive)
        if s.chance(0.3):
            rise = s.uniform(0.4, 2)
            s.add((0, 2.4, -rise), (1.3 * (width - drive), 5.5, 2 * rise), lawn(s), ELLIPSOID)


def _hills(s: Layout, radius: float) -> None:
    """Ground that rises beyond `radius`."""
    for _ in range(s.choice([0, 3, 7])):
        across = s.spread(8, 60)
        rise = across * s.uniform(0.04, 0.2)
        with s.at(0, 0, yaw=s.uniform(0, 7)):
            s.add((0, radius + across / 2, -1.5 * rise), (2 * across, across, 2.4 * rise), lawn(s), ELLIPSOID)


def _roadside(s: Layout, crossing: float, urban: bool) -> None:
    """One side of a street whose kerb is y = 0, with a gap for a side road at x = `crossing`."""
    pavement, kerb, slabs = (
        s.uniform(1.2, 5),
        s.uniform(0.05, 0.15),
        hard_ground(s, "tiles", "paving", "asphalt", "grain"),
    )
    setback, storeys = s.uniform(0, 1) if urban else s.spread(2, 20), s.spread(2.5, 8) if urban else 2
    if s.detailed and not urban:
        pavement, setback = s.uniform(0.5, 2.5), s.spread(3, 12)
    verge, stone = slabs if urban else lawn(s), s.material("grain", s.colour(0.1, 0.6))
    for end in (-1, 1):
        x = crossing + end * 104
        s.add((x, pavement / 2, -1), (200, pavement, 1 + kerb), slabs)
        s.add((x, 0, -1), (200, 0.2, 1.01 + kerb), stone)
        s.add((x, pavement + 60, -1), (200, 120, 1 + kerb), verge)
    x, built = -float(REACH), 1 if urban else s.uniform(0.1, 1)
    while x < REACH:
        width = s.uniform(8, 24 if urban else 15)
        if abs(x + width / 2 - crossing) > width / 2 + 5:
            if s.chance(built):
                with s.at(x + width / 2, pavement + setback * s.uniform(0.8, 1.3)):
                    building(s, width, max(1, round(storeys * s.uniform(0.6, 1.4))))
            if s.detailed and not urban:
                with s.at(x + width / 2, pavement):
                    _front_garden(s, width, setback, kerb)
            elif not urban and s.chance(0.6):
                with s.at(x + width / 2, pavement + 0.4):
                    fence(s, width)
        x += width + (s.choice([0, 0, 0, 3]) if urban else s.uniform(2, 8))
    for make, most in ((tree, 9), (pole, 10), (walker, 6), (litter, 3)):
        for _ in range(s.randint(0, most)):
            with s.at(s.gauss(0, 30), s.uniform(0.4, pavement), kerb):
                make(s)
    for _ in range(0 if urban else s.randint(8, 36)):
        with s.at(s.gauss(0, 35), pavement + s.spread(1.2, 22)):
            s.choice([tree, bush])(s)


def street(s: Layout) -> Scene:
    lanes, lane, parking = s.choice([1, 2, 2, 2, 3, 4, 5]), s.uniform(2.9, 3.6), s.choice([0, 2, 2])
    if s.detailed and s.chance(0.6):  # a side street, where parked cars pass at arm's length
        lanes, parking = s.choice([1, 1, 2]), s.choice([0, 2, 2, 2, 2])
    half, urban, crossing = lanes * lane / 2 + parking, s.chance(0.3 if s.detailed else 0.45), s.uniform(-70, 70)
    s.add((0, 0, -1), (900, 900, 1), hard_ground(s, "asphalt", "asphalt", "asphalt", "grain", "grain", "paving"))
    for side in (0, 1):
        with s.at(0, 0, yaw=side * math.pi), s.at(0, half):
            _roadside(s, crossing * (1 - 2 * side), urban if s.chance(0.8) else not urban)
            taken = s.uniform(0.2, 1) * (parking > 0)
            for bay in range(-6, 7):
                if s.chance(taken):
                    with s.at(5.8 * bay + s.gauss(0, 0.3), -1.15, yaw=s.gauss(math.pi, 0.02)):
                        car(s)
    if s.chance(0.75):
        line = s.paint(s.choice([(1, 1, 1), (0.9, 0.9, 0.9), (0.95, 0.8, 0.3)]), dirt=0.7, shadow=0)
        for divider in range(lanes + 1):
            y, dashed = (divider - lanes / 2) * lane, 0 < divider < lanes and s.chance(0.7)
            for dash in range(-6, 7) if dashed else [0]:
                s.add((8 * dash, y, 0), (3 if dashed else 300, 0.14, 0.004), line)
        for stripe in range(int(2 * half) * s.chance(0.4)):
            s.add((crossing / 3, stripe - half + 0.5, 0), (3, 0.5, 0.005), line)
    for _ in range(s.randint(0, 3 * lanes)):
        with s.at(s.uniform(-55, 55), (s.randrange(lanes) - (lanes - 1) / 2) * lane, yaw=s.randrange(2) * math.pi):
            car(s)
    _horizon(s)
    sideways = half + s.choice([-1, -1, 1.2])
    return s.scene((-25, -sideways, 25, sideways))


def park(s: Layout) -> Scene:
    """A garden, park, square or car park."""
    paved, radius = s.chance(0.45), s.spread(9, 35)
    s.add((0, 0, -1), (900, 900, 1), hard_ground(s, "tiles", "paving", "asphalt", "grain") if paved else lawn(s))
    for index in range(s.randint(1, 3)):
        with s.at(s.gauss(0, 3 * index), s.gauss(0, 3 * index), yaw=index * s.uniform(0, 3)):
            width, surface = s.uniform(1.2, 4), hard_ground(s, "tiles", "paving", "asphalt", "soil")
            s.add((0, 0, 0), (150, width, 0.01 + 0.004 * index), surface._replace(shadow=0))
            if index == 0:
                s.claim(150, width, -9)  # kept clear, but no obstacle to a camera
    for side in range(4):
        with s.at(0, 0, yaw=side * math.pi / 2), s.at(s.gauss(0, 3), radius * s.uniform(0.8, 1.3)):
            if s.chance(0.75 if paved else 0.35):
                building(s, radius * s.uniform(0.8, 2.4), s.randint(1, 5))
            elif s.chance(0.6):
                fence(s, 2 * radius)
    makers = s.choices([car, car, pole, walker, litter, tree], k=3) if paved else [tree, tree, bush, bush, bush]
    for _ in range(s.randint(25, 110)):
        with s.at(s.gauss(0, 0.7 * radius), s.gauss(0, 0.7 * radius), yaw=s.randrange(4) * math.pi / 2):
            s.choice(makers if s.chance(0.8) else [pole, walker, litter])(s)
    _horizon(s)
    if s.detailed:
        _hills(s, radius)
    return s.scene((-0.75 * radius, -0.5 * radius, 0.75 * radius, 0.5 * radius))
