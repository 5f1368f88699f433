"""Where the files allow several readings, segkit stops, and offers each with the keys that select it."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from segkit.config import DataConfig
from segkit.config.recipes import PATH_KEYS
from segkit.core.errors import InputError
from segkit.data.trained import Trained

Keys = dict[str, Any]
"""Values for keys of the `data` section, by their names within it."""


@dataclass(frozen=True)
class Reading:
    """One interpretation of a dataset's files, and the config keys that select it."""

    description: str
    keys: Keys = field(default_factory=dict)

    def overrides(self) -> list[str]:
        """The keys as the words of a command."""
        return [f"data.{key}={_as_typed(key, value)}" for key, value in self.keys.items()]

    def then(self, other: "Reading") -> "Reading":
        """This reading, with the answer to a further question."""
        return Reading(f"{self.description} {other.description}", self.keys | other.keys)


class Choice(InputError):
    """The data can be read in several ways, or only once the user agrees."""

    def __init__(self, question: str, readings: Sequence[Reading]) -> None:
        super().__init__(question, readings)
        self.question = question
        keys = [reading.keys for reading in readings]
        self.readings = [reading for at, reading in enumerate(readings) if reading.keys not in keys[:at]]
        # What it takes to try the readings. `open_dataset` and the check fill these in.
        self.config: DataConfig | None = None
        self.trained: Trained | None = None
        self.report: dict[str, Any] | None = None

    def __str__(self) -> str:
        offers = (f"  {reading.description}\n    {shlex.join(reading.overrides())}" for reading in self.readings)
        return "\n".join([self.question, "Add the keys of the reading that is right:", *offers])

    def about(self, config: DataConfig, trained: Trained | None) -> "Choice":
        self.config, self.trained = config, trained
        return self


def with_keys(config: DataConfig, keys: Keys) -> DataConfig:
    return DataConfig.model_validate(config.model_dump(exclude_unset=True) | keys)


def _as_typed(key: str, value: Any) -> str:
    """The value as it would be typed on the command line."""
    is_word = isinstance(value, str) and value.isalpha() and value.lower() not in ("null", "true", "false")
    if is_word or (f"data.{key}" in PATH_KEYS and value is not None):
        return str(value)
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
