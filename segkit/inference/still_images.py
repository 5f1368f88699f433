"""Images that fit in memory. The next ones are decoded, and the last ones written, while the model works."""

from collections.abc import Iterator

import numpy as np

from segkit.core.errors import InputError
from segkit.inference.batching import in_batches
from segkit.inference.jobs import Job
from segkit.inference.outputs import State
from segkit.inference.pictures import Segmented, segment
from segkit.inference.predictor import Predictor
from segkit.inference.rescaling import Rescale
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

    def scaled() -> Iterator[tuple[ArraySource, Rescale, Job]]:
        for job, pixels in map_ahead(read, jobs, threads):
            if pixels is not None:
                with job.failing_alone():
                    source = ArraySource(pixels, name=str(job.image))
                    job.rescale = predictor.choose_rescale(source)
                    yield source, job.rescale, job
            advance()

    def predictions() -> Iterator[list[tuple[Job, Segmented]]]:
        for sources, rescale, batch in in_batches(predictor, scaled()):
            kinds = {kind for job in batch for kind in job.pending()}
            try:
                yield list(zip(batch, segment(predictor, sources, rescale, kinds), strict=True))
            except InputError as error:  # it is about the size, which they share
                for job in batch:
                    job.error = error

    def draw_overlay(picture: np.ndarray, mask: np.ndarray) -> np.ndarray:
        return overlay(picture, mask, predictor.labels, predictor.spec.bands.stretch())

    def write_batch(results: list[tuple[Job, Segmented]]) -> None:
        for job, segmented in results:
            write(job, segmented)

    def write(job: Job, segmented: Segmented) -> None:
        for kind, output in job.pending().items():
            job.states[output] = output.write(segmented.picture(kind, draw_overlay), predictor.labels)
            if job.states[output] is State.OTHER_INPUT:
                break

    with progress("Predicting", len(jobs)) as advance:
        list(map_ahead(write_batch, predictions(), threads))
