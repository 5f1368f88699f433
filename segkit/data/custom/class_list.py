"""Class lists as tools export them and people type them."""

import csv
import re
from collections import Counter
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from segkit.core.errors import InputError
from segkit.core.labels import Color
from segkit.data.custom.text import read_text


class Entry(NamedTuple):
    """One line of a class list: a name, and perhaps the raw value or colour that marks the class in the masks."""

    name: str
    value: int | None = None
    color: Color | None = None


MAX_LINE_CHARACTERS = 10_000
"""Room for 255 names on one line."""

_HEADINGS = {
    "name": r"((class|label|category) ?)?names?|class(es)?|labels?|categor(y|ies)",
    "value": r"((pixel|class|label|category|gr[ae]y) ?)?(value|id|index|idx)",
    "r": "r|red",
    "g": "g|green",
    "b": "b|blue",
    "color": "colou?r|rgb|hex",
}
_NUMBER = re.compile(r"-?\d+(\.0+)?")
_HEX = re.compile(r"#([0-9a-fA-F]{6})")
_CONTROL = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0b-\x1f\x7f]")
_COMMENT = re.compile(r"sep=|#(?![0-9a-fA-F]{6}\b|N/A|[A-Z/0]+[!?])")  # and not a colour, or a spreadsheet's error
_NUMBERS_IN_A_ROW = re.compile(r"\d\"?[,;\t]\s*\"?\d+\b(?!-)")
# Forms with no single separator: CVAT's `name:R,G,B::`, `R G B name`, and `3 name` or `3: name`.
# No repeat follows another that takes the same characters, for a line of many spaces would then take quadratic time.
_FORMS = (
    re.compile(r"(?P<name>.+?):\s*+(?P<r>[\d.]++)[,;\s]++(?P<g>[\d.]++)[,;\s]++(?P<b>[\d.]++)\s*+(:.*)?"),
    re.compile(r"(?P<r>\d+) +(?P<g>\d+) +(?P<b>\d+)\s+(?P<name>.+)"),
    re.compile(r"(?P<value>\d+)(\s*[:=]\s*| +)(?P<name>[^,;\t\d].*)"),
    re.compile(r"(?P<name>[^,;\t]+?)(?:\t\s*+)?[:=]\s*+(?P<value>\d++)"),
)
# CVAT's `name:R,G,B:parts:actions` with anything for a colour: a class with a mistake, which must not pass for a title.
_LABELMAP_ROW = re.compile(r"[^:]+:[^:,]*,[^:,]*,[^:,]*:[^:]*:[^:]*|[^:]+:[^:]*::")
# A colour with one cell that is not a number. `_NUMBERS_IN_A_ROW` finds `x,0,0` and `0,0,x`.
_FAULTY_COLOR = re.compile(
    r"""
    \b\d{1,3} [,;\t] [^,;\t]{0,12} [,;\t] \s? \d{1,3}\b  # 0,x,0
    | ^\S{1,4} \ + \d{1,3} \ + \d{1,3} \s  # x 0 0 name
    | ^\d{1,3} \ + \S{1,4} \ + \d{1,3} \s  # 0 x 0 name
    | ^\d{1,3} \ + \d{1,3} \ + \S{1,4} \s  # 0 0 x name
    """,
    re.VERBOSE,
)
_TITLE = re.compile(r".*:|.*\b(classes|labels|categories|class (names|list)|dataset|export(ed)?|report)\b.*", re.I)

Lines = list[tuple[int, str]]
"""Each line with its number in the file, for errors."""


def read_class_list(path: Path) -> list[Entry]:
    text = _CONTROL.sub("", read_text(path, megabytes=1))
    # A row of nothing but separators is empty.
    lines = [(number, line.strip()) for number, line in enumerate(text.splitlines(), 1) if line.strip(' \t,;"\xa0')]
    lines = [(n, line) for n, line in lines if not _COMMENT.match(line)]
    for number, line in lines:
        if len(line) > MAX_LINE_CHARACTERS:
            raise InputError(
                f"{path}, line {number}, is over the limit of {MAX_LINE_CHARACTERS:,} characters. "
                "Write one class on each line."
            )
    entries = _from_a_form(lines, path) or _from_a_table(lines, path) or _from_names(lines, path)
    if not entries:
        raise InputError(f"{path} lists no class. Write one name on each line, or remove the file.")
    for what in ("value", "color"):
        given = Counter(getattr(entry, what) for entry in dict.fromkeys(entries))
        if repeated := [item for item, count in given.items() if count > 1 and item is not None]:
            raise InputError(f"{path} gives the {what} {repeated[0]} to several classes. Give each its own.")
    return entries


def _from_a_form(lines: Lines, path: Path) -> list[Entry]:
    """By the first of `_FORMS` that most lines fit."""
    # Faulty rows of a labelmap count toward it, or a short one would be read as plain names.
    is_labelmap = 2 * sum(_is_labelmap_row(line) for _, line in lines) > len(lines)
    for form in _FORMS:
        matches = [form.fullmatch(line.replace('"', "")) for _, line in lines]
        rows = [match.groupdict() if match else None for match in matches]
        if is_labelmap or 2 * sum(map(bool, rows)) > len(rows):
            return _entries(rows, lines, path)
    return []


