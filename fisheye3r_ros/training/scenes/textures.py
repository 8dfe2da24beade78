"""The texture atlas: photographed surfaces, and patterns drawn from a fixed seed."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

SIZE = 256
VARIANTS = 24
Image = np.ndarray  # (SIZE, SIZE, 3) sRGB, about 0 to 1


@cache
def _photographs() -> Image:
    strip = cv2.imread(str(Path(__file__).parents[1] / "assets" / "surfaces.jpg"))
    return np.asarray(strip)[..., ::-1].reshape(-1, SIZE, SIZE, 3).astype(np.float32) / 255


def _photograph(*rows: int, greying: float = 0.3) -> Callable[[Generator], Image]:
    def draw(rng: Generator) -> Image:
        photograph = _photographs()[rng.choice(rows)]
        return photograph * (rng.uniform(0.42, 0.65) / photograph.mean((0, 1))) ** greying

    return draw


def _flat(value: float | NDArray[np.floating]) -> Image:
    return np.full((SIZE, SIZE, 3), value, np.float32)


def _colour(rng: Generator, saturation: float = 0.6) -> NDArray[np.float64]:
    return rng.uniform(0.1, 1) * (1 - saturation * rng.random() * rng.random(3) * 1.6).clip(0, 1)


def _fill(image: Image, left: float, top: float, right: float, bottom: float, colour: float | np.ndarray) -> None:
    image[max(int(top), 0) : int(bottom), max(int(left), 0) : int(right)] = colour


def _noise(rng: Generator, slope: float, stretch: float = 1) -> Image:
    """Tileable noise of unit variance whose spectrum falls with `slope`."""
    frequency = np.hypot(np.fft.fftfreq(SIZE)[:, None], stretch * np.fft.rfftfreq(SIZE))
    frequency[0, 0] = np.inf
    noise = np.fft.irfft2(np.fft.rfft2(rng.normal(size=(SIZE, SIZE))) / frequency**slope)
    return np.repeat(noise[..., None] / noise.std(), 3, axis=2).astype(np.float32)


def _grain(rng: Generator) -> Image:
    photograph = _photographs()[rng.integers(len(_photographs()))]
    return 0.85 * (photograph / photograph.mean((0, 1))) ** 0.5


def _wood(rng: Generator) -> Image:
    return 0.85 + rng.uniform(0.02, 0.09) * _noise(rng, 1.1, stretch=12)


def _cloud(rng: Generator) -> Image:
    return 0.5 + 0.16 * _noise(rng, rng.uniform(1.4, 2))


def _courses(rng: Generator, image: Image, rows: int, columns: int, stagger: float) -> Image:
    """Cut an image into tiles of uneven shade with joints between them."""
    y, x = np.mgrid[:SIZE, :SIZE] / SIZE
    row = (y * rows).astype(int)
    along = (x * columns + stagger * row) % columns
    image = image * rng.normal(1, rng.uniform(0.01, 0.1), (rows, columns, 1))[row, along.astype(int)]
    joint = rng.uniform(1, 3) / SIZE
    image[(y * rows % 1 < joint * rows) | (along % 1 < joint * columns)] *= rng.uniform(0.45, 1.15)
    return image.astype(np.float32)


def _tiles(rng: Generator) -> Image:
    return _courses(rng, 0.5 * _grain(rng) + 0.42, 4, int(rng.choice([2, 4, 4])), rng.choice([0, 0, 0.5]))


def _planks(rng: Generator) -> Image:
    return _courses(rng, _wood(rng), 12, int(rng.integers(1, 3)), 0.37)


def _fabric(rng: Generator) -> Image:
    image = 0.85 + rng.uniform(0.01, 0.06) * _noise(rng, rng.uniform(0, 1.8))
    for _ in range(rng.choice([0, 0, 1, 2])):
        stripes = np.arange(SIZE) * rng.integers(2, 12) / SIZE % 1 < rng.uniform(0.1, 0.5)
        image[stripes] *= 0.5 + 0.5 * _colour(rng)
        image = image.transpose(1, 0, 2).copy()
    return image


def _write(rng: Generator, image: Image, lines: int, scale: float) -> None:
    colour = _colour(rng).tolist()
    ink = np.zeros((SIZE, SIZE), np.uint8)
    left, top = rng.integers(10, 60), rng.integers(25, 150)
    for line in range(lines):
        words = "".join(rng.choice(list("aeinorst ABCDEHKMPS 0123"), rng.integers(5, 22)))
        cv2.putText(ink, words, (int(left), int(top + 32 * scale * line)), 0, scale, 255, 1 + int(2 * scale))
    image[ink > 127] = colour


def _picture(rng: Generator) -> Image:
    """Posters, screens, packaging and paper: overlapping shapes and lettering."""
    image = _flat(_colour(rng) if rng.random() < 0.6 else 0.95)
    for _ in range(rng.choice([0, 3, 12, 80])):
        (x, y), (width, height) = rng.integers(0, SIZE, 2), (8 / rng.uniform(0.07, 1, 2)).astype(int)
        if rng.random() < 0.5:
            _fill(image, x - width, y - height, x + width, y + height, _colour(rng))
        else:
            cv2.ellipse(image, (x, y), (width, height), rng.uniform(0, 180), 0, 360, _colour(rng).tolist(), -1)
    image *= 1 + rng.uniform(0, 0.15) * _noise(rng, 1.6)
    _write(rng, image, int(rng.integers(0, 9)), rng.uniform(0.4, 1.6))
    return image


def _books(rng: Generator) -> Image:
    image, left = _flat(0.12), 0
    while left < SIZE:
        width, top = int(rng.integers(4, 18)), rng.uniform(0, 90)
        _fill(image, left, top, left + width - 1, SIZE, _colour(rng))
        _fill(image, left + 2, top + 30, left + width - 3, top + rng.uniform(40, 130), _colour(rng))
        left += width
    return image


def _panel(rng: Generator) -> Image:
    """The front of a door, or of a stack of drawers."""
    image, drawers = _wood(rng) if rng.random() < 0.5 else _flat(0.92), int(rng.choice([1, 1, 1, 2, 3, 4]))
    inset, handle = rng.choice([1, 1, 0.9]), rng.uniform(0.15, 0.7)
    for top in np.arange(drawers) * SIZE // drawers:
        image[top : top + 2] *= 0.4
        image[top + 16 : top + SIZE // drawers - 16, 36:-36] *= inset
        image[np.s_[top + 20 : top + 26, 90:166] if drawers > 1 else np.s_[115:145, 215:228]] = handle
    image[:, :3] *= 0.4
    return image


def _glaze(rng: Generator, image: Image, box: NDArray[np.floating], glass: Image, panes: int, frame: float) -> None:
    left, top, right, bottom = box.astype(int)
    _fill(image, left - 3, top - 3, right + 3, bottom + 5, frame)
    image[top:bottom, left:right] = glass[top:bottom, left:right]
    if rng.random() < 0.3:  # a blind, part of the way down
        _fill(image, left, top, right, rng.uniform(top, bottom), rng.uniform(0.5, 0.9))
    for x in np.linspace(left, right, panes + 1)[1:-1]:
        _fill(image, x - 1, top, x + 2, bottom, frame)


def _facade(rng: Generator) -> Image:
    """Two storeys of two windows each."""
    bricks = cv2.resize(_photographs()[rng.integers(31, 45)], (SIZE // 4, SIZE // 4), interpolation=cv2.INTER_AREA)
    image = np.tile(bricks, (4, 4, 1)) * 1.4 if rng.random() < 0.3 else 0.4 * _grain(rng) + 0.55
    half_width, half_height = rng.choice([18, 24, 30, 42, 60]), rng.uniform(22, 44)
    panes, frame = int(rng.integers(1, 4)), rng.choice([0.25, 0.95, 1])
    for y in (60, 188):
        image[y + 60 : y + 66] *= 1 - 0.3 * (panes == 2)
        for x in (64, 192):
            glass = rng.uniform(0.1, 0.45) * (1 + 0.25 * _noise(rng, 1.8)) * np.array([0.9, 1, 1.1])
            box = np.array([x - half_width, y - half_height, x + half_width, y + half_height])
            _glaze(rng, image, box, glass, panes, frame)
    return image.astype(np.float32)


def _shop(rng: Generator) -> Image:
    image = _picture(rng)
    image[60:] = _colour(rng, 0.3)
    box = np.array([12, 70, 244, rng.uniform(205, 250)])
    _glaze(rng, image, box, 0.1 + 0.3 * _picture(rng), int(rng.integers(2, 6)), rng.random())
    return image


def _window(rng: Generator) -> Image:
    image = _flat(0.5)
    outside = 0.7 * _foliage(rng) + 0.3 if rng.random() < 0.4 else 0.9 + 0.08 * _noise(rng, 2)
    _glaze(rng, image, np.array([10, 10, 246, 246]), outside, int(rng.integers(1, 4)), rng.uniform(0.2, 0.6))
    image[:: int(rng.choice([8, 128, 256]))] *= 0.4
    return image


def _foliage(rng: Generator) -> Image:
    image, radius = _flat(0.2), int(rng.integers(2, 7))
    for x, y, shade, turn in rng.random((16000 // radius**2, 4)):
        colour = (0.3 + shade * np.array([0.5 + 0.3 * turn, 0.7, 0.6])).tolist()
        cv2.ellipse(image, (int(x * SIZE), int(y * SIZE)), (radius, radius // 2), 720 * turn, 0, 360, colour, -1)
    return image * (1.1 + 0.22 * _noise(rng, 1.4))


def _grass(rng: Generator) -> Image:
    return 0.75 + 0.1 * _noise(rng, 0.5) + 0.06 * _noise(rng, 1.5) * np.array([1.5, 0.7, 0.6])


FAMILIES: dict[str, Callable[[Generator], Image]] = {
    "grain": _grain,
    "cloud": _cloud,
    "asphalt": _photograph(0, *range(8, 18), 48, 49, greying=0.9),
    "soil": _photograph(1, 2, 3, 4, 5, 47),
    "paving": _photograph(6, 23, 27, 28, 29, 30, 38, 46, greying=0.6),
    "masonry": _photograph(19, 21, 22, 24, 25, 26, *range(31, 46)),
    "wood": _wood,
    "tiles": _tiles,
    "planks": _planks,
    "fabric": _fabric,
    "picture": _picture,
    "books": _books,
    "panel": _panel,
    "facade": _facade,
    "shop": _shop,
    "window": _window,
    "foliage": _foliage,
    "grass": _grass,
}
FIRST = {family: VARIANTS * index for index, family in enumerate(FAMILIES)}


@cache
def atlas() -> NDArray[np.int32]:
    """Every texture's mipmaps, largest first and flattened, as 0xBBGGRR: (textures, texels)."""
    rng, rows = np.random.default_rng(0), []
    for draw in FAMILIES.values():
        for _ in range(VARIANTS):
            levels = [(255 * draw(rng).clip(0, 1)).astype(np.uint8)]
            while len(levels[-1]) > 1:
                levels.append(cv2.resize(levels[-1], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
            rows.append(np.concatenate([cv2.cvtColor(level, cv2.COLOR_RGB2RGBA).ravel() for level in levels]))
    return np.stack(rows).view(np.int32)
