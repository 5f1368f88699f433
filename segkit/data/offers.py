"""Trying the readings of a `Choice`, so that each is shown with what it gives, and none is offered that fails."""

import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from segkit.config import DataConfig
from segkit.core.errors import InputError
from segkit.data.check import Findings, check_dataset
from segkit.data.choice import Choice, Reading, with_keys
from segkit.data.contact_sheet import sheet_of_samples
from segkit.data.dataset import Dataset, open_dataset
from segkit.data.trained import Trained
from segkit.io.files import cache_folder, digest, write_atomically
from segkit.io.images import encode_jpeg

MOST_OFFERS = 12
"""A reading that leads to another question is offered once with each answer, while the list stays this short."""
LONGEST_DESCRIPTION = 2000
"""It grows with each answer, so this ends two questions that keep undoing each other."""


@dataclass(frozen=True)
class Offer:
    reading: Reading
    findings: Findings | None = None
    """What the check finds with it. None if it leads to another question."""
    table: str = ""
    sheet: Path | None = None
    question: str = ""
    """The one that follows."""

    def as_json(self) -> dict[str, Any]:
        preview = (
            {key: self.findings.as_json()[key] for key in ("images", "classes", "ignored_pixels")}
            if self.findings
            else {}
        )
        sheet = {"sheet": str(self.sheet)} if self.sheet else {}
        return {"description": self.reading.description, "overrides": self.reading.overrides(), **preview, **sheet}

    def as_text(self) -> str:
        lines = [f"Keys: {shlex.join(self.reading.overrides())}"]
        lines += [f"Contact sheet: {self.sheet}"] if self.sheet else []
        lines += [f"A further question follows: {self.question}"] if self.question else []
        lines += ["", *self.table.splitlines()] if self.table else []
        return "\n".join([self.reading.description, *(f"    {line}".rstrip() for line in lines)])


def try_readings(choice: Choice, config: DataConfig, trained: Trained | None) -> list[Offer]:
    """If all fail, as when a file is broken whichever is taken, they are offered as they are."""
    offers = _try_all(choice.readings, config, trained, MOST_OFFERS)
    return offers or [Offer(reading) for reading in choice.readings]


def _try_all(readings: list[Reading], config: DataConfig, trained: Trained | None, room: int) -> list[Offer]:
    offers: list[Offer] = []
    for number, reading in enumerate(readings, 1):
        left_for_this = room - len(offers) - (len(readings) - number)
        offers += _try(reading, config, trained, left_for_this)
    return offers


def _try(reading: Reading, config: DataConfig, trained: Trained | None, room: int) -> Iterator[Offer]:
    try:
        dataset = open_dataset(with_keys(config, reading.keys), trained)
        findings = check_dataset(dataset, dataset.splits())
        findings.raise_errors()
    except Choice as further:
        answers = [both for answer in further.readings if (both := reading.then(answer)).keys != reading.keys]
        answers = [both for both in answers if len(both.description) < LONGEST_DESCRIPTION]
        if len(answers) <= room:
            yield from _try_all(answers, config, trained, room)
        else:
            yield Offer(reading, question=further.question.splitlines()[0])
    except InputError:
        return
    else:
        table = f"{dataset.notes[-1]}\n\n{findings.as_table()}"
        yield Offer(reading, findings, table, _write_sheet(dataset, findings, reading))


def _write_sheet(dataset: Dataset, findings: Findings, reading: Reading) -> Path | None:
    path = cache_folder() / "readings" / f"{digest([str(dataset.config.root), *reading.overrides()])[:12]}.jpg"
    with suppress(OSError):
        write_atomically(path, encode_jpeg(sheet_of_samples(dataset, findings)), sync=False)
        return path
    return None
