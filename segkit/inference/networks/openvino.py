"""An exported file as a Network, run by OpenVINO on the CPU."""

import io
import sys
import threading
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from segkit.core.errors import InputError
from segkit.inference.networks.numpy_arrays import NumpyArrays
from segkit.inference.networks.onnx_file import OnnxFile, as_graph_input
from segkit.runtime.threads import cores

PRECISIONS = {"fp32": "f32", "bf16": "bf16"}
"""OpenVINO's names for segkit's."""


@cache
def import_openvino() -> ModuleType:
    """OpenVINO reports to Intel as it is imported, unless it fails to import its telemetry package."""
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]  # None makes an import fail
    import openvino

    return openvino


@cache
def _core() -> Any:
    """One for the whole process. If another thread destroys a Core, the next signal, such as Ctrl-C, is a crash."""
    return import_openvino().Core()


@cache
def has_bf16() -> bool:
    return "BF16" in _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


class OpenVinoNetwork:
    arrays = NumpyArrays()
    device = "cpu"

    def __init__(self, file: OnnxFile, precision: str) -> None:
        self.card = file.card
        openvino = import_openvino()
        if precision == "bf16" and not has_bf16():
            raise InputError("This processor has no instructions for bf16. Drop --precision.")
        self.precision = "bf16" if has_bf16() and precision != "fp32" else "fp32"
        settings = {
            "INFERENCE_PRECISION_HINT": PRECISIONS[self.precision],
            "INFERENCE_NUM_THREADS": cores(),
            "ENABLE_CPU_PINNING": False,  # torchrun's processes would all take the same cores
        }
        # `Core.read_model` would guess the format from the order of the first fields, and guess wrong.
        reader = openvino.frontend.FrontEndManager().load_by_framework("onnx")
        try:
            model = reader.convert(reader.load(io.BytesIO(file.network)))
            self._request = _core().compile_model(model, "CPU", settings).create_infer_request()
        except Exception as error:  # the reader has types of its own
            raise InputError(
                f"OpenVINO cannot run {file.path} ({str(error).strip()[-200:]}). "
                "Set SEGKIT_ENGINE=onnxruntime in the environment."
            ) from None
        self._running = threading.Lock()

    def __call__(self, images: np.ndarray) -> np.ndarray:
        values = as_graph_input(images)
        with self._running:  # a request holds one input at a time
            return self._request.infer([values], share_inputs=True)[0]
