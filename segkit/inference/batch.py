"""Many images: decoding and writing run on threads while the model works, and what is finished is not redone."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from segkit import __version__
from segkit.core.errors import InputError
from segkit.inference.areas import Areas, areas_tables, count_areas, looks_like_areas
from segkit.inference.file_memo import FileMemo
from segkit.inference.leftovers import Leftover, find_leftovers, mark_outdated
from segkit.inference.outputs import EXTENSIONS, WRITABLE, Output, State, origin_for, path_from
from segkit.inference.predictor import Predictor
from segkit.inference.table_files import TableFiles
from segkit.io.files import digest, digest_file, output_names
from segkit.io.images import read_image
from segkit.io.provenance import origin_of
from segkit.runtime.console import progress, say
from segkit.runtime.threads import cores, map_ahead
from segkit.views.drawing import overlay

_KEPT = (State.CORRECTED, State.RELEASE_0_1)
_IN_THE_WAY = (State.OTHER_INPUT, State.DAMAGED, State.FOREIGN)


@dataclass
class Outcome:
    finished: int = 0
    """The images that have every picture that was asked for, new or corrected."""
    notes: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


@dataclass
class _Job:
    image: Path
    states: dict[Output, State] = field(default_factory=dict)
    error: InputError | None = None
    """Why the image cannot be read."""

    def outputs(self, *states: State) -> list[Output]:
        return [output for output, state in self.states.items() if state in states]

    def pending(self) -> list[Output]:
        if self.outputs(State.OTHER_INPUT):  # or one name would stand for the results of two images
            return []
        return self.outputs(*WRITABLE, State.RELEASE_0_1)

    def up_to_date(self) -> list[Output]:
        """This model's results, corrected or not."""
        corrected = self.outputs(State.CORRECTED)
        still_current = [output for output in corrected if output.has_same_sources(origin_of(output.path))]
        return self.outputs(State.CURRENT) + still_current

    def is_finished(self) -> bool:
        return not self.error and all(state in (State.CURRENT, State.CORRECTED) for state in self.states.values())


def predict_folder(
    predictor: Predictor,
    model_files: Sequence[Path],
    images: list[Path],
    out: Path,
    kinds: Sequence[str],
    areas_format: str | None,
) -> Outcome:
    """Bring `out` up to date. `model_files` are the model and its plugins; `kinds` are keys of EXTENSIONS."""
    memo = FileMemo(out)
    try:
        hashes = [memo.recall("hash", path, partial(digest_file, path)) for path in model_files]
        settings_hash = digest([__version__, *hashes, str(predictor.protocol), predictor.network.precision])
        jobs = _plan(images, out, kinds, settings_hash, memo)
        if finished := sum(job.is_finished() for job in jobs):
            say(f"{finished:,} of {len(jobs):,} images were already finished.")
        _predict([job for job in jobs if job.pending()], predictor)
        outcome = _summarise(jobs)

        current = {output.path for job in jobs for output in job.up_to_date()}
        input_paths = {path_from(out, image) for image in images}
        leftovers = list(find_leftovers(out, current, input_paths, settings_hash, memo))
        tables = TableFiles(out)
        outcome.notes += mark_outdated(leftovers, out, tables)
        if names := areas_tables(out, areas_format, tables):
            areas = count_areas(_masks_to_count(jobs, leftovers, out), predictor.labels, memo)
            outcome.notes += areas.notes
            for name in names:
                _write_areas(areas, name, out, tables, outcome)
        return outcome
    finally:
        memo.save()


def _plan(images: list[Path], out: Path, kinds: Sequence[str], settings_hash: str, memo: FileMemo) -> list[_Job]:
    def plan_one(image_and_name: tuple[Path, str]) -> _Job:
        image, name = image_and_name
        try:
            common = origin_for(image, out, settings_hash, memo)
        except InputError as error:
            return _Job(image, error=error)
        job = _Job(image)
        for kind, extension in EXTENSIONS.items():
            output = Output(image, out / kind / f"{name}.{extension}", replace(common, kind=kind), memo)
            state = output.state()
            # A picture that an earlier command asked for is refreshed too, or it would pass for the new model's.
            if kind in kinds or state not in (State.MISSING, State.FOREIGN):
                job.states[output] = state
        return job

    return list(map_ahead(plan_one, zip(images, output_names(images), strict=True)))


def _predict(jobs: list[_Job], predictor: Predictor) -> None:
    """Write each job's pending pictures, and bring its states up to date."""
    labels = predictor.labels
    threads = min(max(cores() // 3, 1), 6)

    def read(job: _Job) -> tuple[_Job, np.ndarray | InputError]:
        try:
            return job, read_image(job.image)
        except InputError as error:
            return job, error

    def predictions() -> Iterator[tuple[_Job, np.ndarray, np.ndarray, np.ndarray]]:
        for job, image in map_ahead(read, jobs, threads):
            if isinstance(image, InputError):
                job.error = image
            elif any(output.origin.kind == "confidence" for output in job.pending()):
                yield job, image, *predictor.predict_with_confidence(image)
            else:
                yield job, image, predictor.classes(image), np.empty(0)
            advance()

    def write(result: tuple[_Job, np.ndarray, np.ndarray, np.ndarray]) -> None:
        job, image, mask, confidence = result
        pictures = {
            "masks": lambda: mask,
            "overlays": lambda: overlay(image, mask, labels),
            "colors": lambda: labels.paint(mask),
            "ids": lambda: labels.decode(mask),
            "confidence": lambda: confidence,
        }
        for output in job.pending():
            job.states[output] = output.write(pictures[output.origin.kind](), labels)
            if job.states[output] is State.OTHER_INPUT:
                break

    with progress("Predicting", len(jobs)) as advance:
        list(map_ahead(write, predictions(), threads))


def _summarise(jobs: list[_Job]) -> Outcome:
    outcome = Outcome(finished=sum(job.is_finished() for job in jobs))
    for job in jobs:
        if job.error:
            outcome.failures.append(str(job.error))
        elif not job.outputs(State.OTHER_INPUT):
            outcome.notes += (output.explain(job.states[output]) for output in job.outputs(*_KEPT))
        outcome.failures += (output.explain(job.states[output]) for output in job.outputs(*_IN_THE_WAY))
    return outcome


def _masks_to_count(jobs: list[_Job], leftovers: list[Leftover], out: Path) -> dict[Path, Path]:
    """The image of each mask in the folder, except outdated masks that nobody has corrected."""
    images = {
        output.path: job.image
        for job in jobs
        for output in job.outputs(State.CURRENT, State.FOREIGN, *_KEPT)
        if output.origin.kind == "masks"
    }
    for leftover in leftovers:
        if leftover.path.parent == out / "masks" and (leftover.is_edited or not leftover.is_outdated):
            image = Path(os.path.normpath(out / leftover.origin.input_path)) if leftover.origin else leftover.path
            images.setdefault(leftover.path, image)
    return dict(sorted(images.items(), key=lambda pair: pair[1]))


def _write_areas(areas: Areas, name: str, out: Path, tables: TableFiles, outcome: Outcome) -> None:
    path = out / name
    is_own = tables.was_written(name) or looks_like_areas(path)
    written = tables.write(name, areas.encode(path.suffix[1:]))
    if written == path:
        return
    if is_own:
        outcome.notes.append(f"{path} may hold your changes, so it is kept as it was. The new areas are in {written}.")
    else:
        outcome.failures.append(
            f"{path} exists and is not segkit's, so it is not overwritten. The areas are in {written}. "
            "To get them under the usual name, move the file away or choose another --out."
        )
