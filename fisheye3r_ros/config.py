"""Every setting and its default. Flags, YAML files and ROS parameters all use these names."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


def setting(default: Any, description: str, minimum: float | None = None) -> Any:
    """A dataclass field that carries its own manual entry and lower bound."""
    return field(default=default, metadata={"description": description, "minimum": minimum})


@dataclass(frozen=True)
class ModelConfig:
    backbone: str = setting(
        "auto", "auto, compact (Apache-2.0), mapanything (Apache-2.0), vggt (CC BY-NC 4.0) or pi3 (CC BY-NC 4.0)."
    )
    weights: str = setting("", "Checkpoint file, folder or hub id. Empty takes the backbone's own.")
    tokens: str = setting("", "Calibration token file, or 'none'. Empty takes the shipped tokens, if there are any.")
    device: str = setting("auto", "auto, cpu, cuda or cuda:N.")
    precision: str = setting("auto", "auto, float32, bfloat16 or float16.")


@dataclass(frozen=True)
class MappingConfig:
    fisheye_cameras: tuple[str, ...] = setting((), "Cameras to treat as fisheye, whatever is detected.")
    perspective_cameras: tuple[str, ...] = setting((), "Cameras to treat as perspective, whatever is detected.")
    sync_tolerance: float = setting(0.05, "Seconds by which the frames of one instant may differ.", minimum=0)
    refine: bool = setting(True, "Correct the network's poses and depth with feature tracks.")
    window: int = setting(4, "Keyframes in one network pass, the one shared with the last pass included.", minimum=2)
    voxel_size: float = setting(0.0, "Voxel edge in map units. Zero picks it from the scene's depth.", minimum=0)
    max_voxels: int = setting(2_000_000, "Voxels kept. A map that outgrows this gets larger voxels.", minimum=1000)


@dataclass(frozen=True)
class Config:
    model: ModelConfig = field(default_factory=ModelConfig)
    mapping: MappingConfig = field(default_factory=MappingConfig)
