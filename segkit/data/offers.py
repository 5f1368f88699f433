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
from segkit.io.image_encoding import encode_jpeg

MAX_OFFERS = 12
"""A reading that leads to another question is offered once with each answer, while the list stays this short."""
MAX_DEPTH = 16
"""How many questions in a row are followed. This ends two questions whose answers keep undoing each other."""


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
        result: dict[str, Any] = {"description": self.reading.description, "overrides": self.reading.overrides()}
        if self.findings:
            report = self.findings.as_json()
            result |= {key: report[key] for key in ("images", "classes", "ignored_pixels")}
        if self.sheet:
            result["sheet"] = str(self.sheet)
        return result

    def as_text(self) -> str:
        lines = [f"Keys: {shlex.join(self.reading.overrides())}"]
        if self.sheet:
            lines.append(f"Contact sheet: {self.sheet}")
        if self.question:
            lines.append(f"A further question follows: {self.question}")
        if self.table:
            lines += ["", *self.table.splitlines()]
        return "\n".join([self.reading.description, *(f"    {line}".rstrip() for line in lines)])


def try_readings(choice: Choice, config: DataConfig, trained: Trained | None) -> list[Offer]:
    """If all fail, as when a file is broken whichever is taken, they are offered as they are."""
    offers = _try_all(choice.readings, config, trained, MAX_OFFERS, depth=1)
    return offers or [Offer(reading) for reading in choice.readings]


def _try_all(
    readings: list[Reading], config: DataConfig, trained: Trained | None, room: int, depth: int
) -> list[Offer]:
    """`room` is how many offers they may give in all, and `depth` is how many questions they answer."""
    offers: list[Offer] = []
    for number, reading in enumerate(readings, 1):
        kept_for_the_rest = len(readings) - number
        offers += _try(reading, config, trained, room - len(offers) - kept_for_the_rest, depth)
    return offers


def _try(reading: Reading, config: DataConfig, trained: Trained | None, room: int, depth: int) -> Iterator[Offer]:
    try:
        dataset = open_dataset(with_keys(config, reading.keys), trained)
        findings = check_dataset(dataset, dataset.splits())
        findings.raise_errors()
    except Choice as further:
        if depth == MAX_DEPTH:
            return
        answers = [reading.then(answer) for answer in further.readings]
        answers = [answer for answer in answers if answer.keys != reading.keys]
        if len(answers) <= room:
            yield from _try_all(answers, config, trained, room, depth + 1)
        else:
            yield Offer(reading, question=further.question.splitlines()[0])
    except InputError:
        return
    else:
        table = f"{dataset.notes[-1]}\n\n{findings.as_table()}"
        yield Offer(reading, findings, table, _write_sheet(dataset, findings, reading))


def _write_sheet(dataset: Dataset, findings: Findings, reading: Reading) -> Path | None:
    name = digest([str(dataset.config.root), *reading.overrides()])[:12]
    path = cache_folder() / "readings" / f"{name}.jpg"
    with suppress(OSError):
        write_atomically(path, encode_jpeg(sheet_of_samples(dataset, findings)), sync=False)
        return path
    return None
