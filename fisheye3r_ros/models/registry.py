"""The backbones and their published weights. Imports no torch, so that help texts can list them."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

NON_COMMERCIAL = "CC BY-NC 4.0, non-commercial"
RELEASES = Path(__file__).parent / "weights"  # of compact: NAME.safetensors and NAME-tokens.safetensors


@dataclass(frozen=True)
class Entry:
    network: str  # module and class, imported when first needed
    weights: str  # the default: a hub id or a file
    licence: str  # of those weights
    marker: str = ""  # a tensor that only this backbone's checkpoints have


BACKBONES = {
    "compact": Entry("fisheye3r_ros.models.compact:Compact", str(RELEASES / "compact-2.safetensors"), "Apache 2.0"),
    "mapanything": Entry(
        "fisheye3r_ros.models.mapanything:MapAnything", "facebook/map-anything-apache", "Apache 2.0", "scale_token"
    ),
    "vggt": Entry("fisheye3r_ros.models.vggt:Vggt", "facebook/VGGT-1B", NON_COMMERCIAL, "aggregator.camera_token"),
    "pi3": Entry("fisheye3r_ros.models.pi3:Pi3", "yyfz233/Pi3", NON_COMMERCIAL, "conf_head.proj.weight"),
}

LICENCES = {entry.weights: entry.licence for entry in BACKBONES.values()} | {
    "facebook/map-anything": NON_COMMERCIAL,
    "facebook/map-anything-v1": NON_COMMERCIAL,
    "facebook/map-anything-apache-v1": "Apache 2.0",
    "facebook/VGGT-1B-Commercial": "VGGT License: gated, no military use",
}

GENCEPTION = "genception"  # an optional extra with a loader of its own, and no tokens

BACKBONE_HELP = "auto, or one of (with the licence of its default weights) " + ", ".join(
    [*(f"{name} ({entry.licence})" for name, entry in BACKBONES.items()), f"{GENCEPTION} (CC BY 4.0)"]
)
