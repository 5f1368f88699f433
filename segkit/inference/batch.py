"""Many images: decoding and writing run on threads while the model works, and what is finished is not redone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from segkit import __version__
from segkit.console import progress, say
from segkit.drawing import overlay
from segkit.errors import InputError
from segkit.files import output_names, visible_files, write_atomically
from segkit.images import encode_jpeg, encode_png, is_image, made_by_segkit, read_image
from segkit.inference.outputs import Outputs
from segkit.inference.predictor import Predictor
from segkit.threads import cores, map_ahead

EXTENSIONS = {"masks": "png", "overlays": "jpg", "colors": "png", "ids": "png", "confidence": "png"}


@dataclass
class Outcome:
    failures: list[str] = field(default_factory=list)
    masks: dict[Path, Path] = field(default_factory=dict)
    """The mask of each image that has one."""


@dataclass
class _Job:
    outputs: Outputs
    kinds: list[str]
    """Those still to be written."""


def find_images(inputs: Sequence[str], out: Path) -> list[Path]:
    """The files named, and the images below the folders named, each once and without earlier results."""
    found: dict[Path, Path] = {}
    results = [(out / kind).resolve() for kind in EXTENSIONS]
    for path in (Path(name).expanduser() for name in inputs):
        below = [file for file in visible_files(path) if is_image(file)] if path.is_dir() else [path]
        for file in below:
            if file == path or not (file.parent.resolve() in results and made_by_segkit(file)):
                found.setdefault(file.parent.resolve() / file.name, file)
    if not found:
        raise InputError(f"There is no image in {', '.join(inputs)}. Give image files, or folders that hold some.")
    return list(found.values())


def predict_files(predictor: Predictor, images: list[Path], out: Path, kinds: Sequence[str], model_id: str) -> Outcome:
    """`kinds` are keys of EXTENSIONS. `model_id` is text that changes when the weights do."""
    settings = f"{__version__} {model_id} {predictor.protocol} {predictor.hardware.precision}"
    jobs = []
    for image, name in zip(images, output_names(images), strict=True):
        outputs = Outputs.of(image, {kind: out / kind / f"{name}.{EXTENSIONS[kind]}" for kind in kinds}, settings)
        jobs.append(_Job(outputs, outputs.unfinished()))
    outcome, labels, threads = Outcome(), predictor.labels, min(max(cores() // 3, 1), 6)

    def read(job: _Job) -> tuple[_Job, np.ndarray | InputError]:
        try:
            return job, read_image(job.outputs.source)
        except InputError as error:
            return job, error

    def predictions(todo: list[_Job]) -> Iterator[tuple[_Job, np.ndarray, np.ndarray, np.ndarray]]:
        for job, image in map_ahead(read, todo, threads):
            if isinstance(image, InputError):
                outcome.failures.append(str(image))
            elif "confidence" in job.kinds:
                yield job, image, *predictor.predict_with_confidence(image)
            else:
                yield job, image, predictor.predict(image), np.empty(0)
            advance()

    def write(result: tuple[_Job, np.ndarray, np.ndarray, np.ndarray]) -> Path:
        job, image, mask, confidence = result
        comment = job.outputs.comment
        encoders = {
            "masks": lambda: encode_png(mask, labels.colors, comment),
            "overlays": lambda: encode_jpeg(overlay(image, mask, labels), comment),
            "colors": lambda: encode_png(labels.paint(mask), comment=comment),
            "ids": lambda: encode_png(labels.decode(mask), comment=comment),
            "confidence": lambda: encode_png(confidence, comment=comment),
        }
        for kind in job.kinds:
            write_atomically(job.outputs.paths[kind], encoders[kind](), sync=False)
        return job.outputs.source

    todo = [job for job in jobs if job.kinds]
    if finished := len(jobs) - len(todo):
        say(f"{finished:,} of {len(jobs):,} images were already finished with this model and these options.")
    with progress("Predicting", len(todo)) as advance:
        written = set(map_ahead(write, predictions(todo), threads))
    done = (job.outputs for job in jobs if not job.kinds or job.outputs.source in written)
    outcome.masks = {outputs.source: outputs.paths["masks"] for outputs in done}
    return outcome
