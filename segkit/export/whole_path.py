"""A network with the model's own scaling and test protocol around it, as one graph from pixels to mask.

It computes what a Predictor does with an image whose scale it need not choose. `check.py` compares the two.
"""

import json
import math
from functools import reduce
from itertools import product

import numpy as np
import onnx
from onnx import TensorProto, helper

from segkit.core.bands import LIMITS
from segkit.core.conversion import Conversion
from segkit.core.labels import IGNORE
from segkit.core.resize import Size, fit_inside
from segkit.core.spec import ModelSpec
from segkit.export.builder import GraphBuilder, Value
from segkit.export.byte_resizing import resize_as_bytes
from segkit.export.windows import GraphWindows, cut, join, resize
from segkit.inference.networks.onnx_file import INPUT, NETWORK, OUTPUT
from segkit.inference.predictor import ALWAYS_WHOLE, applied_protocol, window_stride
from segkit.inference.rescaling import MUCH_LARGER
from segkit.io.card import Card
from segkit.io.sources import MOST_BILINEAR_SHRINKING

MASK = "mask"


def with_whole_path(network: onnx.ModelProto, card: Card) -> onnx.ModelProto:
    """`image` [batch,bands,height,width] to `logits` [batch,K,height,width] and `mask` [batch,height,width]."""
    spec = card.spec.model_copy(update={"protocol": applied_protocol(card.spec)})
    graph = GraphBuilder()
    image = Value(graph, INPUT)
    # Infinity times 0 is NaN too.
    is_nodata = graph.IsNaN(graph.ReduceSum(image * 0.0, [1])) if spec.bands.dtype == "float" else None
    fitted = _fitted(image, spec)
    if is_nodata:
        fitted = graph.Where(is_nodata, 0.0, fitted)
    logits = graph.Identity(_logits(fitted, network.graph, spec), named=OUTPUT)
    mask = _classes(logits, spec)
    if is_nodata:
        mask = graph.Where(is_nodata, np.uint8(IGNORE), mask)
    graph.Squeeze(mask, [1], named=MASK)

    model = helper.make_model(
        _as_proto(graph, network.graph, spec),
        ir_version=network.ir_version,
        opset_imports=network.opset_import,
        functions=network.functions,
        producer_name="segkit",
    )
    plain = {"classes": spec.labels.names, "colors": spec.labels.colors, "test": spec.protocol.model_dump()}
    helper.set_model_props(model, {key: json.dumps(value) for key, value in plain.items()} | card.to_metadata())
    return model


def input_unit(spec: ModelSpec) -> int:
    """The stored value that is 1 in `image`. Bytes are given as fractions, and all other values as they are."""
    return 255 if spec.bands.dtype == "uint8" else 1


def stored_bands(spec: ModelSpec) -> int:
    """How many bands the model's images have."""
    return max(*spec.bands.stored_counts, *spec.bands.numbers, *(spec.protocol.bands or ()))


def own_conversion(spec: ModelSpec) -> Conversion:
    """That of any image of the type that the model learnt from."""
    return spec.conversion_for(np.zeros((1, 1, stored_bands(spec)), spec.bands.dtype))


def _fitted(image: Value, spec: ModelSpec) -> Value:
    """The model's bands, scaled."""
    graph = image.graph
    conversion = own_conversion(spec)
    low, high = (np.reshape(end, (-1, 1, 1)) / input_unit(spec) for end in (conversion.low, conversion.high))
    indices = graph.Identity(conversion.indices)
    if spec.bands.is_color:  # a grey image gives all three colours
        indices = graph.Where(graph.Less(image.side(1), 3), 0, indices)
    chosen = graph.Gather(image, indices, axis=1)
    scaled = (chosen - np.float32(low)) / np.float32(high - low)
    return graph.Clip(scaled, *((0.0, 1.0) if spec.bands.is_8_bit_rgb else LIMITS))


def _logits(fitted: Value, network: onnx.GraphProto, spec: ModelSpec) -> Value:
    """Of several views, the logarithm of their mean probabilities."""
    graph, protocol = fitted.graph, spec.protocol
    rescaled = fitted
    if isinstance(protocol.rescale, float):
        rescaled = _scaled(fitted, spec, None, protocol.rescale, filtered=protocol.rescale < 1)
    views: list[Value] = []
    for scale, is_mirrored in product(protocol.scales, (False, True) if protocol.flip else (False,)):
        factor = scale * spec.zoom
        seen = _scaled(rescaled, spec, protocol.fit, factor, filtered=factor < 1 / MOST_BILINEAR_SHRINKING)
        down, across = _windows(seen, rescaled, spec)
        windows = cut(_mirrored(seen) if is_mirrored else seen, spec.bands.count, down, across)
        coarse = graph.inline(network, windows, f"view{len(views)}/" if views else NETWORK)
        logits = join(coarse, down, across, fitted, spec.architecture.align_corners)
        views.append(_mirrored(logits) if is_mirrored else logits)
    if len(views) == 1:
        return views[0]
    total = reduce(graph.Add, (graph.Softmax(view, axis=1) for view in views))
    return graph.Log(total / float(len(views)))


