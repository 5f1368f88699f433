"""What a trained model brings to the reading of a dataset."""

import os
from dataclasses import dataclass

from segkit.card import Card
from segkit.labels import LabelSpace
from segkit.runs import Run


@dataclass(frozen=True)
class Trained:
    labels: LabelSpace
    held_out: tuple[str, ...]
    """The marks of the images that its run set aside for validation."""
    held_out_ids: tuple[str, ...] = ()
    """Their paths at that time, if the run's folder is at hand."""
    is_own_folder: bool = False
    """The dataset is the one that it was trained on, though perhaps moved."""

    @classmethod
    def of(cls, card: Card, run: Run | None, is_own_folder: bool) -> "Trained":
        ids = os.fsdecode(run.held_out.read_bytes()).splitlines() if run and run.held_out.is_file() else []
        return cls(card.labels, card.held_out, tuple(ids), is_own_folder)
