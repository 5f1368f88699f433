"""An exported file as a Network, run by ONNX Runtime on the CPU or on a CUDA GPU."""

import os
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from segkit.inference.networks.numpy_arrays import NumpyArrays
from segkit.inference.networks.onnx_file import OnnxFile, as_graph_input, not_whole
from segkit.runtime.threads import cores

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"


def import_onnxruntime(name: str = "onnxruntime") -> ModuleType:
    """Its official builds report to Microsoft, unless this variable is set when they are imported."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # for Windows' own tracing, and for a caller that imported it first
    return import_module(name)


class OnnxNetwork:
    arrays = NumpyArrays()
    precision = "fp32"

    def __init__(self, file: OnnxFile, gpu: int | None = None) -> None:
        """A GPU that cannot be started is passed over, as ONNX Runtime does. `device` tells."""
        self.card = file.card
        try:
            self.session = open_session(file.network, gpu)
        except Exception as error:  # the runtime has many types of its own
            raise not_whole(file.path, error) from None
        self.device = f"cuda:{gpu}" if CUDA in self.session.get_providers() else "cpu"
        self._input = self.session.get_inputs()[0].name

    def __call__(self, images: np.ndarray) -> np.ndarray:
        return self.session.run(None, {self._input: as_graph_input(images)})[0]


def is_built_for_cuda() -> bool:
    """True of the package onnxruntime-gpu, with or without a GPU."""
    return CUDA in import_onnxruntime().get_available_providers()


def open_session(model: bytes, gpu: int | None = None) -> Any:
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores()
    # Spinning threads would starve the work between two calls.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.log_severity_level = 4  # its errors arrive as exceptions
    providers: list[Any] = [CPU]
    if gpu is not None:
        onnxruntime.preload_dlls()  # CUDA and cuDNN, where pip has installed them
        # By default cuDNN times every algorithm, again for each new size of image.
        providers.insert(0, (CUDA, {"device_id": gpu, "cudnn_conv_algo_search": "HEURISTIC"}))
    return onnxruntime.InferenceSession(model, options, providers=providers)
