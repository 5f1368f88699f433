"""ONNX files whose network is written by hand, so that making one takes no time."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from segkit.config import parse_config
from segkit.core.labels import LabelSpace
from segkit.export.whole_path import with_whole_path
from segkit.io.card import Card


def small_network(bands, classes):
    """A convolution of stride 4, less its mean over the input. So its result depends on where a window ends."""
    weights = np.random.default_rng(0).normal(size=(classes, bands, 3, 3)).astype(np.float32)
    nodes = [
        helper.make_node("Conv", ["image", "weights"], ["local"], "conv", strides=[4, 4], pads=[1, 1, 1, 1]),
        helper.make_node("GlobalAveragePool", ["local"], ["mean"]),
        helper.make_node("Sub", ["local", "mean"], ["logits"]),
    ]
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in ("image", "logits")]
    graph = helper.make_graph(nodes, "small", *ends, [numpy_helper.from_array(weights, "weights")])
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])


def small_onnx(path, keys=None, classes=5, **from_data):
    """`keys` are sections of a config, and `from_data` fields of the ModelSpec."""
    card = Card.of(parse_config(keys or {}, "test"), LabelSpace.of(list("abcdefgh"[:classes])), **from_data)
    onnx.save(with_whole_path(small_network(card.spec.bands.count, classes), card), path)
    return path
