"""The optimiser, its schedule, and the running average of the weights."""

import copy
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from segkit.config import TrainConfig
from segkit.models import Segmenter


def build_optimizer(model: Segmenter, config: TrainConfig) -> torch.optim.Optimizer:
    pretrained, groups = model.pretrained_parameters(), defaultdict(list)
    for parameter in model.parameters():
        multiplier = 1.0 if parameter in pretrained else config.head_lr_multiplier
        # The published SGD recipe decays everything. AdamW's far stronger decay spares biases and scales.
        decays = config.optimizer == "sgd" or parameter.ndim > 1
        groups[multiplier, config.weight_decay * decays].append(parameter)
    settings = [{"params": group, "multiplier": key[0], "weight_decay": key[1]} for key, group in groups.items()]
    if config.optimizer == "sgd":
        optimizer = torch.optim.SGD(settings, config.lr, momentum=config.momentum, fused=True)
        # torch would make these in the first step, and leave them unwritten if that step is skipped.
        for parameter in model.parameters():
            optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return optimizer
    return torch.optim.AdamW(settings, config.lr, betas=(config.momentum, 0.999), fused=True)


def descend(optimizer: Any, rate: float, unless: Tensor) -> None:
    """One update. A fused optimiser reads `found_inf` on the device, so the host need not know whether it happens."""
    for group in optimizer.param_groups:
        group["lr"] = rate * group["multiplier"]
    optimizer.found_inf = unless.float()
    optimizer.step()


def learning_rate(step: int, config: TrainConfig) -> float:
    """Linear warm-up times polynomial decay. Steps count from 1."""
    decay = (1 - (step - 1) / config.steps) ** config.poly_power
    warmth = min(step / max(config.warmup * config.steps, 1), 1)
    return config.lr * warmth * (config.final_lr_share + (1 - config.final_lr_share) * decay)


def float_state(model: torch.nn.Module) -> list[Tensor]:
    return [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]


class WeightAverage:
    """An exponential moving average of the weights and the BatchNorm statistics."""

    def __init__(self, model: Segmenter, decay: float) -> None:
        self.model, self.decay = copy.deepcopy(model), decay
        self._own, self._followed = float_state(self.model), float_state(model)

    def update(self, step: int) -> None:
        decay = min(self.decay, step / (step + 9))  # forget the starting weights quickly
        torch._foreach_lerp_(self._own, self._followed, 1 - decay)
