"""Recording a function's GPU work once, and replaying it with one launch.

Python takes longer to launch a network's hundreds of kernels than a fast GPU takes to run them.
"""

import os
import threading
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

Inputs = dict[str, Tensor]
Function = Callable[[Inputs], Tensor]

CALLS_BEFORE_RECORDING = 2
"""In a row and with the same shapes. cuDNN must choose its algorithms, and Triton compile, before a recording."""


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: Inputs
    result: Tensor


class Replayer:
    """Runs a function, and once the shapes of its CUDA inputs repeat, replays a CUDA graph of it instead.

    A replay runs no Python. So the function must launch the same kernels each time, and never wait for the GPU. It
    may draw from the GPU's random generator, and change tensors in place.
    """

    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled and os.environ.get("SEGKIT_ACCELERATE") != "0"
        self.forget()

    def forget(self) -> None:
        """Give back the recording's memory. Also call this when the function is about to do other work."""
        self._recording: _Recording | None = None
        self._shapes: object = None
        self._calls = 0
        self._calls_needed = CALLS_BEFORE_RECORDING

    def run(self, function: Function, inputs: Inputs) -> Tensor:
        """Give the same function each time. Were it kept here, its owner would hold the GPU's memory in a cycle."""
        if not self._applies_to(inputs):
            return function(inputs)
        self._count_call(inputs)
        if not self._recording and self._calls > self._calls_needed:
            self._record(function, inputs)
        if not self._recording:
            return function(inputs)
        for name, tensor in inputs.items():
            self._recording.inputs[name].copy_(tensor)
        self._recording.graph.replay()
        return self._recording.result.clone()  # the next replay overwrites it

    def _applies_to(self, inputs: Inputs) -> bool:
        """A process records one graph at a time, and a graph has one set of inputs. So only one thread gets them."""
        is_main_thread = threading.current_thread() is threading.main_thread()
        return self.enabled and is_main_thread and all(tensor.is_cuda for tensor in inputs.values())

    def _count_call(self, inputs: Inputs) -> None:
        shapes = {name: (tensor.shape, tensor.dtype) for name, tensor in inputs.items()}
        if shapes != self._shapes:
            self._recording = None
            self._shapes = shapes
            self._calls = 0
        self._calls += 1

    @torch.inference_mode(False)  # or the recording's tensors could not be written to outside that mode
    def _record(self, function: Function, inputs: Inputs) -> None:
        # A recording costs several calls, so shapes that keep changing must earn the next one.
        self._calls_needed *= 4
        own_inputs = {name: tensor.clone() for name, tensor in inputs.items()}
        graph = torch.cuda.CUDAGraph()
        stream = _side_stream(torch.cuda.current_device())
        try:
            # In the default mode, the loader's threads could not pin memory meanwhile.
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                result = function(own_inputs)
        except torch.OutOfMemoryError:  # while it records, torch cannot regroup its free memory
            self.enabled = False
        else:
            self._recording = _Recording(graph, own_inputs, result)


@cache
def _side_stream(device_index: int) -> torch.cuda.Stream:
    """CUDA cannot record the default stream. Each further stream would keep a workspace of cuBLAS's for good."""
    return torch.cuda.Stream(device_index)
