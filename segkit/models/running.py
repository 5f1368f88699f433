"""What it takes to run a model, whether it is segkit's or the user's own."""

import copy

import torch
from torch import Tensor

from segkit.models.acceleration import accelerate
from segkit.models.folding import for_inference
from segkit.models.inspection import has_global_hooks, is_customised
from segkit.models.own import Model, OwnModel, is_all_segkits
from segkit.runtime.device import PRECISIONS, Hardware

__all__ = ["Model", "as_input", "can_be_replayed", "copy_for_inference", "frozen_copy", "prepare"]


def as_input(images: Tensor) -> Tensor:
    """Fitted pixels [B,H,W,bands] as a model's floats [B,bands,H,W]. They stay channels-last in memory."""
    images = images.permute(0, 3, 1, 2)
    return images if images.is_floating_point() else images / 255


def prepare(model: Model, hardware: Hardware) -> Model:
    """Move a model to the hardware, in place. The user's own keeps its layers and its memory layout."""
    if isinstance(model, OwnModel):
        return model.to(hardware.device)
    hardware.place(model)
    for layer in model.head.contiguous_layers():
        for weight in layer.parameters():
            weight.data = weight.data.contiguous()
    return accelerate(model)


def frozen_copy(model: Model, dtype: torch.dtype = torch.float32) -> Model:
    """For inference. Only in segkit's own models is it known which BatchNorms can be folded away."""
    if isinstance(model, OwnModel):
        return copy.deepcopy(model).eval().requires_grad_(False)
    return for_inference(model, dtype)


def copy_for_inference(model: Model, hardware: Hardware) -> Model:
    return prepare(frozen_copy(model, PRECISIONS[hardware.precision]), hardware)


def can_be_replayed(model: Model) -> bool:
    """As a CUDA graph, which runs no Python. A user's module, block or hook might need to be called."""
    if isinstance(model, OwnModel) or not is_all_segkits(model.config):
        return False
    has_hooks = has_global_hooks() or any(map(is_customised, model.modules()))
    return model.encoder_adapter.can_be_replayed and not has_hooks
