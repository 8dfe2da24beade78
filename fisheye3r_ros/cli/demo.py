"""`fisheye3r demo`."""

from pathlib import Path
from typing import Annotated

import typer

from fisheye3r_ros.config import Config, ModelConfig


def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Gets one folder for each sample.")] = Path("out"),
) -> None:
    """Map the two bundled samples, with no ROS: a real fisheye walk and a left, right and front drive."""
    from fisheye3r_ros.cli.console import load_model, map_with_progress, say, show_cameras
    from fisheye3r_ros.jobs.map_recording import MapJob
    from fisheye3r_ros.samples import SAMPLES, load_sample

    config = Config(model=ModelConfig(backbone="compact"))
    model = load_model(config.model)
    for name in SAMPLES:
        scene = load_sample(name)
        say(f"\n{name}: {scene.credit}", "bold")
        # The walk shows mapping with no calibration, and the drive a rig that gives metres.
        recording = scene.recording(calibrated=bool(scene.mounts))
        show_cameras(recording)
        map_with_progress(MapJob(recording, config, out / name, {"input": name}, overwrite=True), model)
