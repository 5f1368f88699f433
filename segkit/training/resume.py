"""The resume state, and the rule for what may differ when a run continues."""

import io
import pickle
from dataclasses import dataclass
from typing import Any

import torch

from segkit.config import Config, differences, flatten, load_config, override
from segkit.core.errors import InputError
from segkit.core.formats import require_known_version
from segkit.core.schema import FOLDER_KEYS, INCIDENTAL_KEYS
from segkit.io.files import write_atomically
from segkit.io.runs import Run
from segkit.models.weights import load_tensors
from segkit.runtime import distributed
from segkit.training.step import Learner

FORMAT_VERSION = 1
"""Of resume.pt, which has a version of its own."""

# The data itself is compared by its fingerprint.
MAY_CHANGE = {"name", *(f"{section}.{key}" for section, keys in INCIDENTAL_KEYS.items() for key in keys)}
MAY_CHANGE |= {"data.layout", "data.images", "data.masks"}
_FOUND_AT_THE_START = (
    *(f"data.{key}" for key in (*FOLDER_KEYS, "ignore")),
    "augment.sided",
    "teacher.model",
    "data.unlabelled",
)
_CHOSEN_AT_THE_START = ("mask_frame", "train_split", "val_split")
"""These have defaults, but an answer on the terminal may have set them."""


@dataclass(frozen=True)
class State:
    record: dict[str, Any]
    """The metrics of the step that was saved, which a kill may have kept out of metrics.jsonl."""
    fingerprint: str
    learner: dict[str, Any]

    def save(self, run: Run) -> None:
        buffer = io.BytesIO()
        torch.save({"version": FORMAT_VERSION, **vars(self)}, buffer)
        run.sync_metrics()
        write_atomically(run.state, buffer.getbuffer())

    def restore(self, learner: Learner, run: Run) -> dict[str, Any]:
        """Returns the record."""
        load_tensors(learner.model, self.learner["model"], run.state)  # first, for a clear error if they do not fit
        learner.load_state_dict(self.learner)
        return self.record

    @classmethod
    def read_on_each(cls, run: Run) -> "State | None":
        if len(set(distributed.on_each(run.state.exists))) > 1:
            raise InputError(f"Not every machine sees {run.state}. Give an --out on storage that they share.")
        return cls._read(run)

    @classmethod
    def _read(cls, run: Run) -> "State | None":
        if not run.state.exists():
            if run.last.exists():
                raise InputError(f"{run.state} is gone, so the run cannot continue. Start another with --init.")
            return None
        try:
            stored = torch.load(run.state, map_location="cpu", weights_only=True)
            require_known_version(stored["version"], run.state, FORMAT_VERSION)
            return cls(stored["record"], stored["fingerprint"], stored["learner"])
        except (RuntimeError, pickle.UnpicklingError, EOFError, LookupError, TypeError, OSError):
            raise InputError(f"{run.state} is damaged. Restore it, or start another run with --init.") from None


def continued_config(config: Config, run: Run) -> Config:
    """`config` with the choices that the run froze. Any other difference that matters is refused."""
    stored = load_config(run.config)
    unset = [key for key in _FOUND_AT_THE_START if flatten(config)[key] is None]
    unset += [f"data.{key}" for key in _CHOSEN_AT_THE_START if key not in config.data.model_fields_set]
    config = override(config, {key: flatten(stored)[key] for key in (*config.auto, *unset, "data.inferred")})
    changed = {key: pair for key, pair in differences(stored, config).items() if key not in MAY_CHANGE}
    if bool(stored.model.pretrained) != bool(config.model.pretrained):  # only the file may move
        changed["model.pretrained"] = stored.model.pretrained, config.model.pretrained
    if changed:
        lines = "".join(f"\n  {key}: {old} in the run, {new} now" for key, (old, new) in changed.items())
        raise InputError(f"The config differs from {run.config}:{lines}\nUndo that, or choose another --out.")
    return config
