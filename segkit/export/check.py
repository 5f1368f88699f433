"""Whether an exported graph computes what the model does: the network's logits, and the whole path to the mask."""

from collections.abc import Iterable, Iterator

import numpy as np
import onnx
import torch

from segkit.core.errors import InputError
from segkit.core.resize import Size, resize_image
from segkit.core.spec import ModelSpec
from segkit.export.whole_path import MASK, input_unit, stored_bands
from segkit.inference.networks.onnx import open_session
from segkit.inference.networks.onnx_file import INPUT, as_graph_input
from segkit.inference.predictor import Predictor
from segkit.inference.rescaling import Rescale
from segkit.io.sources import ArraySource
from segkit.models.running import Model

CHECKED_AT = ((1, 97, 131), (3, 232, 75))
"""These are batch, height and width."""
TOLERANCE = 1e-3
"""Of the largest logit."""
LEAST_AGREEMENT = 0.98
"""Some builds of OpenCV round in another way, and ONNX has no Lanczos filter. Either moves a few pixels."""
GENERATED_SIZE = (150, 210)


@torch.no_grad()
def check_network(network: onnx.ModelProto, model: Model, spec: ModelSpec) -> None:
    """At sizes other than the traced one."""
    rng = np.random.default_rng(0)
    try:
        session = open_session(network.SerializeToString())
    except Exception as error:  # the runtime has many types of its own
        raise InputError(
            f"ONNX Runtime cannot run {spec.architecture} ({str(error)[:200]}), so no file was written. "
            "Use its weights file."
        ) from None
    for batch, height, width in CHECKED_AT:
        images = as_graph_input(np.stack([_smooth_noise((height, width), model.bands, rng) for _ in range(batch)]))
        expected = model.outputs(torch.from_numpy(images))["main"].numpy()
        try:
            logits = session.run(None, {INPUT: images})[0]
        except Exception:  # the graph holds only at the traced size
            logits = np.empty(0)
        if logits.shape != expected.shape or not abs(logits - expected).max() <= TOLERANCE * abs(expected).max():
            raise InputError(
                f"In ONNX, {spec.architecture} differs from torch on an image of {width}x{height}, "
                "so no file was written. Use its weights file. In layers of your own, let no Python "
                "number or branch depend on the image's size."
            )


def check_whole_path(whole: onnx.ModelProto, predictor: Predictor, images: Iterable[ArraySource]) -> float:
    """The lowest share of an image's pixels on which the file, run with nothing around it, gives `predictor`'s mask."""
    session = open_session(whole.SerializeToString())
    asked = predictor.protocol.rescale
    rescale = Rescale(asked if isinstance(asked, float) else 1)  # the file never chooses a scale
    agreements = []
    for image in images:
        values = image.pixels.transpose(2, 0, 1)[None].astype(np.float32) / input_unit(predictor.spec)
        mask = session.run([MASK], {INPUT: values})[0][0]
        agreements.append(float((mask == predictor.classes(image, rescale)).mean()))
        if agreements[-1] < LEAST_AGREEMENT:
            raise InputError(
                f"{image.name} gets the same class from ONNX as from `segkit predict` on only {agreements[-1]:.1%} "
                f"of its pixels, so no file was written. Use the weights file of {predictor.spec.architecture}."
            )
    return min(agreements)


def generated_images(spec: ModelSpec) -> Iterator[ArraySource]:
    """For a model whose own images are not at hand: one of their type, range and bands."""
    noise = _smooth_noise(GENERATED_SIZE, stored_bands(spec), np.random.default_rng(0))
    low, high = spec.protocol.value_range or spec.bands.overall_range
    yield ArraySource((low + noise * (high - low)).astype(spec.bands.dtype), name="A generated image")


def _smooth_noise(size: Size, bands: int, rng: np.random.Generator) -> np.ndarray:
    """[H,W,bands], from 0 to 1."""
    return resize_image(rng.random((9, 9, bands), np.float32), size)
