"""Which engine runs an ONNX file."""

from pathlib import Path

from segkit.core.errors import InputError
from segkit.inference.networks.onnx import OnnxNetwork


def open_graph(path: Path, device: str, precision: str) -> OnnxNetwork:
    if device not in ("auto", "cpu") or precision not in ("auto", "fp32"):
        raise InputError(f"{path} runs on the CPU, in the precision of its export. Drop --device and --precision.")
    return OnnxNetwork(path)
