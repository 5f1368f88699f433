"""Tables as files, in which users' text stays text."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence


def as_csv(rows: Iterable[Sequence[object]]) -> bytes:
    """With a quote before any text that a spreadsheet would run as a formula."""
    text = io.StringIO()
    csv.writer(text).writerows(
        [f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+@-]|[\t\r]", cell) else cell for cell in row]
        for row in rows
    )
    return text.getvalue().encode(errors="surrogateescape")


def as_json_list(items: Iterable[object]) -> Iterator[bytes]:
    """An item at a time, each on a line."""
    yield b"["
    for number, item in enumerate(items):
        yield (b",\n" if number else b"") + json.dumps(item).encode()
    yield b"]"


def as_table(columns: Sequence[str], rows: Iterable[Sequence[object]], file_format: str) -> Iterator[bytes]:
    """As `csv` or `json`, a row at a time."""
    if file_format == "json":
        yield from as_json_list(dict(zip(columns, row, strict=True)) for row in rows)
    else:
        yield as_csv([columns])
        yield from (as_csv([row]) for row in rows)


def as_markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> bytes:
    escaped = ([re.sub(r"([\\`*_\[\]<>|&])", r"\\\1", " ".join(cell.split())) for cell in row] for row in rows)
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *escaped]).encode()
