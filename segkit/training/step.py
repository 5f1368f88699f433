"""One training step, and all that it changes."""

import math
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from timm.layers import convert_sync_batchnorm
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.parallel import DistributedDataParallel

from segkit.config import Config
from segkit.core.errors import InputError, SegkitError
from segkit.inference.networks import as_input
from segkit.models import Segmenter
from segkit.models.acceleration import accelerate
from segkit.runtime import distributed
from segkit.runtime.device import Hardware
from segkit.training.losses import Loss
from segkit.training.optimizer import WeightAverage, build_optimizers, descend, learning_rate

PATIENCE = 10
"""This many non-finite steps in a row end the run."""


class _Outputs(nn.Module):
    """DDP wraps only `forward`, and training needs the named outputs."""

    def __init__(self, model: Segmenter) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return self.model.outputs(images)


def share_batch_norm(model: nn.Module) -> None:
    """Normalise over all processes' images. torch's own conversion drops the activation inside timm's BatchNorms."""
    convert_sync_batchnorm(model)


class Learner:
    def __init__(self, model: Segmenter, config: Config, class_weights: Tensor, hardware: Hardware) -> None:
        self.seed, self.config, self.hardware = config.seed, config.train, hardware
        together = distributed.world_size() > 1
        if together and hardware.device.type == "cuda":  # torch has it only there
            share_batch_norm(model)
        accelerate(model)
        if self.config.checkpoint_activations:
            model.checkpoint_activations()
        self.model = hardware.place(model).train()
        norms = [module for module in model.modules() if isinstance(module, _BatchNorm)]
        for norm in norms:
            norm.train(not self.config.freeze_bn)
        self.statistics = [buffer for norm in norms for buffer in norm.buffers() if buffer.is_floating_point()]
        self.network: Any = _Outputs(model)
        if together:
            # Looking for unused parameters also keeps DDP from regrouping its buckets after the first step, which
            # would change the order of the sums, and so make a resumed run differ.
            self.network = DistributedDataParallel(self.network, find_unused_parameters=True)
        if self.config.compile:
            self.network.compile()
        self.loss = Loss(config, class_weights, hardware.device)
        pretrained, classifiers = model.pretrained_parameters(), model.classifiers().values()
        self.optimizers = build_optimizers(model, self.config, pretrained, classifiers)
        self.scaler = torch.GradScaler(hardware.device.type, 2.0**8, enabled=hardware.precision == "fp16")
        self.average = WeightAverage(model, self.config.ema) if self.config.ema else None
        self.coarse_steps = int(self.config.coarse_share * self.config.steps) if model.can_run_coarser() else 0
        self.failures = 0

    def work_until(self, step: int) -> float:
        """In steps at the final stride. One at stride 16 takes about half as long."""
        return step - min(step, self.coarse_steps) / 2

    @property
    def result(self) -> Segmenter:
        """The model that is validated and saved."""
        return self.average.model if self.average else self.model

    def step(self, step: int, images: Tensor, masks: Tensor) -> dict[str, Any]:
        """Learn from this process's share of a batch. Returns the step's line of metrics."""
        torch.manual_seed(int(np.random.SeedSequence([self.seed, 2, step, distributed.rank()]).generate_state(1)[0]))
        rate, masks = learning_rate(step, self.config), masks.to(self.hardware.device, non_blocking=True)
        batch_weight = distributed.summed(self.loss.pixel_weights(masks).sum())
        before = self._copy_of_statistics()
        loss = self.gradients(step, as_input(images, self.hardware.device), masks, batch_weight)
        for optimizer in self.optimizers.values():
            self.scaler.unscale_(optimizer)
        gradients = [parameter.grad for parameter in self.model.parameters() if parameter.grad is not None]
        # Times 0, a finite norm adds nothing to the loss, and any other makes it NaN on every process.
        loss = distributed.summed(loss + 0 * nn.utils.get_total_norm(gradients + self.statistics))
        descend(self.optimizers.values(), rate, unless=~loss.isfinite() | (batch_weight == 0))
        self.scaler.update()

        # The one wait for a GPU, with all of the step's work already queued.
        mean_loss, labelled = torch.stack([loss, batch_weight]).tolist()
        if labelled and math.isfinite(mean_loss):
            if self.average:
                self.average.update(step)
            self.failures = 0
            return {"step": step, "loss": mean_loss, "lr": rate}
        self._restore(before)
        if labelled:
            self._count_failure(step)
        return {"step": step, "loss": None, "lr": rate, "skipped": "not finite" if labelled else "nothing labelled"}

    def gradients(self, step: int, images: Tensor, masks: Tensor, batch_weight: Tensor) -> Tensor:
        """Leave the whole batch's gradient on the parameters. Returns this process's share of the loss."""
        self.model.zero_grad()
        total, parts, processes = batch_weight.new_zeros(()), self.config.accumulate, distributed.world_size()
        for part, (some_images, some_masks) in enumerate(zip(images.chunk(parts), masks.chunk(parts), strict=True), 1):
            with self.hardware.selected(training=True), ExitStack() as stack:
                if processes > 1 and part < parts:
                    stack.enter_context(self.network.no_sync())
                if step <= self.coarse_steps:
                    stack.enter_context(self.model.coarser())
                loss = self.loss(self._forward(some_images), some_masks, batch_weight)
                # Recomputing activations would count the batch into the statistics twice.
                once = self._copy_of_statistics() if self.config.checkpoint_activations else []
                self.scaler.scale(loss * processes).backward()  # DDP averages, and the shares must add
                self._restore(once)
            total += loss.detach()
        return total

    def _forward(self, images: Tensor) -> dict[str, Tensor]:
        try:
            with self.hardware.autocast():
                return self.network(images)
        except ValueError as error:
            if "more than 1 value per channel" not in str(error):
                raise
            raise InputError(
                "With one image at a time, a BatchNorm layer of this model sees a single value. Raise train.batch_size "
                "or train.crop, lower train.accumulate, or set train.freeze_bn=true."
            ) from None

    def _copy_of_statistics(self) -> list[Tensor]:
        return list(torch._foreach_mul(self.statistics, 1)) if self.statistics else []  # one launch for them all

    def _restore(self, statistics: list[Tensor]) -> None:
        if statistics:
            torch._foreach_copy_(self.statistics, statistics)

    def _count_failure(self, step: int) -> None:
        self.failures += 1
        if self.failures >= min(PATIENCE, max(self.config.steps // 2, 1)):
            cause = "fp16 overflows: use --precision bf16 or fp32, or" if self.scaler.is_enabled() else "it diverged:"
            raise SegkitError(
                f"The loss or its gradient was not finite in the {self.failures} steps up to step {step}. None of them "
                f"changed the model. Most likely {cause} lower train.lr (now {self.config.lr:g}) or raise train.warmup."
            )

    def _parts(self) -> dict[str, Any]:
        parts = {"model": self.model, **self.optimizers, "scaler": self.scaler}
        return parts | ({"average": self.average.model} if self.average else {})

    def state_dict(self) -> dict[str, Any]:
        return {"failures": self.failures, **{name: part.state_dict() for name, part in self._parts().items()}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.failures = state["failures"]
        for name, part in self._parts().items():
            if state[name]:  # the scaler's is empty if the run was not in fp16
                part.load_state_dict(state[name])
