"""One training step, and all that it changes."""

import math
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from timm.layers import convert_sync_batchnorm
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from segkit.config import Config
from segkit.core.errors import InputError, SegkitError
from segkit.data.loading import Batch
from segkit.models import Segmenter
from segkit.models.running import Model, can_be_replayed, prepare
from segkit.runtime import distributed
from segkit.runtime.cuda_graphs import Replayer
from segkit.runtime.device import Hardware
from segkit.training.batch_norm import RunningStatistics, freeze_batch_norm
from segkit.training.objectives import Objective, Outputs
from segkit.training.optimizer import WeightAverage, build_optimizers, descend, freeze_early_blocks, learning_rate
from segkit.training.teacher import TAUGHT_STEP_COST

PATIENCE = 10
"""This many non-finite steps in a row end the run."""


class _Outputs(nn.Module):
    """DDP wraps only `forward`, and training needs the named outputs."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Outputs:
        return self.model.outputs(images)


class _Attempt(NamedTuple):
    loss: float
    has_labels: bool
    is_finite: bool
    """The loss, the gradients and the BatchNorm statistics, on every process."""

    @property
    def was_learnt(self) -> bool:
        return self.has_labels and self.is_finite

    @property
    def only_gradients_overflowed(self) -> bool:
        return self.has_labels and math.isfinite(self.loss) and not self.is_finite


def share_batch_norm(model: nn.Module) -> None:
    """Normalise over all processes' images. torch's own conversion drops the activation inside timm's BatchNorms."""
    convert_sync_batchnorm(model)


