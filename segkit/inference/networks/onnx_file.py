"""The network inside an exported file.

To be right alone, the file scales, resizes and cuts the image before its network, and joins the results after it. A
Predictor does those itself, with any options and in bounded memory, so it takes out the network and runs only that.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, message_factory, text_format
from google.protobuf.message import DecodeError

from segkit.core.errors import InputError
from segkit.io.card import Card

NETWORK = "network/"
"""The names of the network's nodes and tensors start with this."""
INPUT = "image"
OUTPUT = "logits"

# The few fields of onnx.proto that are needed here. protobuf carries all others along unread. The `onnx` package has
# the whole schema, but importing it takes longer than predicting an image.
_SCHEMA = """
name: "onnx_outline.proto"
message_type {
  name: "Model"
  field { name: "graph" number: 7 type_name: "Graph" }
  field { name: "metadata_props" number: 14 type_name: "Entry" label: LABEL_REPEATED }
}
message_type {
  name: "Graph"
  field { name: "node" number: 1 type_name: "Node" label: LABEL_REPEATED }
  field { name: "input" number: 11 type_name: "Value" label: LABEL_REPEATED }
  field { name: "output" number: 12 type_name: "Value" label: LABEL_REPEATED }
  field { name: "value_info" number: 13 type_name: "Value" label: LABEL_REPEATED }
}
message_type {
  name: "Node"
  field { name: "name" number: 3 type: TYPE_STRING }
  field { name: "op_type" number: 4 type: TYPE_STRING }
}
message_type { name: "Value" field { name: "name" number: 1 type: TYPE_STRING } }
message_type {
  name: "Entry"
  field { name: "key" number: 1 type: TYPE_STRING }
  field { name: "value" number: 2 type: TYPE_STRING }
}
"""
_Model: Any = message_factory.GetMessages([text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto())])["Model"]


@dataclass(frozen=True)
class OnnxFile:
    path: Path
    card: Card
    network: bytes
    """An ONNX model of its own, from fitted floats [B,bands,H,W] to logits [B,K,h,w]."""
    operators: frozenset[str]
    """The kinds of node that the network has."""

    @classmethod
    def read(cls, path: Path) -> "OnnxFile":
        try:
            model = _Model.FromString(path.read_bytes())
        except DecodeError as error:
            raise not_whole(path, error) from None
        card = Card.from_metadata({entry.key: entry.value for entry in model.metadata_props}, path)
        _keep_only_network(model.graph)
        operators = frozenset(node.op_type for node in model.graph.node)
        return cls(path, card, model.SerializeToString(), operators)


def not_whole(path: Path, error: Exception) -> InputError:
    return InputError(f"{path} is not a whole ONNX file ({str(error)[:200]}). Export or copy it again.")


def as_graph_input(images: np.ndarray) -> np.ndarray:
    """Fitted pixels [B,H,W,bands] as a network's floats [B,bands,H,W]."""
    values = np.ascontiguousarray(images.transpose(0, 3, 1, 2), np.float32)
    if images.dtype == np.uint8:
        values /= np.float32(255)
    return values


def _keep_only_network(graph: Any) -> None:
    described = {value.name: value for value in graph.value_info}
    if not {NETWORK + INPUT, NETWORK + OUTPUT} <= described.keys():  # the graph is the network
        return
    for index in reversed(range(len(graph.node))):
        if not graph.node[index].name.startswith(NETWORK):
            del graph.node[index]
    del graph.input[:], graph.output[:]
    graph.input.append(described[NETWORK + INPUT])
    graph.output.append(described[NETWORK + OUTPUT])
