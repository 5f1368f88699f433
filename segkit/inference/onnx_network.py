"""An exported file as a Predictor's network."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor

from segkit.core.errors import InputError
from segkit.inference.networks import as_input
from segkit.io.card import Card
from segkit.runtime.threads import cores


def open_session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores()
    # The arena keeps what the largest image needed, and spinning threads would starve the work between two calls.
    options.enable_cpu_mem_arena = False
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.log_severity_level = 4  # its errors arrive as exceptions
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


class OnnxNetwork:
    def __init__(self, path: Path) -> None:
        try:
            model = onnx.load(path, "protobuf", load_external_data=False)
            self.card = Card.from_metadata({item.key: item.value for item in model.metadata_props}, path)
            _drop_final_upsampling(model.graph)
            self.session = open_session(model)
        except InputError:
            raise
        except Exception as error:  # protobuf and the runtime each have their own types
            raise InputError(
                f"{path} is not a whole ONNX file ({str(error)[:200]}). Export or copy it again."
            ) from None

    def __call__(self, images: np.ndarray) -> Tensor:
        pixels = as_input(torch.from_numpy(images), torch.device("cpu")).contiguous().numpy()
        return torch.from_numpy(self.session.run(None, {"image": pixels})[0])


def _drop_final_upsampling(graph: onnx.GraphProto) -> None:
    """The file gives full-size logits, to be of use alone. A Predictor upsamples in bands, and wants them coarse."""
    last = next(node for node in graph.node if graph.output[0].name in node.output)
    if last.op_type == "Resize":
        graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info(last.input[0], onnx.TensorProto.FLOAT, None))
        graph.node.remove(last)
