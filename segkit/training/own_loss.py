"""A user's own loss function, in place of the configured one."""

import inspect
from collections.abc import Callable
from contextlib import suppress

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from segkit.config import Config
from segkit.core.errors import InputError
from segkit.core.labels import IGNORE
from segkit.training.consistency import category_consistent_loss

LossFunction = Callable[[Tensor, Tensor], Tensor]
CERTAINLY_NOT = -30.0


def name_of(function: LossFunction) -> str:
    if isinstance(function, type) or not callable(function):
        raise InputError(f"loss is {function!r:.80}. Give a function of (logits, masks), or an instance of a loss.")
    return getattr(function, "__name__", type(function).__name__)


class OwnLoss:
    """Each output's logits go to the function at full size, in float32. The parts of a batch are averaged."""

    can_be_replayed = False

    def __init__(self, function: LossFunction, config: Config, device: torch.device, is_sigmoid: bool) -> None:
        """`is_sigmoid` says that the model has one output, for which the function is written."""
        self.is_sigmoid = is_sigmoid
        self.function = function.to(device) if isinstance(function, nn.Module) else function
        self.config = config
        self.ignore_index = IGNORE if is_sigmoid else _ignore_index(function)

    def pixel_weights(self, masks: Tensor) -> Tensor:
        return (masks != IGNORE).float()

    def __call__(self, outputs: dict[str, Tensor], masks: Tensor, batch_weight: Tensor) -> Tensor:
        targets = masks.long().masked_fill(masks == IGNORE, self.ignore_index)
        total = batch_weight.new_zeros(())
        for name, output in outputs.items():
            if name == "embedding":
                total = total + self.config.loss.consistency_weight * category_consistent_loss(output, masks)
            else:
                weight = self.config.loss.aux_weight if name == "aux" else 1
                total = total + weight * self._call(output, targets)
        # A mean over no pixels is NaN, and such a part has nothing to add.
        total = torch.where((masks != IGNORE).any(), total, 0)
        return total * len(masks) / self.config.train.batch_size

    def _call(self, logits: Tensor, targets: Tensor) -> Tensor:
        align_corners = self.config.model.align_corners
        logits = logits.float().contiguous()
        logits = F.interpolate(logits, targets.shape[1:], mode="bilinear", align_corners=align_corners)
        if self.is_sigmoid:
            logits, targets = _as_binary(logits, targets)
        try:
            loss = self.function(logits, targets)
        except (IndexError, RuntimeError, ValueError, TypeError, AssertionError) as error:
            note = f"segkit gave your loss logits {list(logits.shape)} and {targets.dtype} masks {list(targets.shape)}."
            if not self.is_sigmoid:
                note += f" It must ignore the pixels that are {self.ignore_index}: padding, and unlabelled ones."
            error.add_note(note)
            raise
        if not (isinstance(loss, Tensor) and loss.numel() == 1 and loss.requires_grad == logits.requires_grad):
            described = f"a tensor of shape {list(loss.shape)}" if isinstance(loss, Tensor) else repr(loss)
            raise InputError(
                f"The loss returned {described:.80}. Return one number, as a tensor that is computed from the logits: "
                "take a mean, and do not call .item() or .detach()."
            )
        return loss.reshape(())


def _as_binary(logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """The one logit, and float masks, both [B,1,H,W].

    Binary losses seldom can ignore a pixel. So it becomes background that is predicted with certainty, which adds
    nothing to a cross-entropy or an overlap, and passes no gradient back.
    """
    is_ignored = (targets == IGNORE)[:, None]
    return logits[:, 1:].masked_fill(is_ignored, CERTAINLY_NOT), targets[:, None].masked_fill(is_ignored, 0).float()


def _ignore_index(function: LossFunction) -> int:
    """The value that the function is set to ignore, as torch's and smp's losses are, or else segkit's."""
    index = getattr(function, "ignore_index", None)
    with suppress(KeyError, ValueError):
        index = inspect.signature(function).parameters["ignore_index"].default
    return index if isinstance(index, int) else IGNORE