def _from_a_table(lines: Lines, path: Path) -> list[Entry]:
    """CSV and the like, with or without a header."""
    separator = max("\t;,|", key=lambda mark: sum(mark in line for _, line in lines))
    table = [(number, _cells(line, separator)) for number, line in lines]
    for position, (header_line, header) in enumerate(table):
        columns = _columns(header)
        has_several_cells = sum(map(bool, header)) > 1
        if "name" in columns and has_several_cells and not any(map(_NUMBER.fullmatch, header)):
            # A header with nothing below it is reported as a faulty next line.
            body = table[position + 1 :] or [(header_line + 1, [])]
            return [_entry(_by_column(cells, columns), number, path) for number, cells in body]
    rows = [_without_header(cells) for _, cells in table]
    return _entries(rows, lines, path) if 2 * sum(map(bool, rows)) >= len(rows) else []


def _cells(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _by_column(cells: list[str], columns: dict[str, int]) -> dict[str, str]:
    return {key: cells[index] if index < len(cells) else "" for key, index in columns.items()}


def _columns(header: list[str]) -> dict[str, int]:
    """The index of each column of `_HEADINGS` that the header has."""
    titles = [" ".join(cell.casefold().replace("_", " ").split()) for cell in header]
    found = {
        key: [index for index, title in enumerate(titles) if re.fullmatch(words, title)]
        for key, words in _HEADINGS.items()
    }
    # In `class,name` and `name,category`, the name is the column that says so.
    found["name"].sort(key=lambda index: "name" not in titles[index])
    if not found["value"] and len(found["name"]) > 1:
        found["maybe value"] = found["name"][1:]
    return {key: indices[0] for key, indices in found.items() if indices}


def _without_header(row: list[str]) -> dict[str, str] | None:
    numbers = [cell for cell in row if _NUMBER.fullmatch(cell)]
    colors = [cell for cell in row if _HEX.fullmatch(cell)]
    names = [cell for cell in row if cell and cell not in numbers + colors]
    keys = {0: (), 1: ("value",), 3: ("r", "g", "b"), 4: ("value", "r", "g", "b")}.get(len(numbers))
    if keys is None or not names or not (numbers or colors):
        return None
    return {"name": names[0], "color": colors[0] if colors else "", **dict(zip(keys, numbers, strict=True))}


def _entries(rows: list[dict[str, str] | None], lines: Lines, path: Path) -> list[Entry]:
    """Lines above the first that looks like a class are a title. From there on, every line must fit."""
    entries: list[Entry] = []
    for row, (number, line) in zip(rows, lines, strict=True):
        if entries or row or _is_faulty_row(line):
            entries.append(_entry(row or {}, number, path))
    return entries


def _is_faulty_row(line: str) -> bool:
    """Whether a line that is in no known form was meant as a class, and not as a title."""
    return bool(_NUMBERS_IN_A_ROW.search(line) or _is_labelmap_row(line) or _FAULTY_COLOR.search(line))


def _is_labelmap_row(line: str) -> bool:
    return bool(_LABELMAP_ROW.fullmatch(line)) and not line.startswith("label:color_rgb")


def _entry(row: dict[str, str], line: int, path: Path) -> Entry:
    value = row.get("value") or (row["maybe value"] if _NUMBER.fullmatch(row.get("maybe value", "")) else None)
    channels = [row[key] for key in "rgb" if key in row] or re.findall(r"\d+", row.get("color", ""))
    if match := re.fullmatch("#?([0-9a-fA-F]{6})", row.get("color", "")):
        channels = [str(level) for level in bytes.fromhex(match[1])]
    is_color = len(channels) == 3 and all(_NUMBER.fullmatch(c) and 0 <= float(c) < 256 for c in channels)
    has_value = bool(value and _NUMBER.fullmatch(value) and abs(float(value)) < 65536)
    if not row.get("name") or (channels and not is_color) or ("value" in row and not has_value):
        raise InputError(
            f"{path}, line {line}, is not like the other classes' lines: each needs a name, and whole numbers for "
            "its value or for a colour from 0 to 255. Correct or remove the line."
        )
    red, green, blue = [int(float(channel)) for channel in channels] or (0, 0, 0)
    return Entry(row["name"].strip(), int(float(value)) if value else None, (red, green, blue) if channels else None)


def _from_names(lines: Lines, path: Path) -> list[Entry]:
    for number, line in lines:
        if _NUMBERS_IN_A_ROW.search(line) or re.fullmatch(_HEADINGS["value"], line, re.I):
            raise InputError(f"{path}, line {number}: this is a table with no column of names. Add one.")
    names = [line.strip(' \t,;"') for _, line in lines]
    # A title may be one or two lines that the list's only gap sets apart.
    is_before_gap = [later - earlier > 1 for (earlier, _), (later, _) in pairwise(lines)]
    has_one_early_gap = sum(is_before_gap) == 1 and any(is_before_gap[:2])
    start = is_before_gap.index(True) + 1 if has_one_early_gap and " " in names[0] and len(names) > 2 else 0
    while start < len(names) and _is_title(names[start]):
        start += 1
    if len(names) - start == 1:  # all on one line
        names[start:] = [name.strip() for name in re.split("[,;]", names[start])]
    return [Entry(name) for name in names[start:]]


def _is_title(line: str) -> bool:
    return bool(_TITLE.fullmatch(line) or re.fullmatch(_HEADINGS["name"], line, re.I))