class Learner:
    def __init__(self, model: Model, objective: Objective, config: Config, hardware: Hardware) -> None:
        self.objective, self.hardware = objective, hardware
        self.seed, self.config = config.seed, config.train
        is_distributed = distributed.world_size() > 1
        if is_distributed and hardware.device.type == "cuda":  # torch has it only there
            share_batch_norm(model)
        if self.config.checkpoint_activations:
            _as_segmenter(model).checkpoint_activations()
        self.model = prepare(model, hardware).train()
        if self.config.freeze_bn:
            freeze_batch_norm(model)
        transformer_layers = model.encoder_adapter.transformer_layers() if isinstance(model, Segmenter) else []
        freeze_early_blocks(transformer_layers, self.config.frozen_blocks)
        self.statistics = RunningStatistics(model)

        self.network: Any = _Outputs(model)
        if is_distributed:
            # Looking for unused parameters also keeps DDP from regrouping its buckets after the first step, which
            # would change the order of the sums, and so make a resumed run differ.
            self.network = DistributedDataParallel(self.network, find_unused_parameters=True)
        if self.config.compile:
            self.network.compile()

        pretrained = model.pretrained_parameters()
        classifiers = model.classifiers().values()
        self.optimizers = build_optimizers(model, self.config, pretrained, classifiers, transformer_layers)
        self.scaler = torch.GradScaler(hardware.device.type, enabled=hardware.precision == "fp16")
        self.average = WeightAverage(model, self.config.ema) if self.config.ema else None
        can_run_coarser = isinstance(model, Segmenter) and model.can_run_coarser()
        self.coarse_steps = int(self.config.coarse_share * self.config.steps) if can_run_coarser else 0
        self.untaught_steps = config.untaught_steps
        self.failures = 0
        # DDP and checkpointing run Python in the backward pass.
        runs_python = is_distributed or self.config.checkpoint_activations
        self.replayer = Replayer(enabled=can_be_replayed(model) and objective.can_be_replayed and not runs_python)

    def work_until(self, step: int) -> float:
        """In steps at the final stride and with no teacher. One at stride 16 takes about half as long."""
        for_teacher = max(step - self.untaught_steps, 0) * (TAUGHT_STEP_COST - 1)
        return step - min(step, self.coarse_steps) / 2 + for_teacher

    @property
    def result(self) -> Model:
        """The model that is validated and saved."""
        return self.average.model if self.average else self.model

    def step(self, step: int, batch: Batch) -> dict[str, Any]:
        """Learn from this process's share of a batch. Returns the step's line of metrics."""
        rate = learning_rate(step, self.config)
        if step == self.coarse_steps + 1:
            self.replayer.forget()
        stride = _as_segmenter(self.model).coarser() if step <= self.coarse_steps else nullcontext()
        with self.hardware.selected(training=True), stride:
            batch = {name: self.hardware.upload(tensor) for name, tensor in batch.items()}
            attempt = self._attempt(step, batch, rate)
            if attempt.only_gradients_overflowed and self.scaler.is_enabled():
                attempt = self._retry_at_lower_scales(step, batch, rate)
        if attempt.was_learnt:
            if self.average:
                self.average.update(step)
            self.failures = 0
            return {"step": step, "loss": attempt.loss, "lr": rate}
        if attempt.has_labels:
            self._count_failure(step)
        reason = "not finite" if attempt.has_labels else "nothing labelled"
        return {"step": step, "loss": None, "lr": rate, "skipped": reason}

    def _attempt(self, step: int, batch: Batch, rate: float) -> _Attempt:
        """Update the model, unless the batch has no labels or gives a value that is not finite."""
        seeds = np.random.SeedSequence([self.seed, 2, step, distributed.rank()])
        self.hardware.seed(int(seeds.generate_state(1)[0]))
        statistics_before = self.statistics.copy()
        batch_weight = distributed.summed(self.objective.weight(batch))
        loss = self.replayer.run(self._compute_gradients, {**batch, "weight": batch_weight})
        for optimizer in self.optimizers.values():
            self.scaler.unscale_(optimizer)
        gradients = [parameter.grad for parameter in self.model.parameters() if parameter.grad is not None]
        norm = nn.utils.get_total_norm(gradients + self.statistics.tensors)
        loss, norm = distributed.summed(torch.stack([loss, norm]))
        is_finite = loss.isfinite() & norm.isfinite()
        descend(self.optimizers.values(), rate, unless=~is_finite | (batch_weight == 0))
        self.scaler.update()

        # The one wait for a GPU, with all of the step's work already queued.
        mean_loss, weight, finite = torch.stack([loss, batch_weight, is_finite.float()]).tolist()
        attempt = _Attempt(mean_loss, has_labels=bool(weight), is_finite=bool(finite))
        if not attempt.was_learnt:
            self.statistics.restore(statistics_before)
        return attempt

    def _retry_at_lower_scales(self, step: int, batch: Batch, rate: float) -> _Attempt:
        """In fp16 the loss scale starts high, so that small gradients do not underflow, and halves on each overflow.

        Trying the batch again loses no step. If no scale helps, the batch is at fault, and the scale is put back.
        """
        scaler_before = self.scaler.state_dict()
        attempt = self._attempt(step, batch, rate)
        for _ in range(int(math.log2(max(scaler_before["scale"], 1)))):
            if not attempt.only_gradients_overflowed:
                break
            attempt = self._attempt(step, batch, rate)
        if not attempt.was_learnt:
            self.scaler.load_state_dict(scaler_before)
        return attempt

    def _compute_gradients(self, inputs: Batch) -> Tensor:
        """Leave the whole batch's gradient on the parameters. Returns this process's share of the loss."""
        batch = dict(inputs)
        batch_weight = batch.pop("weight")
        self.model.zero_grad()
        count = self.config.accumulate
        processes = distributed.world_size()
        total = batch_weight.new_zeros(())
        for number in range(count):
            part = {name: tensor.chunk(count)[number] for name, tensor in batch.items()}
            is_last = number == count - 1
            with self.network.no_sync() if processes > 1 and not is_last else nullcontext():
                loss = self.objective(self._forward, part, batch_weight)
                self._backward(loss * processes)  # DDP averages, and the shares must add
            total += loss.detach()
        return total

    def _forward(self, images: Tensor) -> Outputs:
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

    def _backward(self, loss: Tensor) -> None:
        # Computing the activations again would count the batch into the statistics twice.
        counted_once = self.statistics.copy() if self.config.checkpoint_activations else []
        self.scaler.scale(loss).backward()
        self.statistics.restore(counted_once)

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


def _as_segmenter(model: Model) -> Segmenter:
    if not isinstance(model, Segmenter):
        raise InputError("train.checkpoint_activations needs one of segkit's models. Set it to false.")
    return model
