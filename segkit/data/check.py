"""Everything that is wrong with a dataset, at once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from segkit.core.bands import Bands
from segkit.core.errors import InputError
from segkit.core.labels import IGNORE, LabelSpace
from segkit.core.scaling import learn_bands
from segkit.data.custom.splits.groups import roboflow_original
from segkit.data.dataset import Dataset
from segkit.data.sample import Sample
from segkit.data.survey import Problem, Survey
from segkit.runtime.console import format_table

PROBLEMS_SHOWN = 10
ALIKE_RESOLUTIONS = 2
"""Random scaling covers ground resolutions that differ by up to this factor."""


@dataclass(frozen=True)
class Findings:
    """What `check_dataset` found. `surveys` and `images`, the count of images, are by split."""

    dataset: Dataset
    surveys: dict[str, Survey]
    images: dict[str, int]
    problems: list[Problem]
    bands: Bands | None = None
    """What a model would take, if the images are to be trained on and are of one kind."""

    @property
    def labels(self) -> LabelSpace:
        return self.dataset.labels

    def pixels(self, split: str) -> np.ndarray:
        return self.surveys[split].pixels

    def errors(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.stops_training]

    def raise_errors(self) -> None:
        """As a Choice, if keys can settle one of them."""
        if not (errors := self.errors()):
            return
        message = f"The data cannot be used as it is.\n{describe(errors)}"
        for kind in dict.fromkeys(problem.kind for problem in errors):
            if choice := self.dataset.choice_for(kind, message):
                choice.report = self.as_json()
                raise choice
        raise InputError(message)

    def as_json(self) -> dict[str, Any]:
        by_split = {split: self.pixels(split) for split in self.surveys}
        total = sum(by_split.values(), np.zeros(256, np.int64))
        return {
            "images": sum(self.images.values()),
            "splits": self.images,
            "classes": [
                {"name": name, "pixels": int(total[i]), "splits": {s: int(n[i]) for s, n in by_split.items()}}
                for i, name in enumerate(self.labels.names)
            ],
            "ignored_pixels": int(total[IGNORE]),
            "bands": str(self.bands) if self.bands else None,
            "problems": [problem.model_dump() for problem in self.problems],
        }

    def as_table(self) -> str:
        header = ["Pixels", *(f"{split}, {count:,} images" for split, count in self.images.items())]
        by_split = [self.pixels(split) for split in self.surveys]
        rows = []
        for index, name in [*enumerate(self.labels.names), (IGNORE, "(ignored)")]:
            cells = [f"{pixels[index]:,} ({pixels[index] / max(pixels.sum(), 1):6.2%})" for pixels in by_split]
            rows.append([name, *cells])
        return format_table(header, rows) + (f"\n\nImages: {self.bands}" if self.bands else "")


def check_dataset(dataset: Dataset, splits: Sequence[str], needed: Sequence[str] = ()) -> Findings:
    """Read `splits`. A fault is an error only in those that are `needed`: by default, the two that training uses."""
    train, val = dataset.config.train_split, dataset.config.val_split
    is_for_training = not needed
    needed = needed or (train, val)
    samples = {split: dataset.samples(split) for split in splits}
    if train != val and val in samples and samples[val] == samples.get(train):  # one image in both roles counts once
        del samples[val]
    surveys = {split: dataset.survey(split) for split in samples}
    problems = []
    for split, found in surveys.items():
        faults = list(found.problems)
        if not faults and split in needed and not found.pixels[:IGNORE].any():
            message = f"The '{split}' split has no pixel of any class. Check its masks, and data.ignore."
            faults.append(Problem(kind="nothing labelled", message=message))
        problems += [fault.model_copy(update={"stops_training": split in needed}) for fault in faults]
        problems += _absent_classes(split, found, dataset.labels)
        problems += _repeats(split, found)
    if len(dataset.labels) < 2 and not any(problem.stops_training for problem in problems):
        message = f"The masks hold one class, '{dataset.labels.names[0]}', so there is nothing to learn. Check them."
        problems.append(Problem(kind="one class", message=message))
    bands = None
    if is_for_training and train in surveys and surveys[train].values:
        try:
            bands = learn_bands(surveys[train].values, surveys.get(val, surveys[train]).values, dataset.config.bands)
        except InputError as error:
            problems.append(Problem(kind="mixed images", message=str(error)))
        problems += _mixed_resolutions(samples[train])
    problems += _leaks(surveys)
    problems += [Problem(kind="not used", message=text, stops_training=False) for text in dataset.passed_over]
    return Findings(dataset, surveys, {split: len(found) for split, found in samples.items()}, problems, bands)


def refusal_as_json(message: str) -> dict[str, Any]:
    """The findings about a folder that could not be understood at all."""
    problem = Problem(kind="unclear folder", message=message)
    nothing = {"images": 0, "splits": {}, "classes": [], "ignored_pixels": 0, "bands": None}
    return nothing | {"problems": [problem.model_dump()]}


def describe(problems: Sequence[Problem]) -> str:
    lines = []
    by_kind = sorted(problems, key=lambda problem: (not problem.stops_training, problem.kind))
    for (stops, kind), group in groupby(by_kind, lambda problem: (problem.stops_training, problem.kind)):
        messages = [problem.message for problem in group]
        lines.append(f"{'Error' if stops else 'Notice'}: {kind} ({len(messages):,})")
        lines += (f"  {message}" for message in messages[:PROBLEMS_SHOWN])
        if len(messages) > PROBLEMS_SHOWN:
            lines.append(f"  and {len(messages) - PROBLEMS_SHOWN:,} more, which `segkit check --json` lists")
    return "\n".join(lines)


def _absent_classes(split: str, found: Survey, labels: LabelSpace) -> Iterator[Problem]:
    for name, pixels in zip(labels.names, found.pixels, strict=False):
        if not pixels:
            message = f"'{name}' has no pixel in the '{split}' split. Add examples if it should be learnt and scored."
            yield Problem(kind="absent class", message=message, stops_training=False)


def _mixed_resolutions(samples: Sequence[Sample]) -> Iterator[Problem]:
    known = {sample.image: sample.ground_resolution for sample in samples if sample.ground_resolution}
    if not known:
        return
    finest, coarsest = min(known, key=known.__getitem__), max(known, key=known.__getitem__)
    if known[coarsest] > ALIKE_RESOLUTIONS * known[finest]:
        message = (
            f"{finest} has {known[finest]:.3g} m a pixel and {coarsest} has {known[coarsest]:.3g} m. Each is used "
            "as it is. To give the model one scale, resample them with `gdalwarp -tr X Y`."
        )
        yield Problem(kind="mixed resolutions", message=message, stops_training=False)


def _repeats(split: str, found: Survey) -> Iterator[Problem]:
    first_with = {content: path for path, content in reversed(found.contents.items())}
    if repeats := [path for path, content in found.contents.items() if first_with[content] != path]:
        original = first_with[found.contents[repeats[0]]]
        message = f"{repeats[0]} is {original}. Images of '{split}' that so count twice: {len(repeats):,}."
        yield Problem(kind="repeated image", file=repeats[0], message=message, stops_training=False)


def _leaks(surveys: dict[str, Survey]) -> Iterator[Problem]:
    """Images of the other splits that are also in the first, which is the training split."""
    (first, training), *others = surveys.items()
    by_content = {content: path for path, content in training.contents.items()}
    by_original = {original: path for path in training.contents if (original := roboflow_original(path))}
    for split, found in others:
        for path, content in found.contents.items():
            if same := by_content.get(content) or by_original.get(roboflow_original(path) or ""):
                message = (
                    f"{path} ({split}) is a copy of {same} ({first}), which flatters the score. Keep them together."
                )
                yield Problem(kind="image in two splits", file=path, message=message, stops_training=False)
