"""From a model's layers to an ONNX graph."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import onnx
import torch
from torch import Tensor, nn

from segkit.core.errors import InputError
from segkit.export.time_limit import OutOfTime, time_limit
from segkit.inference.networks.onnx_file import INPUT, OUTPUT
from segkit.io.card import Card
from segkit.models.running import Model, frozen_copy

OPSET = 18
TRACED_AT = (2, 160, 192)
"""The batch, height and width."""


class _CoarseLogits(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        return self.model.outputs(images)["main"]


@contextmanager
def quietly() -> Iterator[None]:
    """The exporter and the quantiser log and warn about their own internals, which a user cannot act on."""
    previous = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(previous)


def to_onnx(model: Model, card: Card, seconds: float) -> onnx.ModelProto:
    """The network alone: fitted floats [batch,bands,height,width] to logits [batch,K,h,w], at its own stride."""
    network = _CoarseLogits(frozen_copy(model)).eval()
    try:
        with quietly(), mock.patch("timm.layers.padding.get_same_padding", _same_padding), time_limit(seconds):
            program = torch.onnx.export(
                network,
                (torch.zeros(TRACED_AT[0], model.bands, *TRACED_AT[1:]),),
                input_names=[INPUT],
                output_names=[OUTPUT],
                dynamic_shapes=({0: "batch", 2: "height", 3: "width"},),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except OutOfTime:
        raise InputError(
            f"torch has not exported {card.spec.architecture} in {seconds:g} seconds, and may never finish. "
            "Use its weights file, or allow more seconds, as in --time-limit 600 (in Python, time_limit=)."
        ) from None
    except torch.onnx.OnnxExporterError as error:
        raise InputError(
            f"torch cannot export {card.spec.architecture} at a variable size. Use its weights file."
        ) from error
    assert program is not None
    exported = program.model_proto
    for part in (*exported.graph.node, *exported.graph.initializer):
        del part.metadata_props[:]  # stack traces, with this machine's paths
    return exported


def _same_padding(side: Any, kernel_size: int, stride: int, dilation: int) -> Any:
    """timm's TensorFlow-like padding, in integers alone. With its floats the symbolic sizes double at each layer."""
    reach = (kernel_size - 1) * dilation + 1
    outputs = (side + stride - 1) // stride
    padding = (outputs - 1) * stride + reach - side
    return padding if reach >= stride else torch.sym_max(padding, 0)
