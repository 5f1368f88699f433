"""A model's BatchNorm layers in training."""

import torch
from torch import Tensor, nn

_KINDS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)


def _layers(model: nn.Module) -> list[nn.Module]:
    return [layer for layer in model.modules() if isinstance(layer, _KINDS)]


def freeze_batch_norm(model: nn.Module) -> None:
    """Normalise with the running statistics, and leave those as they are."""
    for layer in _layers(model):
        layer.eval()


class RunningStatistics:
    """They change in the forward pass, so a step that is skipped must put them back."""

    def __init__(self, model: nn.Module) -> None:
        self.tensors = [buffer for layer in _layers(model) for buffer in layer.buffers() if buffer.is_floating_point()]

    def copy(self) -> list[Tensor]:
        return list(torch._foreach_mul(self.tensors, 1)) if self.tensors else []  # one GPU launch for them all

    def restore(self, copy: list[Tensor]) -> None:
        if copy:
            torch._foreach_copy_(self.tensors, copy)
