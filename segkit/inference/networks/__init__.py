"""The engines that turn pixels into logits. Each is imported only when a model needs it."""

from collections.abc import Hashable, Sequence
from typing import Any, Protocol

import numpy as np

Array = Any
"""An engine's own kind of array, which takes `+`, `/` and indexing as NumPy's does."""


class Arrays(Hashable, Protocol):
    """The few other operations that a Predictor needs. With them, logits stay on the engine's device."""

    band_elements: int
    """How many full-size logits to make at once."""
    columns_a_block: int
    """How many of their columns one matrix product makes. More mean fewer calls, but more products with zero."""

    def from_numpy(self, values: np.ndarray) -> Array:
        """As float32."""

    def to_numpy(self, values: Array) -> np.ndarray: ...

    def matmul(self, left: Array, right: Array) -> Array: ...

    def concatenate(self, parts: Sequence[Array], axis: int) -> Array: ...

    def softmax(self, logits: Array) -> Array:
        """Over the classes of [K,H,W], as are the next two. Each may overwrite what it is given."""

    def best_score(self, scores: Array) -> Array: ...

    def best_class(self, scores: Array) -> Array:
        """As uint8. A tie goes to the first."""


class Network(Protocol):
    @property
    def arrays(self) -> Arrays: ...

    @property
    def device(self) -> str: ...

    @property
    def precision(self) -> str: ...

    def __call__(self, images: np.ndarray) -> Array:
        """Fitted pixels [B,H,W,bands] to float32 logits [B,K,h,w], at the network's own stride."""
