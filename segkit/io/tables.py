"""Tables as files, in which users' text stays text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence


def as_csv(rows: Iterable[Sequence[object]]) -> bytes:
    """With a quote before any text that a spreadsheet would run as a formula."""
    text = io.StringIO()
    csv.writer(text).writerows(
        [f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+@-]|[\t\r]", cell) else cell for cell in row]
        for row in rows
    )
    return text.getvalue().encode(errors="surrogateescape")


def as_markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> bytes:
    escaped = ([re.sub(r"([\\`*_\[\]<>|&])", r"\\\1", " ".join(cell.split())) for cell in row] for row in rows)
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *escaped]).encode()
