"""`review`: from a model and its data to a page, two lists and drafts."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from segkit.config.recipes import Overrides
from segkit.core.errors import InputError, out_of_resources
from segkit.data.sample import Sample
from segkit.inference.loading import ModelLike
from segkit.inference.table_files import TableFiles
from segkit.review.drafts import write_drafts
from segkit.review.page import MOST_SUSPECTS, render_page
from segkit.review.ranking import Rankings, open_subject, rank
from segkit.runtime.console import say


def review(
    model: ModelLike,
    out: str | os.PathLike[str],
    overrides: Overrides = (),
    *,
    data: str | os.PathLike[str] | None = None,
    drafts: int = 10,
    device: str = "auto",
    precision: str = "auto",
) -> Path:
    """Find the masks that are probably wrong, and the unlabelled images that are worth labelling next.

    Args:
        model: As for `load`.
        out: The folder that gets `review.html`, `review.json` and the drafts.
        overrides: Changes to the `data` and `test` keys, as for `load_config`.
        data: A dataset's folder. By default, that of the model's run.
        drafts: How many of the images to label next get a draft. With 0, no drafts or fixes are written.
        device: As for `load`.
        precision: As for `load`.

    Returns:
        The page's path.
    """
    out = Path(out).expanduser().absolute()
    if drafts < 0:
        raise InputError(f"--drafts is {drafts}. Give a number of images, or 0 for none.")
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is not a folder. Give another --out.")
    with out_of_resources("Give a smaller test.window, or --device cpu."):
        subject = open_subject(model, overrides, data, device, precision)
        out.mkdir(parents=True, exist_ok=True)  # before the long part, in case it cannot be made
        rankings = rank(subject)
        labels = subject.dataset.labels

        def predicted(sample: Sample) -> np.ndarray:
            return subject.viewer.predictor.classes(sample.read_source(labels)[0])

        to_label = [pick.sample for pick in rankings.picks[:drafts]]
        to_check = [one.sample for one in rankings.suspects[:MOST_SUSPECTS] if drafts and one.suspicion.stands_out]
        drafted = write_drafts(out / "drafts", to_label, predicted, labels)
        fixes = write_drafts(out / "fixes", to_check, lambda sample: sample.read_classes(labels), labels)

        files = TableFiles(out)
        files.write("review.json", [json.dumps(_as_json(rankings, drafted | fixes), indent=1).encode()])
        name = str(model) if isinstance(model, str | os.PathLike) else type(model).__name__
        page = files.write("review.html", [render_page(name, subject, rankings, drafted, fixes)])
    flagged = sum(suspect.suspicion.stands_out for suspect in rankings.suspects)
    say(
        f"Masks that stand out: {flagged:,} of {len(rankings.suspects):,}. Drafts of images to label: {len(drafted):,}."
    )
    return page


def _as_json(rankings: Rankings, drafts: dict[str, Path]) -> dict[str, Any]:
    def entry(sample: Sample, score: float, **more: object) -> dict[str, Any]:
        fields = {"image": str(sample.image), "score": round(score, 6), **more}
        if sample.is_part:
            fields["part"] = sample.id.removeprefix(sample.file_id)[1:]
        if sample.key in drafts:
            fields["draft"] = str(drafts[sample.key])
        return fields

    return {
        "suspect": [
            entry(
                sample,
                found.score,
                mask=str(sample.mask),
                split=split,
                stands_out=found.stands_out,
                reason=found.reason,
            )
            for sample, split, found in rankings.suspects
        ],
        "label_next": [entry(*pick) for pick in rankings.picks],
    }
