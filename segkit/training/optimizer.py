"""The optimisers, their schedule, and the running average of the weights."""

import copy
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from segkit.config import TrainConfig
from segkit.models.own import Model
from segkit.training.muon import Muon

MUON_CHANNELS = 32
"""Layers with fewer inputs or outputs, such as the stem and depthwise convolutions, stay with AdamW."""


def build_optimizers(
    model: nn.Module, config: TrainConfig, pretrained: Collection[Tensor], classifiers: Collection[nn.Module]
) -> dict[str, torch.optim.Optimizer]:
    """By their names in the resume state. Each parameter belongs to one."""

    def grouped(parameters: Iterable[Tensor]) -> list[dict[str, Any]]:
        groups = defaultdict(list)
        for parameter in parameters:
            multiplier = 1.0 if parameter in pretrained else config.head_lr_multiplier
            # The published SGD recipe decays everything. AdamW's far stronger decay spares biases and scales.
            decays = config.optimizer == "sgd" or parameter.ndim > 1
            groups[multiplier, config.weight_decay * decays].append(parameter)
        return [{"params": group, "multiplier": key[0], "weight_decay": key[1]} for key, group in groups.items()]

    if config.optimizer == "sgd":
        optimizer = torch.optim.SGD(grouped(model.parameters()), config.lr, momentum=config.momentum, fused=True)
        # torch would make these in the first step, and leave them unwritten if that step is skipped.
        for parameter in model.parameters():
            optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return {"optimizer": optimizer}
    wide = _wide_weights(model, classifiers) if config.optimizer == "muon" else set()
    matrices, others = (grouped(p for p in model.parameters() if (p in wide) == kind) for kind in (True, False))
    adamw = torch.optim.AdamW(others, config.lr, betas=(config.momentum, 0.999), fused=True)
    return {"optimizer": adamw, **({"muon": Muon(matrices, config.lr, config.momentum)} if matrices else {})}


def _wide_weights(model: nn.Module, classifiers: Collection[nn.Module]) -> set[Tensor]:
    layers = (layer for layer in model.modules() if isinstance(layer, nn.Conv2d | nn.Linear))
    return {x.weight for x in layers if x not in classifiers and min(x.weight.shape[:2]) >= MUON_CHANNELS}


def descend(optimizers: Iterable[Any], rate: float, unless: Tensor) -> None:
    """One update. The optimisers read `found_inf` on the device, so the host need not know whether it happens."""
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            group["lr"] = rate * group["multiplier"]
        optimizer.found_inf = unless.float()
        optimizer.step()


def learning_rate(step: int, config: TrainConfig) -> float:
    """Linear warm-up times polynomial decay. Steps count from 1."""
    decay = (1 - (step - 1) / config.steps) ** config.poly_power
    warmth = min(step / max(config.warmup * config.steps, 1), 1)
    return config.lr * warmth * (config.final_lr_share + (1 - config.final_lr_share) * decay)


def float_state(model: nn.Module) -> list[Tensor]:
    return [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]


class WeightAverage:
    """An exponential moving average of the weights and the BatchNorm statistics."""

    def __init__(self, model: Model, decay: float) -> None:
        self.model, self.decay = copy.deepcopy(model), decay
        self._own, self._followed = float_state(self.model), float_state(model)

    def update(self, step: int) -> None:
        decay = min(self.decay, step / (step + 9))  # forget the starting weights quickly
        torch._foreach_lerp_(self._own, self._followed, 1 - decay)
