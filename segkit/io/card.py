"""What travels with a model's tensors, in a weights file or an ONNX file, so that it needs no config beside it."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from pydantic import TypeAdapter
from safetensors import SafetensorError, safe_open

from segkit.config import Config, parse_config
from segkit.core.errors import InputError
from segkit.core.labels import LabelSpace
from segkit.core.schema import INCIDENTAL_KEYS

FORMAT_VERSION = 1
KEY = "segkit"


@dataclass(frozen=True)
class Card:
    config: Config
    """The architecture, the dataset's format, the test protocol, and how the model was trained."""
    labels: LabelSpace
    held_out: tuple[str, ...] = ()
    """Where the data had no validation split: hashes of the images that were set aside as one."""

    def to_metadata(self) -> dict[str, str]:
        config = self.config.model_dump(mode="json", exclude=INCIDENTAL_KEYS)  # paths would tell of this machine
        card = {"version": FORMAT_VERSION, "config": config, "labels": asdict(self.labels), "held_out": self.held_out}
        return {KEY: json.dumps(card)}

    @classmethod
    def from_metadata(cls, metadata: dict[str, str], source: object) -> "Card":
        if KEY not in metadata:
            raise InputError(f"{source} was not written by segkit. Give a file from its train, convert or export.")
        try:
            stored = json.loads(metadata[KEY])
            if stored["version"] > FORMAT_VERSION:
                raise InputError(f"{source} has format {stored['version']}, from a later segkit. Upgrade segkit.")
            stored["config"]["model"]["pretrained"] = False
            labels = TypeAdapter(LabelSpace).validate_python(stored["labels"])
            held_out = tuple(stored["held_out"])
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{source} has a damaged header. Copy the file again.") from None
        return cls(parse_config(stored["config"], source), labels, held_out)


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
