"""The node's state on /diagnostics (REP 107). The log gets each change of it, so the two always agree."""

from __future__ import annotations

from functools import partial
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

from fisheye3r_ros.mapping.results import CameraSummary
from fisheye3r_ros.models.prediction import Predictor
from fisheye3r_ros.nodes.attachment import Attachment
from fisheye3r_ros.nodes.camera import Camera
from fisheye3r_ros.nodes.messages import header
from fisheye3r_ros.nodes.pipeline import Pipeline
from fisheye3r_ros.nodes.process import log
from fisheye3r_ros.nodes.rig import Rig

OK, WARN, ERROR = DiagnosticStatus.OK, DiagnosticStatus.WARN, DiagnosticStatus.ERROR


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
        self, node: Node, rig: Rig, model: Predictor, pipeline: Pipeline, attachment: Attachment | None, live: bool
    ) -> None:
        """`attachment` is None if TF is not published. Only `live` cameras are expected to keep sending."""
        self._node, self._rig, self._model, self._pipeline, self._attachment = node, rig, model, pipeline, attachment
        self._live, self._status = live, partial(status, node)
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._logged: dict[str, str] = {}
        self._warned: set[str] = set()

    def publish(self) -> None:
        summaries = self._pipeline.mapper.summary()
        statuses = [*(self._camera(camera, summaries[camera.name]) for camera in self._rig.cameras), self._mapping()]
        if self._attachment:
            statuses.append(self._tf(self._attachment))
        self._log(statuses)
        stamp = self._node.get_clock().now().nanoseconds
        self._publisher.publish(DiagnosticArray(header=header("", stamp), status=statuses))

    def _camera(self, camera: Camera, summary: CameraSummary) -> DiagnosticStatus:
        kind = {None: "unknown", True: "fisheye", False: "perspective"}[summary.fisheye]
        lens = "given" if summary.calibrated else "estimated"
        if self._live and camera.silence and not camera.frame_problem:
            level, text = ERROR, camera.silence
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
            type=kind,
            lens=lens,
            received=camera.received,
            unreadable=camera.unreadable,
            out_of_order=synchronizer.dropped[camera.name],
            skew=round(synchronizer.skew().get(camera.name, 0.0), 3),
        )

    def _mapping(self) -> DiagnosticStatus:
        pipeline, mapper = self._pipeline, self._pipeline.mapper
        if pipeline.failure:
            level, text = ERROR, pipeline.failure
        elif not pipeline.windows and pipeline.attempts > 10:
            level, text = WARN, "Images arrive, but nothing could be mapped from them yet. Are they dark or blank?"
        elif not pipeline.windows:
            level, text = OK, "Waiting for the first window."
        elif mapper.lost:
            level, text = WARN, "Tracking is lost, so no new pose is published."
        else:
            level, text = OK, "Tracking, in metres." if mapper.metric else "Tracking. The map is not metric."
        return self._status(
            "mapping",
            level,
            text,
            backbone=self._model.name,
            tokens=self._model.tokens,
            device=self._model.device,
            metric=mapper.metric,
            scale_source=mapper.scale_source,
            segment=mapper.segment,
            windows=pipeline.windows,
            backlog=mapper.backlog,
            dropped=pipeline.dropped,
            idle=pipeline.published,
            warnings=" ".join(self._warnings()),
        )

    def _tf(self, attachment: Attachment) -> DiagnosticStatus:
        if not self._pipeline.windows:
            return self._status("tf", OK, "Waiting for the first pose.")
        if problem := attachment.problem():
            return self._status("tf", WARN, problem)
        children = dict.fromkeys(map(attachment.child, attachment.frames))
        return self._status("tf", OK, f"Publishing {attachment.map_frame} to {', '.join(children)}.")

    def _warnings(self) -> list[str]:
        return [*self._model.warnings, *self._pipeline.mapper.warnings]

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
