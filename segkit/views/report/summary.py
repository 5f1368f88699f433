"""What a report says about one run, read from its folder."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from segkit.config import Config, load_config
from segkit.core.errors import InputError
from segkit.core.labels import is_background
from segkit.io.runs import Run

CONFUSIONS_NAMED = 5


@dataclass(frozen=True)
class Summary:
    name: str
    run: Run
    config: Config
    metrics: list[dict[str, Any]]
    scores: dict[str, Any] | None
    """None while the run is unfinished."""

    @classmethod
    def read(cls, folder: Path, name: str) -> "Summary":
        run = Run(folder)
        if not (run.exists() and run.metrics.is_file()):
            raise InputError(f"{folder} is not a run: it lacks {run.metrics.name}. Give a folder that `train` wrote.")
        try:
            scores = json.loads(run.scores.read_text()) if run.scores.is_file() else None
            return cls(name, run, load_config(run.config), list(run.read_metrics()), scores)
        except ValueError:
            raise InputError(f"{run.scores} or {run.metrics} is damaged. Restore it from a copy.") from None

    def series(self, key: str) -> np.ndarray:
        """[n,2]: steps and values."""
        return np.array([(r["step"], r[key]) for r in self.metrics if r.get(key) is not None]).reshape(-1, 2)

    def by_name(self) -> dict[str, dict[str, Any]]:
        return {row["name"]: row for row in self.scores["classes"]} if self.scores else {}

    def confusion_shares(self) -> np.ndarray:
        """Of each true class, the share that went to each predicted one."""
        return _row_shares(self._counts())

    def worst_misses(self) -> list[tuple[str, str, float]]:
        """A true class, what it is taken for, and that share of its pixels."""
        return self._largest_mistakes(self.confusion_shares())

    def worst_false_alarms(self) -> list[tuple[str, str, float]]:
        """A predicted class, what it really is, and that share of its pixels."""
        return self._largest_mistakes(_row_shares(self._counts().T))

    def _counts(self) -> np.ndarray:
        return np.array(self.scores["confusion"] if self.scores else [[]])

    def _largest_mistakes(self, shares: np.ndarray) -> list[tuple[str, str, float]]:
        """Not the background's: its misses are the other classes' false alarms, and the other way round."""
        names = list(self.by_name())
        np.fill_diagonal(shares, 0)
        shares[list(map(is_background, names))] = 0
        pairs = (divmod(int(index), len(names)) for index in np.argsort(-shares, axis=None)[:CONFUSIONS_NAMED])
        return [(names[row], names[column], shares[row, column]) for row, column in pairs if shares[row, column]]

    def examples(self, kind: str) -> list[tuple[dict[str, Any], bytes]]:
        listed = (item for item in (self.scores or {}).get("examples", []) if item["kind"] == kind)
        paths = ((item, self.run.example(kind, int(item["number"]))) for item in listed)
        return [(item, path.read_bytes()) for item, path in paths if path.is_file()]


def _row_shares(counts: np.ndarray) -> np.ndarray:
    return counts / np.maximum(counts.sum(1, keepdims=True), 1)
