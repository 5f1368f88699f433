"""The model, loss and data that a caller may hand to `train`, in place of those that the config describes."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from segkit.config import Config, ModelConfig, override
from segkit.core.errors import InputError
from segkit.data.dataset import Dataset
from segkit.data.own import Pairs, open_own_dataset, with_own_data
from segkit.io.card import Card
from segkit.io.runs import Run
from segkit.models import Segmenter, own
from segkit.models.acceleration import accelerate
from segkit.training.own_loss import LossFunction, name_of


class OwnParts:
    def __init__(
        self, module: nn.Module | None = None, loss: LossFunction | None = None, data: tuple[Pairs, Pairs] | None = None
    ) -> None:
        if data is not None and not (isinstance(data, tuple | list) and len(data) == 2):
            raise InputError("data= takes a pair, (train_set, val_set). For a folder, set data.root in the config.")
        self.loss, self.data = loss, data
        self.model: own.Model | None = None
        self.architecture: ModelConfig | None = None
        if module is not None:
            self.model, self.architecture = own.adopt(module)
            if not any(parameter.requires_grad for parameter in module.parameters()):
                raise InputError("The model has no parameter to train. Call requires_grad_(True) on some of them.")

    def named_in(self, config: Config) -> Config:
        """The run's config names each part, so that it cannot be continued with segkit's by mistake."""
        if self.architecture:
            config = override(config, {"model": self.architecture.model_dump() | {"pretrained": False}})
        if self.data is not None:
            config = with_own_data(config)
        if self.loss is not None:
            return override(config, {"loss.function": name_of(self.loss)})
        if config.loss.function:
            raise InputError(
                f"The run has a loss of its author's own, '{config.loss.function}'. Give it to segkit.train as loss=. "
                "For a new run with segkit's loss, set loss.function=null."
            )
        return config

    def open_dataset(self, config: Config) -> Dataset | None:
        if self.data is None:
            return None
        splits = dict(zip(("train", "val"), self.data, strict=True))
        return open_own_dataset(splits, config.data, fewest_classes=self.model.classes if self.model else 2)

    @contextmanager
    def lending_the_model(self, card: Card, run: Run) -> Iterator[None]:
        """The caller gets the module back in evaluation mode, where it was, and with its plain layers."""
        model = self.model
        if model is None:
            yield
            return
        device = next(model.parameters(), torch.empty(0)).device
        try:
            yield
        finally:
            model.zero_grad()
            model.to(device).eval()
            if isinstance(model, Segmenter):
                accelerate(model, enabled=False).to(memory_format=torch.contiguous_format)
            own.remember(model, card, run)
