"""The node's state on /diagnostics (REP 107). The log gets each change of it, so the two always agree."""

from __future__ import annotations

from functools import partial
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

from fisheye3r_ros.config import Config
from fisheye3r_ros.mapping.results import CameraSummary
from fisheye3r_ros.models.prediction import Predictor
from fisheye3r_ros.nodes.attachment import Attachment
from fisheye3r_ros.nodes.camera import Camera
from fisheye3r_ros.nodes.messages import header
from fisheye3r_ros.nodes.odometry import OdometryInput
from fisheye3r_ros.nodes.pipeline import Pipeline
from fisheye3r_ros.nodes.poses import PoseOutput
from fisheye3r_ros.nodes.process import log
from fisheye3r_ros.nodes.rig import Rig

OK, WARN, ERROR = DiagnosticStatus.OK, DiagnosticStatus.WARN, DiagnosticStatus.ERROR
SCALES = {"rig": "the rig's baselines", "odometry": "odometry", "height": "camera_height"}


def status(node: Node, part: str, level: bytes, text: str, **values: Any) -> DiagnosticStatus:
    return DiagnosticStatus(
        level=level,
        name=f"{node.get_name()}: {part}",
        message=text,
        hardware_id=node.get_fully_qualified_name(),
        values=[KeyValue(key=key, value=str(value)) for key, value in values.items()],
    )


class Diagnostics:
    def __init__(
        self,
        node: Node,
        config: Config,
        model: Predictor,
        rig: Rig,
        odometry: OdometryInput,
        pipeline: Pipeline,
        poses: PoseOutput,
    ) -> None:
        self._node, self._config, self._model, self._status = node, config, model, partial(status, node)
        self._rig, self._odometry, self._pipeline, self._poses = rig, odometry, pipeline, poses
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._logged: dict[str, str] = {}
        self._warned: set[str] = set()

    def publish(self, active: bool) -> None:
        statuses = [self._mapping(active)]
        if active:
            summaries = self._pipeline.run.mapper.summary()
            statuses += [self._camera(camera, summaries[camera.name]) for camera in self._rig.cameras]
            if self._odometry.source:
                statuses.append(self._wheels())
            if self._config.node.publish_tf:
                statuses.append(self._tf(self._poses.attachment))
        self._log(statuses)
        stamp = self._node.get_clock().now().nanoseconds
        self._publisher.publish(DiagnosticArray(header=header("", stamp), status=statuses))

    def _camera(self, camera: Camera, summary: CameraSummary) -> DiagnosticStatus:
        kind = {None: "unknown", True: "fisheye", False: "perspective"}[summary.fisheye]
        lens = "given" if summary.calibrated else "estimated"
        if self._rig.live and camera.silence and not camera.frame_problem:
            level, text = ERROR, camera.silence
        elif problem := self._rig.clock_problem(camera.name):
            level, text = ERROR, problem
        elif problem := camera.frame_problem or ("" if summary.calibrated else camera.calibration_problem):
            level, text = WARN, problem
        elif summary.fisheye is None or not summary.frames:
            level, text = OK, f"Listening to {camera.images.topic}."
        else:
            level, text = OK, f"{kind}, lens {lens}."
        synchronizer = self._rig.synchronizer
        return self._status(
            f"camera {camera.name}",
            level,
            text,
            topic=camera.images.topic,
            frame=self._poses.attachment.frames.get(camera.name, ""),
            type=kind,
            lens=lens,
            received=camera.received,
            unreadable=camera.unreadable,
            out_of_order=synchronizer.dropped[camera.name],
            skew=round(synchronizer.skew().get(camera.name, 0.0), 3),
        )

    def _mapping(self, active: bool) -> DiagnosticStatus:
        run, mapper = self._pipeline.run, self._pipeline.run.mapper
        return self._status(
            "mapping",
            *(self._progress() if active else (OK, "Inactive.")),
            backbone=self._model.name,
            tokens=self._model.tokens,
            device=self._model.device,
            metric=mapper.metric,
            scale_source=mapper.scale_source,
            localised=mapper.localised,
            segment=mapper.segment,
            loops=mapper.loops,
            body=self._poses.body,
            stamp=self._pipeline.topics.stamp,
            windows=run.windows,
            backlog=mapper.backlog,
            tracked=run.instants,
            placed=run.placed,
            dropped=run.dropped,
            idle=self._pipeline.published,
            warnings=" ".join(self._warnings()),
        )

    def _progress(self) -> tuple[bytes, str]:
        run, mapper = self._pipeline.run, self._pipeline.run.mapper
        if run.failure:
            return ERROR, run.failure
        if self._config.input.load_map and not run.windows:
            return WARN, "The loaded map is not recognised yet, so no pose is published. Move to where it was made."
        if not run.windows and run.attempts > 10:
            return WARN, "Images arrive, but nothing could be mapped from them yet. Are they dark or blank?"
        if not run.windows:
            return OK, "Waiting for the first window."
        if mapper.lost or not mapper.localised:
            return WARN, "Tracking is lost, so no new pose is published."
        if self._pipeline.behind:
            return WARN, "The network does not keep up, so fewer frames are tracked. Move slower, or use a GPU."
        if not mapper.metric:
            return OK, "Tracking. The map is not metric."
        return OK, f"Tracking, in metres. The scale is from {SCALES[mapper.scale_source]}."

    def _wheels(self) -> DiagnosticStatus:
        odometry = self._odometry
        level, text = (WARN, odometry.problem) if odometry.problem else (OK, f"Taken from {odometry.source}.")
        return self._status("odometry", level, text, source=odometry.source, instants=odometry.used)

    def _tf(self, attachment: Attachment) -> DiagnosticStatus:
        if not self._poses.body:
            return self._status("tf", OK, "Waiting for the first pose.")
        if problem := attachment.problem():
            return self._status("tf", WARN, problem)
        children = dict.fromkeys(map(attachment.child, attachment.frames))
        return self._status("tf", OK, f"Publishing {attachment.map_frame} to {', '.join(children)}.")

    def _warnings(self) -> list[str]:
        return [*self._rig.settings.warnings, *self._model.warnings, *self._pipeline.run.mapper.warnings]

    def _log(self, statuses: list[DiagnosticStatus]) -> None:
        logger = self._node.get_logger()
        for entry in statuses:
            if self._logged.get(entry.name) != entry.message:
                self._logged[entry.name] = entry.message
                log(logger, f"{entry.name.partition(': ')[2]}: {entry.message}", warning=entry.level != OK)
        for warning in self._warnings():
            if warning not in self._warned:
                self._warned.add(warning)
                logger.warning(warning)
