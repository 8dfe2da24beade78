"""Maps that earlier releases wrote. They stand for those that users have, so they are never made again."""

from pathlib import Path
from types import SimpleNamespace

from fisheye3r_ros.config import MappingConfig
from fisheye3r_ros.formats.saved_map import open_saved_map
from fisheye3r_ros.mapping.mapper import Mapper

# The first five frames of the bundled walk, with its lens and a camera height of 1.5 m.
VERSION_1 = Path(__file__).parent / "data" / "version_1.f3r"


def opened(path, resume=False):
    """Opening a map runs no network."""
    mapper = Mapper(SimpleNamespace(name="compact"), ["gopro"], MappingConfig())
    with open_saved_map(path) as saved:
        mapper.restore(saved.read, resume)
    return mapper
