"""Images that fit in memory. The next ones are decoded, and the last ones written, while the model works."""

from collections.abc import Iterator

import numpy as np

from segkit.inference.jobs import Job
from segkit.inference.outputs import State
from segkit.inference.pictures import Segmented, segment
from segkit.inference.predictor import Predictor
from segkit.io.images import read_pixels
from segkit.io.sources import ArraySource
from segkit.runtime.console import progress
from segkit.runtime.threads import cores, map_ahead
from segkit.views.drawing import overlay


def predict_images(jobs: list[Job], predictor: Predictor) -> None:
    """Write each job's pending pictures, and bring its states up to date."""
    threads = min(max(cores() // 3, 1), 6)

    def read(job: Job) -> tuple[Job, np.ndarray | None]:
        with job.failing_alone():
            return job, read_pixels(job.image)
        return job, None

    def predictions() -> Iterator[tuple[Job, Segmented]]:
        for job, pixels in map_ahead(read, jobs, threads):
            if pixels is not None:
                with job.failing_alone():
                    source = ArraySource(pixels, name=str(job.image))
                    job.rescale = predictor.choose_rescale(source)
                    yield job, segment(predictor, source, job.rescale, job.pending())
            advance()

    def draw_overlay(picture: np.ndarray, mask: np.ndarray) -> np.ndarray:
        return overlay(picture, mask, predictor.labels, predictor.spec.bands.stretch())

    def write(result: tuple[Job, Segmented]) -> None:
        job, segmented = result
        for kind, output in job.pending().items():
            job.states[output] = output.write(segmented.picture(kind, draw_overlay), predictor.labels)
            if job.states[output] is State.OTHER_INPUT:
                break

    with progress("Predicting", len(jobs)) as advance:
        list(map_ahead(write, predictions(), threads))
