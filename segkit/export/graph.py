"""From a model to an ONNX graph, and the check that the two compute the same."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import onnx
import torch
import torch.nn.functional as F

from segkit.core.bands import LIMITS
from segkit.core.errors import InputError
from segkit.inference.networks.onnx import open_session
from segkit.io.card import Card
from segkit.models.running import Model, frozen_copy

OPSET = 18
TRACED_AT = (2, 160, 192)
CHECKED_AT = ((1, 97, 131), (3, 232, 75))
"""These are batch, height and width."""
TOLERANCE = 1e-3
"""Of the largest logit."""


@contextmanager
def quietly() -> Iterator[None]:
    """The exporter and the quantiser log and warn about their own internals, which a user cannot act on."""
    previous = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(previous)


def to_onnx(model: Model, card: Card) -> onnx.ModelProto:
    """`image`, scaled floats [batch,bands,height,width], to `logits` [batch,K,height,width]."""
    try:
        with quietly():
            program = torch.onnx.export(
                frozen_copy(model),
                (torch.zeros(TRACED_AT[0], model.bands, *TRACED_AT[1:]),),
                input_names=["image"],
                output_names=["logits"],
                dynamic_shapes=({0: "batch", 2: "height", 3: "width"},),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise InputError(
            f"torch cannot export {card.spec.architecture} at a variable size. Use its weights file."
        ) from error
    assert program is not None
    graph = program.model_proto
    for part in (graph.graph, *graph.graph.node, *graph.graph.value_info, *graph.graph.input, *graph.graph.output):
        del part.metadata_props[:]  # stack traces, with this machine's paths
    protocol = {**card.spec.protocol.model_dump(), "zoom": card.spec.zoom}
    plain = {"classes": card.spec.labels.names, "colors": card.spec.labels.colors, "test": protocol}
    plain["input"] = card.spec.bands.model_dump(include={"numbers", "dtype", "low", "high"}) | {"limits": LIMITS}
    onnx.helper.set_model_props(graph, {key: json.dumps(value) for key, value in plain.items()} | card.to_metadata())
    return graph


@torch.no_grad()
def check_against_torch(graph: onnx.ModelProto, model: Model, card: Card) -> float:
    """The lowest share of pixels on which the classes agree, at sizes other than the traced one."""
    session = open_session(graph)
    generator = torch.Generator().manual_seed(0)
    agreements = []
    for batch, height, width in CHECKED_AT:
        coarse = torch.rand(batch, model.bands, 9, 9, generator=generator)
        images = F.interpolate(coarse, (height, width), mode="bilinear")
        expected = model(images)
        try:
            logits = torch.from_numpy(session.run(None, {"image": images.numpy()})[0])
        except Exception:  # the runtime's own types: the graph holds only at the traced size
            logits = torch.empty(0)
        if logits.shape != expected.shape or not (logits - expected).abs().max() <= TOLERANCE * expected.abs().max():
            raise InputError(
                f"In ONNX, {card.spec.architecture} differs from torch on an image of {width}x{height}, "
                "so no file was written. Use its weights file. In layers of your own, let no Python "
                "number or branch depend on the image's size."
            )
        agreements.append(float((logits.argmax(1) == expected.argmax(1)).float().mean()))
    return min(agreements)
