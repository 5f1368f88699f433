"""The optimisers, their schedule, and the running average of the weights."""

import copy
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from segkit.config import TrainConfig
from segkit.models.own import Model
from segkit.training.muon import Muon

MUON_CHANNELS = 32
"""Layers with fewer inputs or outputs, such as the stem and depthwise convolutions, stay with AdamW."""


def build_optimizers(
    model: nn.Module,
    config: TrainConfig,
    pretrained: Collection[Tensor],
    classifiers: Collection[nn.Module],
    transformer_layers: Sequence[Collection[Tensor]] = (),
) -> dict[str, torch.optim.Optimizer]:
    """By their names in the resume state. Each parameter belongs to one."""
    multipliers = dict.fromkeys(pretrained, 1.0)
    for depth, layer in enumerate(reversed(transformer_layers)):
        multipliers |= dict.fromkeys(layer, config.transformer_lr_multiplier * config.layer_decay**depth)

    def grouped(parameters: Iterable[Tensor]) -> list[dict[str, Any]]:
        groups = defaultdict(list)
        for parameter in parameters:
            multiplier = multipliers.get(parameter, config.head_lr_multiplier)
            # The published SGD recipe decays everything. AdamW's far stronger decay spares biases and scales.
            decays = config.optimizer == "sgd" or parameter.ndim > 1
            groups[multiplier, config.weight_decay * decays].append(parameter)
        return [
            {"params": group, "multiplier": multiplier, "weight_decay": weight_decay}
            for (multiplier, weight_decay), group in groups.items()
        ]

    if config.optimizer == "sgd":
        optimizer = torch.optim.SGD(grouped(model.parameters()), config.lr, momentum=config.momentum, fused=True)
        # torch would make these in the first step, and leave them unwritten if that step is skipped.
        for parameter in model.parameters():
            optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return {"optimizer": optimizer}
    wide = _wide_weights(model, classifiers) if config.optimizer == "muon" else set()
    for_muon = grouped(parameter for parameter in model.parameters() if parameter in wide)
    for_adamw = grouped(parameter for parameter in model.parameters() if parameter not in wide)
    adamw = torch.optim.AdamW(for_adamw, config.lr, betas=(config.momentum, 0.999), fused=True)
    if not for_muon:
        return {"optimizer": adamw}
    return {"optimizer": adamw, "muon": Muon(for_muon, config.lr, config.momentum)}


def freeze_early_blocks(transformer_layers: Sequence[Collection[Tensor]], count: int) -> None:
    """The embedding and the first `count` blocks keep their weights, and the backward pass stops before them."""
    for layer in transformer_layers[: count + 1] if count else ():
        for parameter in layer:
            parameter.requires_grad_(False)


def _wide_weights(model: nn.Module, classifiers: Collection[nn.Module]) -> set[Tensor]:
    layers = (layer for layer in model.modules() if isinstance(layer, nn.Conv2d | nn.Linear))
    weights = (layer.weight for layer in layers if layer not in classifiers)
    return {weight for weight in weights if min(weight.shape[:2]) >= MUON_CHANNELS}


def descend(optimizers: Iterable[Any], rate: float, unless: Tensor) -> None:
    """One update, or none if `unless` is true.

    torch's fused optimisers read `found_inf`, which GradScaler sets for them, on the device. So the host need not wait
    to learn whether the step is skipped.
    """
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            group["lr"] = rate * group["multiplier"]
        optimizer.found_inf = unless.float()
        optimizer.step()


def learning_rate(step: int, config: TrainConfig) -> float:
    """Linear warm-up times polynomial decay. Steps count from 1."""
    decay = (1 - (step - 1) / config.steps) ** config.poly_power
    warmup = min(step / max(config.warmup * config.steps, 1), 1)
    return config.lr * warmup * (config.final_lr_share + (1 - config.final_lr_share) * decay)


def float_state(model: nn.Module) -> list[Tensor]:
    return [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]


class WeightAverage:
    """An exponential moving average of the weights and the BatchNorm statistics."""

    def __init__(self, model: Model, decay: float) -> None:
        self.model = copy.deepcopy(model)
        self.decay = decay
        self._averaged = float_state(self.model)
        self._current = float_state(model)

    def update(self, step: int) -> None:
        decay = min(self.decay, step / (step + 9))  # forget the starting weights quickly
        get_ema_multi_avg_fn(decay)(self._averaged, self._current, step)
