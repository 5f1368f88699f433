"""Building a model whose weights are about to be replaced."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode


class _NoRandomWeights(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        if function.__name__.endswith(("normal_", "uniform_")):
            return arguments[0] if arguments else options["tensor"]
        return function(*arguments, **(options or {}))


@contextmanager
def without_random_weights() -> Iterator[None]:
    """Drawing them would take most of the time of loading, and would shift the caller's random numbers."""
    with torch.random.fork_rng(devices=[]), _NoRandomWeights():
        yield
