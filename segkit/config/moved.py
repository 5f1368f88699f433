"""Finding a run's data again after the project that holds both has been moved."""

from functools import cache
from pathlib import Path

from segkit.runtime.console import say

_say_once = cache(say)  # one command reads a run's config several times


def relocated(path: Path, run_config: Path) -> Path:
    """`path` if it exists. Otherwise the longest end of it that exists beside one of the run's folders, if any does."""
    if path.exists() or not path.is_absolute():
        return path
    for start in range(1, len(path.parts)):
        for parent in run_config.parents[1:4]:
            if (candidate := parent.joinpath(*path.parts[start:])).exists():
                _say_once(f"{path} is gone, so {candidate} is taken for it.")
                return candidate
    return path
