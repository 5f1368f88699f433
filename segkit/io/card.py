"""What travels with a model's tensors, in a weights file or an ONNX file, so that it needs no config beside it."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open

from segkit.core.errors import InputError
from segkit.core.formats import FORMAT_VERSION, from_a_later_segkit, migrate_card, require_known_version
from segkit.core.labels import LabelSpace
from segkit.core.schema import INCIDENTAL_KEYS, Config, DataConfig
from segkit.core.spec import ModelSpec

KEY = "segkit"
_NEW_KEY_OR_VALUE = ("extra_forbidden", "literal_error")

Parsed = TypeVar("Parsed", bound=BaseModel)


@dataclass(frozen=True)
class Card:
    spec: ModelSpec
    record: dict[str, Any]
    """The training config as plain values. Prediction never reads it, so it may hold keys of a later segkit."""
    held_out: tuple[str, ...] = ()
    """Where the data had no validation split: hashes of the images that were set aside as one."""
    learnt_held_out: bool = False
    """Whether these weights were trained on those images in the end, and so cannot be scored on them."""

    @classmethod
    def of(cls, config: Config, labels: LabelSpace, held_out: tuple[str, ...] = (), **from_data: Any) -> Self:
        """`from_data` are the spec's fields that the training images decide, such as `bands`."""
        record = config.model_dump(mode="json", exclude=INCIDENTAL_KEYS)  # paths would tell of this machine
        return cls(ModelSpec.of(config, labels, **from_data), record, held_out)

    def has_learnt_from(self, held_out: Collection[str]) -> bool:
        """Whether any of the images that a dataset holds out, given by their hashes, trained these weights."""
        return self.learnt_held_out and not set(self.held_out).isdisjoint(held_out)

    def data_config(self) -> DataConfig:
        """How the model's dataset was read."""
        return _parse(DataConfig, self.record.get("data", {}), "The model's record of its dataset")

    def to_metadata(self) -> dict[str, str]:
        card = {
            "version": FORMAT_VERSION,
            "spec": self.spec.as_json(),
            "config": self.record,
            "held_out": self.held_out,
            "learnt_held_out": self.learnt_held_out,
        }
        return {KEY: json.dumps(card)}

    @classmethod
    def from_metadata(cls, metadata: dict[str, str], source: object) -> Self:
        if KEY not in metadata:
            raise InputError(f"{source} was not written by segkit. Give a file from its train, convert or export.")
        try:
            stored = json.loads(metadata[KEY])
            require_known_version(stored["version"], source)
            stored = migrate_card(stored, stored["version"])
            spec = _parse(ModelSpec, stored["spec"], source)
            return cls(spec, dict(stored["config"]), tuple(stored["held_out"]), bool(stored.get("learnt_held_out")))
        except (ValueError, LookupError, TypeError, AttributeError):
            raise _damaged(source) from None


def _parse(kind: type[Parsed], stored: Any, source: object) -> Parsed:
    """A key that is not understood may change what the model computes, so it cannot be passed over."""
    try:
        return kind.model_validate(stored)
    except ValidationError as error:
        for problem in error.errors():
            if problem["type"] in _NEW_KEY_OR_VALUE:
                key = ".".join(map(str, problem["loc"]))
                raise from_a_later_segkit(source, f"{key}={problem['input']!r:.80}") from None
        raise _damaged(source) from None


def _damaged(source: object) -> InputError:
    return InputError(f"{source} has a damaged header. Copy the file again.")


def read_card(path: Path) -> Card:
    """A weights file's card, without its tensors."""
    try:
        with safe_open(path, "numpy") as file:
            return Card.from_metadata(file.metadata() or {}, path)
    except SafetensorError as error:
        raise InputError(
            f"{path} is not a whole .safetensors file ({error}). Copy it again, or if it is a checkpoint of "
            "mmsegmentation's, run `segkit convert` on it."
        ) from None
