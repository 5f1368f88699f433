"""Videos, cameras and stacks. The next frame is decoded, and the last ones written, while the model works."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

import numpy as np

from segkit.core.resize import Size
from segkit.inference.jobs import Job
from segkit.inference.media import Medium
from segkit.inference.pictures import FrameOverlays, Segmented, segment
from segkit.inference.predictor import Predictor
from segkit.inference.rescaling import Rescale
from segkit.io.camera import Camera, camera_number
from segkit.io.frames import open_video
from segkit.io.images import read_pages, read_pixels
from segkit.io.results import StackWriter
from segkit.io.sources import ArraySource
from segkit.io.video import VideoFile
from segkit.io.video_writer import VideoWriter
from segkit.runtime.console import progress, say
from segkit.runtime.stopping import stop_requests
from segkit.runtime.threads import map_ahead, read_ahead

Frames = Iterable[tuple[np.ndarray, float | None]]
"""Pixels, each with its time if it is a video's."""


def predict_sequences(jobs: list[Job], predictor: Predictor) -> None:
    """Write each job's pending files, and bring its states up to date."""
    extents = [job.extent for job in jobs]
    total = None if None in extents else sum(filter(None, extents))
    with progress("Predicting", total, "frames") as advance:
        for job in jobs:
            with job.failing_alone():
                _predict_sequence(job, predictor, advance)


def _predict_sequence(job: Job, predictor: Predictor, advance: Callable[[], None]) -> None:
    if job.medium is Medium.STACK:
        with closing(read_ahead((pixels, None) for pixels in read_pages(job.image))) as pages:
            return _write_frames(pages, None, job, predictor, advance)
    video = open_video(job.image)
    if isinstance(video, Camera):
        with video, stop_requests() as is_stopped:
            say(f"Recording {job.image}. Press Ctrl-C to finish.")
            return _write_frames(_until(is_stopped, video), video, job, predictor, advance)
    with video, closing(read_ahead(video)) as frames:
        return _write_frames(frames, video, job, predictor, advance)


def _write_frames(
    frames: Frames, video: Camera | VideoFile | None, job: Job, predictor: Predictor, advance: Callable[[], None]
) -> None:
    labels = predictor.labels
    with job.writing_aside(job.pending().values(), labels) as asides, ExitStack() as stack:
        writers: dict[str, StackWriter | VideoWriter] = {}
        for kind, path in asides.items():
            if video and kind == "overlays":
                writers[kind] = stack.enter_context(VideoWriter(path, video.rate, video.pixel_aspect))
            else:
                colors = labels.colors if kind == "masks" else ()
                writers[kind] = stack.enter_context(StackWriter(path, job.extent, colors))
        overlays = FrameOverlays(labels, predictor.spec.bands.stretch())

        def write(result: tuple[Segmented, Any]) -> None:
            segmented, time = result
            for kind, writer in writers.items():
                writer.write(segmented.picture(kind, overlays.draw), time)

        for _ in stack.enter_context(closing(map_ahead(write, _segment_all(frames, job, predictor), threads=1))):
            advance()


def _until(is_stopped: Callable[[], bool], camera: Camera) -> Frames:
    """At least one frame, or there would be no video."""
    for frame in camera:
        yield frame
        if is_stopped():
            return


def _segment_all(frames: Frames, job: Job, predictor: Predictor) -> Iterator[tuple[Segmented, float | None]]:
    kinds = job.pending()

    def segment_one(frame: tuple[ArraySource, Rescale, float | None]) -> tuple[Segmented, float | None]:
        source, rescale, time = frame
        return segment(predictor, [source], rescale, kinds)[0], time

    scaled = _with_scale(frames, job, predictor)
    # While the encoder holds up one of a model's threads, its others only wait. A second frame gives those cores work.
    # A camera's frames must not queue, and a stack's pages may be too large for two at once.
    is_video_file = job.medium is Medium.VIDEO and camera_number(job.image) is None
    if is_video_file and predictor.network.device == "cpu":
        return map_ahead(segment_one, scaled, threads=2)
    return map(segment_one, scaled)


def _with_scale(frames: Frames, job: Job, predictor: Predictor) -> Iterator[tuple[ArraySource, Rescale, float | None]]:
    """The scale is chosen once for each size of frame, so that the masks do not flicker between two."""
    rescales: dict[Size, Rescale] = {}
    for pixels, time in frames:
        source = ArraySource(pixels, name=str(job.image))
        if source.shape not in rescales:
            job.rescale = rescales[source.shape] = predictor.choose_rescale(_typical(job, source))
        yield source, rescales[source.shape], time


def _typical(job: Job, first: ArraySource) -> ArraySource:
    """The middle frame, if it has this one's size. A video may fade in, and a stack may start out of focus."""
    middle = None
    if job.medium is Medium.STACK:
        middle = read_pixels(job.image, (job.extent or 0) // 2)
    elif camera_number(job.image) is None:
        with VideoFile(job.image) as video:
            middle = video.middle_frame()
    return replace(first, pixels=middle) if middle is not None and middle.shape == first.pixels.shape else first
