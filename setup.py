"""One description for both colcon and pip."""

import xml.etree.ElementTree as ET
from pathlib import Path

from setuptools import find_packages, setup

PACKAGE = "fisheye3r_ros"
manifest = ET.parse("package.xml")


def assets(folder: str) -> list[Path]:
    """Every file under a folder, listed here because the setuptools of Ubuntu 22.04 has no recursive patterns."""
    return sorted(path for path in Path(folder).rglob("*") if path.is_file() and path.suffix != ".pyc")


setup(
    name=PACKAGE,
    version=manifest.findtext("version"),
    description=manifest.findtext("description"),
    license=manifest.findtext("license"),
    maintainer=manifest.findtext("maintainer"),
    python_requires=">=3.10",
    packages=find_packages(include=[f"{PACKAGE}*"]),
    package_data={PACKAGE: [str(path.relative_to(PACKAGE)) for path in assets(PACKAGE) if path.suffix != ".py"]},
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{PACKAGE}"]),
        (f"share/{PACKAGE}", ["package.xml"]),
        *((f"share/{PACKAGE}/{folder}", [str(path) for path in assets(folder)]) for folder in ("config", "launch")),
    ],
    install_requires=[
        "av>=14.1",
        "backports.zstd; python_version < '3.14'",
        "huggingface_hub",
        "lz4",
        "matplotlib",
        "numpy",
        "opencv-python-headless",
        "pillow",
        "plotly",
        "PyYAML",
        "rich",
        "rosbags>=0.11",
        "safetensors",
        "scipy",
        "threadpoolctl",
        "torch",  # unbounded, so that pip keeps a vendor's build, such as a Jetson's
        "typer>=0.15.4",
    ],
    extras_require={
        "fleet": ["dask[distributed]"],
        "genception": ["diffusers>=0.35", "transformers>=4.56"],
        "test": ["hypothesis", "plyfile", "pytest", "pytest-xdist>=3.7"],
    },
    entry_points={
        "console_scripts": [
            f"fisheye3r = {PACKAGE}.cli:main",
            f"distill_node = {PACKAGE}.nodes.distill:main",
            f"map_saver = {PACKAGE}.nodes.map_saver:main",
            f"reconstruction_node = {PACKAGE}.nodes.reconstruction:main",
            f"replay_node = {PACKAGE}.nodes.replay:main",
        ]
    },
)