def _scaled(images: Value, spec: ModelSpec, box: Size | None, factor: float, filtered: bool) -> Value:
    if factor == 1 and not box:
        return images
    size = _fit_inside(images, box, factor)
    if not filtered:
        return resize_as_bytes(images, *size) if spec.bands.is_8_bit_rgb else resize(images, *size)
    # The nearest that ONNX has to the Predictor's Lanczos filter.
    graph = images.graph
    sizes = graph.vector(images.side(0), images.side(1), *size)
    return graph.Resize(images, None, None, sizes, mode="cubic", antialias=1, exclude_outside=1)


def _mirrored(images: Value) -> Value:
    before_the_first = np.iinfo(np.int64).min
    return images.graph.Slice(images, [-1], [before_the_first], [3], [-1])


def _fit_inside(images: Value, box: Size | None, scale: float) -> tuple[Value, Value]:
    """`core.resize.fit_inside` for the size of these images. It is in float64 too, to round alike."""
    graph = images.graph
    sides = [images.side(axis).cast(np.float64) for axis in (2, 3)]
    factor = graph.Identity(np.float64(scale))
    if box:
        long = graph.Div(np.float64(max(box)), graph.Max(*sides))
        short = graph.Div(np.float64(min(box)), graph.Min(*sides))
        factor = factor * graph.Min(long, short)
    height, width = (graph.Max((side * factor + np.float64(0.5)).cast(np.int64), 1) for side in sides)
    return height, width


def _windows(seen: Value, images: Value, spec: ModelSpec) -> tuple[GraphWindows, GraphWindows]:
    """The protocol's windows. Without any, a large image is cut into tiles, and any other is one window."""
    graph, protocol = seen.graph, spec.protocol
    lengths = seen.side(2), seen.side(3)
    if protocol.window:
        sizes = [graph.Identity(side) for side in protocol.window]
    else:
        is_tiled = _is_too_large(*_fit_inside(images, protocol.fit, spec.zoom), spec)
        sizes = [graph.Where(is_tiled, tile, length) for tile, length in zip(protocol.tile, lengths, strict=True)]
    axes = zip(lengths, sizes, window_stride(protocol), strict=True)
    down, across = (GraphWindows.of(*axis, tapered=not protocol.window) for axis in axes)
    return down, across


def _is_too_large(height: Value, width: Value, spec: ModelSpec) -> Value:
    """As `Predictor.is_too_large`."""
    graph, protocol = height.graph, spec.protocol
    pixels = height * width
    is_large = graph.Greater(pixels, ALWAYS_WHOLE)
    if spec.image_size and not protocol.fit:
        usual = fit_inside(spec.image_size, None, spec.zoom)
        is_longer = graph.GreaterOrEqual(graph.Max(height, width), math.ceil(MUCH_LARGER * max(usual)))
        is_wider = graph.GreaterOrEqual(graph.Min(height, width), math.ceil(MUCH_LARGER * min(usual)))
        is_large = graph.Or(is_large, graph.Or(is_longer, is_wider))
    return graph.And(is_large, graph.Greater(pixels, 2 * math.prod(protocol.tile)))


def _classes(logits: Value, spec: ModelSpec) -> Value:
    """uint8 [batch,1,height,width]."""
    graph = logits.graph
    positive, threshold = spec.labels.positive, spec.protocol.threshold
    if positive is None or threshold is None:
        return graph.ArgMax(logits, axis=1).cast(np.uint8)
    probability = graph.Gather(graph.Softmax(logits, axis=1), [positive], axis=1)
    return graph.Where(graph.Greater(probability, threshold), np.uint8(positive), np.uint8(1 - positive))


def _as_proto(graph: GraphBuilder, network: onnx.GraphProto, spec: ModelSpec) -> onnx.GraphProto:
    describe = helper.make_tensor_value_info
    classes = len(spec.labels)
    inputs = [describe(INPUT, TensorProto.FLOAT, ["batch", "bands", "height", "width"])]
    outputs = [
        describe(OUTPUT, TensorProto.FLOAT, ["batch", classes, "height", "width"]),
        describe(MASK, TensorProto.UINT8, ["batch", "height", "width"]),
    ]
    # `OnnxFile` cuts the network out at these two.
    ends = [
        describe(NETWORK + INPUT, TensorProto.FLOAT, ["windows", spec.bands.count, "window_height", "window_width"]),
        describe(NETWORK + OUTPUT, TensorProto.FLOAT, ["windows", classes, "coarse_height", "coarse_width"]),
    ]
    return helper.make_graph(graph.nodes, str(spec.architecture), inputs, outputs, network.initializer, value_info=ends)
