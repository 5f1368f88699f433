"""What a training step minimises. The step only optimises, so a new way to learn is a new Objective."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from segkit.config import Config
from segkit.data.loading import Batch
from segkit.models.running import as_input

Outputs = dict[str, Tensor]
Forward = Callable[[Tensor], Outputs]


class Objective(Protocol):
    @property
    def can_be_replayed(self) -> bool:
        """As a CUDA graph: it launches the same kernels for any batch, and never waits for their results."""

    def weight(self, batch: Batch) -> Tensor:
        """How much there is to learn from in these samples. A step is skipped if its whole batch has 0."""

    def __call__(self, forward: Forward, part: Batch, batch_weight: Tensor) -> Tensor:
        """This part's share of the batch's loss. `batch_weight` is summed over all parts and processes."""


class Criterion(Protocol):
    """Compares a model's outputs with masks: the configured `Loss`, or an `OwnLoss`."""

    can_be_replayed: bool

    def pixel_weights(self, masks: Tensor) -> Tensor: ...

    def __call__(self, outputs: Outputs, masks: Tensor, batch_weight: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class Supervised:
    """Learning from labels: a batch's "images" against its "masks"."""

    criterion: Criterion

    @property
    def can_be_replayed(self) -> bool:
        return self.criterion.can_be_replayed

    def weight(self, batch: Batch) -> Tensor:
        return self.criterion.pixel_weights(batch["masks"]).sum()

    def __call__(self, forward: Forward, part: Batch, batch_weight: Tensor) -> Tensor:
        outputs = forward(as_input(part["images"]))
        return self.criterion(outputs, part["masks"], batch_weight)


@dataclass(frozen=True)
class Taught(Supervised):
    """Learning from labels, and with the same criterion from what a `Teacher` has added to the batch."""

    config: Config

    def __call__(self, forward: Forward, part: Batch, batch_weight: Tensor) -> Tensor:
        if "taught images" not in part:
            return super().__call__(forward, part, batch_weight)
        # In one pass, so that BatchNorm sees both kinds of crop together.
        outputs = forward(as_input(torch.cat([part["images"], part["taught images"]])))
        halves = {name: output.chunk(2) for name, output in outputs.items()}
        labelled = {name: pair[0] for name, pair in halves.items()}
        taught = {name: pair[1] for name, pair in halves.items()}
        # Divided by all pixels and not by the confident ones, so an unsure teacher has little say.
        pixels = self.config.train.batch_size * part["taught masks"][0].numel()
        from_teacher = self.criterion(taught, part["taught masks"], torch.full_like(batch_weight, pixels))
        return self.criterion(labelled, part["masks"], batch_weight) + self.config.teacher.weight * from_teacher


def objective_for(criterion: Criterion, config: Config) -> Objective:
    return Taught(criterion, config) if config.teacher.model else Supervised(criterion)
