"""Lengths of time as people type them: 90s, 10m, 1.5h, 1h30m."""

import re

SECONDS = {"h": 3600, "m": 60, "s": 1}
_PART = re.compile(r"(\d*\.?\d+) *(h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?) *", re.IGNORECASE)
MAX_SECONDS = 365 * 24 * 3600


def seconds_in(text: str) -> float:
    seconds = sum(float(number) * SECONDS[unit[0].lower()] for number, unit in _PART.findall(text))
    if _PART.sub("", text).strip() or not 0 < seconds <= MAX_SECONDS:
        raise ValueError(f"'{text}' is not a length of time up to a year. Give its unit, as in 90s, 10m or 1h30m")
    return seconds


def checked_duration(text: str) -> str:
    seconds_in(text)
    return text
