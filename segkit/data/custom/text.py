"""Users' text and JSON files, with errors that name the file."""

import json
from pathlib import Path
from typing import Any

from segkit.core.errors import InputError

MAX_TEXT_MEGABYTES = 64
MAX_JSON_MEGABYTES = 2048


def read_text(path: Path, megabytes: int = MAX_TEXT_MEGABYTES) -> str:
    if path.stat().st_size > megabytes << 20:
        raise InputError(f"{path} is over the limit of {megabytes:,} MB. Check that it is the right file, or split it.")
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it with the UTF-8 encoding.") from None


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path, MAX_JSON_MEGABYTES))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON ({error}). Export it again.") from None
