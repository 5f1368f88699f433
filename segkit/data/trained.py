"""What a trained model brings to the reading of a dataset."""

import os
from dataclasses import dataclass

from segkit.config import DataConfig
from segkit.core.labels import LabelSpace
from segkit.io.card import Card
from segkit.io.runs import Run


@dataclass(frozen=True)
class Trained:
    labels: LabelSpace
    held_out: tuple[str, ...]
    """The marks of the images that its run set aside for validation."""
    held_out_ids: tuple[str, ...] = ()
    """Their paths at that time, if the run's folder is at hand."""
    is_own_folder: bool = False
    """The dataset is the one that it was trained on, though perhaps moved."""
    data: DataConfig | None = None
    """The keys by which that was read."""

    @property
    def has_marks_of_release_0_1(self) -> bool:
        """They are hashes of an image's path and size, and shorter than those of its pixels."""
        return any(len(mark) == 12 for mark in self.held_out)

    @classmethod
    def of(cls, card: Card, run: Run | None, is_own_folder: bool) -> "Trained":
        ids = os.fsdecode(run.held_out.read_bytes()).splitlines() if run and run.held_out.is_file() else []
        return cls(card.spec.labels, card.held_out, tuple(ids), is_own_folder, card.data_config())
