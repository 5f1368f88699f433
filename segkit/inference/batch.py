"""Many inputs into one output folder. What is finished is not redone."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from segkit import __version__
from segkit.core.errors import first_few
from segkit.inference.areas import Areas, areas_tables, looks_like_areas
from segkit.inference.file_memo import FileMemo
from segkit.inference.inputs import noun_for
from segkit.inference.jobs import Job, Planner
from segkit.inference.leftovers import Leftover, find_leftovers, mark_outdated
from segkit.inference.media import KINDS, Medium
from segkit.inference.objects.files import ObjectFiles, ObjectRequest
from segkit.inference.outputs import State, path_from
from segkit.inference.predictor import Predictor
from segkit.inference.processes import share_jobs
from segkit.inference.scenes import predict_scenes
from segkit.inference.sequences import predict_sequences
from segkit.inference.still_images import predict_images
from segkit.inference.table_files import TableFiles
from segkit.io.files import digest, digest_file
from segkit.runtime import distributed
from segkit.runtime.console import say

_KEPT = (State.CORRECTED, State.RELEASE_0_1)
_IN_THE_WAY = (State.OTHER_INPUT, State.DAMAGED, State.FOREIGN)
_ROUTES = {
    predict_images: (Medium.IMAGE,),
    predict_scenes: (Medium.SCENE,),
    predict_sequences: (Medium.STACK, Medium.VIDEO),
}


@dataclass
class Outcome:
    finished: int = 0
    """The inputs that have every picture that was asked for, new or corrected."""
    kinds: list[str] = field(default_factory=list)
    """Of those pictures."""
    notes: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


def predict_folder(
    predictor: Predictor,
    model_files: Sequence[Path],
    images: list[Path],
    out: Path,
    kinds: Sequence[str],
    has_frame_masks: bool,
    areas_format: str | None,
    objects: ObjectRequest | None = None,
) -> Outcome:
    """Bring `out` up to date. `model_files` are the model and its plugins; `kinds` are some of KINDS."""
    memo = FileMemo(out)

    def plan() -> tuple[str, list[Job]]:
        hashes = [memo.recall("hash", path, partial(digest_file, path)) for path in model_files]
        if predictor.min_area > 1:
            hashes.append(f"min_area={predictor.min_area}")
        settings_hash = digest([__version__, *hashes, str(predictor.protocol), predictor.network.precision])
        return settings_hash, Planner(out, kinds, has_frame_masks, settings_hash, memo).plan(images)

    try:
        settings_hash, jobs = distributed.on_first(plan)
        if finished := sum(job.is_finished() for job in jobs):
            say(f"{finished:,} of {len(jobs):,} {noun_for(images)} were already finished.")
        jobs = share_jobs(jobs, partial(_predict, predictor=predictor))
        if distributed.rank() > 0:  # the first process writes the tables, and tells the outcome
            return Outcome()
        outcome = _summarise(jobs)
        if predictor.min_area > 1 and any(job.medium is Medium.SCENE for job in jobs):
            outcome.notes.append("A GeoTIFF's mask keeps its small objects. Only --objects and --shapes lose them.")

        current = {output.path for job in jobs for output in job.up_to_date()}
        input_paths = {path_from(out, image) for image in images}
        leftovers = list(find_leftovers(out, current, input_paths, settings_hash, memo))
        tables = TableFiles(out)
        outcome.notes += mark_outdated(leftovers, out, tables)
        masks = _masks_to_count(jobs, leftovers, out)
        if names := areas_tables(out, areas_format, tables):
            areas = Areas(masks, predictor.labels, memo)
            for name in names:
                _write_areas(areas, name, out, tables, outcome)
            outcome.notes += areas.notes
        if objects:
            object_files = ObjectFiles(objects, out, masks, memo)
            object_files.write(predictor.labels, tables)
            outcome.notes += dict.fromkeys(object_files.notes)
        return outcome
    finally:
        if distributed.rank() == 0:
            memo.save()


def _predict(jobs: list[Job], predictor: Predictor) -> None:
    for predict, media in _ROUTES.items():
        if pending := [job for job in jobs if job.medium in media]:
            predict(pending, predictor)


def _summarise(jobs: list[Job]) -> Outcome:
    finished = [job for job in jobs if job.is_finished()]
    kinds = {output.origin.kind for job in finished for output in job.states}
    outcome = Outcome(len(finished), [kind for kind in KINDS if kind in kinds], _scales_chosen(jobs))
    for job in jobs:
        if job.error:
            outcome.failures.append(str(job.error))
        elif not job.outputs(State.OTHER_INPUT):
            outcome.notes += (output.explain(job.states[output]) for output in job.outputs(*_KEPT))
        outcome.failures += (output.explain(job.states[output]) for output in job.outputs(*_IN_THE_WAY))
    return outcome


def _scales_chosen(jobs: list[Job]) -> list[str]:
    by_reason = defaultdict(list)
    for job in jobs:
        if job.rescale.reason and not job.error:
            by_reason[job.rescale.reason].append(job.image)
    return [f"{first_few(images, 3)}: {reason}" for reason, images in by_reason.items()]


def _masks_to_count(jobs: list[Job], leftovers: list[Leftover], out: Path) -> dict[Path, Path]:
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
