"""Which engine runs an ONNX file: ONNX Runtime on a GPU, or else OpenVINO where it is faster, or else ONNX Runtime."""

import os
import platform
import re
from importlib.util import find_spec
from pathlib import Path

from segkit.core.errors import InputError
from segkit.inference.networks.onnx import OnnxNetwork, is_built_for_cuda
from segkit.inference.networks.onnx_file import OnnxFile
from segkit.inference.networks.openvino import PRECISIONS, OpenVinoNetwork, has_bf16
from segkit.runtime.console import say

VARIABLE = "SEGKIT_ENGINE"
ENGINES = ("auto", "onnxruntime", "openvino")


def open_graph(path: Path, device: str, precision: str) -> OnnxNetwork | OpenVinoNetwork:
    engine = _asked_engine()
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
        raise InputError(f"{path} cannot run on '{device}'. Give --device auto, cpu, cuda or cuda:N.")
    needs_gpu = device.startswith("cuda")
    if needs_gpu and engine == "openvino":
        raise InputError(f"{VARIABLE}=openvino runs on the CPU. Unset it, or drop --device.")
    if needs_gpu and not is_built_for_cuda():
        raise InputError(
            f"This ONNX Runtime cannot run {path} on a GPU. Drop --device, or run "
            "`pip uninstall onnxruntime` and `pip install 'onnxruntime-gpu[cuda,cudnn]'`."
        )

    file = OnnxFile.read(path)
    if device != "cpu" and engine != "openvino" and is_built_for_cuda():
        _require_precision(path, precision, "fp32")
        network = OnnxNetwork(file, _gpu_number(device))
        if network.device != "cpu":
            return network
        problem = "ONNX Runtime could not start the GPU. Check the driver, and that CUDA and cuDNN are installed"
        if needs_gpu:
            raise InputError(f"{problem}, or give --device cpu.")
        say(f"{problem}. Using the CPU.")
    if engine == "openvino" or (engine == "auto" and _is_openvino_faster(file, precision)):
        _require_precision(path, precision, *PRECISIONS)
        return OpenVinoNetwork(file, precision)
    _require_precision(path, precision, "fp32")
    return OnnxNetwork(file)


def _asked_engine() -> str:
    engine = os.environ.get(VARIABLE) or "auto"
    if engine not in ENGINES:
        raise InputError(f"{VARIABLE} is '{engine}'. Set it to one of {', '.join(ENGINES)}, or unset it.")
    if engine == "openvino" and not find_spec("openvino"):
        raise InputError(f"{VARIABLE}=openvino needs OpenVINO. Run `pip install openvino`, or unset it.")
    return engine


def _is_openvino_faster(file: OnnxFile, precision: str) -> bool:
    """On x86 it is in int8 and in bf16, and not in float32. Other processors have not been measured."""
    if platform.machine().lower() not in ("x86_64", "amd64") or not find_spec("openvino"):
        return False
    if "DynamicQuantizeLinear" in file.operators:  # a transformer in int8, which it runs slower than in float32
        return False
    return "QuantizeLinear" in file.operators or (precision != "fp32" and has_bf16())


def _gpu_number(device: str) -> int:
    """Under torchrun, each process takes its own GPU."""
    return int(device.partition(":")[2] or os.environ.get("LOCAL_RANK", "0"))


def _require_precision(path: Path, precision: str, *possible: str) -> None:
    if precision not in ("auto", *possible):
        raise InputError(f"{path} runs in {' or '.join(possible)} with this engine. Drop --precision.")
