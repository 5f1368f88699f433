"""An exported file as a Network, run by ONNX Runtime."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from segkit.core.errors import InputError
from segkit.inference.networks.numpy_arrays import NumpyArrays
from segkit.io.card import Card
from segkit.runtime.threads import cores


class OnnxNetwork:
    arrays = NumpyArrays()
    device = "cpu"
    precision = "fp32"

    def __init__(self, path: Path) -> None:
        try:
            model = onnx.load(path, "protobuf", load_external_data=False)
            self.card = Card.from_metadata({item.key: item.value for item in model.metadata_props}, path)
            _drop_final_upsampling(model.graph, self.card.spec.architecture.align_corners)
            self.session = open_session(model)
        except InputError:
            raise
        except Exception as error:  # protobuf and the runtime each have their own types
            raise InputError(
                f"{path} is not a whole ONNX file ({str(error)[:200]}). Export or copy it again."
            ) from None

    def __call__(self, images: np.ndarray) -> np.ndarray:
        return self.session.run(None, {"image": as_graph_input(images)})[0]


def as_graph_input(images: np.ndarray) -> np.ndarray:
    """Fitted pixels [B,H,W,bands] as a model's floats [B,bands,H,W]."""
    values = np.ascontiguousarray(images.transpose(0, 3, 1, 2), np.float32)
    return values / np.float32(255) if images.dtype == np.uint8 else values


def open_session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores()
    # The arena keeps what the largest image needed, and spinning threads would starve the work between two calls.
    options.enable_cpu_mem_arena = False
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.log_severity_level = 4  # its errors arrive as exceptions
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def _drop_final_upsampling(graph: onnx.GraphProto, align_corners: bool) -> None:
    """The file gives full-size logits, to be of use alone. A Predictor upsamples in bands, and wants them coarse."""
    last = next(node for node in graph.node if graph.output[0].name in node.output)
    settings = {attribute.name: attribute.s.decode() for attribute in last.attribute}
    coordinates = settings.get("coordinate_transformation_mode", "half_pixel")
    is_bilinear = last.op_type == "Resize" and settings.get("mode") == "linear"
    if is_bilinear and (coordinates == "align_corners") == align_corners:
        graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info(last.input[0], onnx.TensorProto.FLOAT, None))
        graph.node.remove(last)
