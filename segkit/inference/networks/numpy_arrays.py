"""`Arrays` for an engine whose logits arrive in NumPy."""

import threading
from collections.abc import Sequence

import numpy as np
from threadpoolctl import ThreadpoolController

ALWAYS_ONE_THREAD = 1 << 18
"""OpenBLAS does not share out a product of up to this many multiplications. Limiting it would take longer than that."""

_THREAD_POOLS = ThreadpoolController()
_limiting = threading.Lock()


class NumpyArrays:
    band_elements = 1 << 20
    columns_a_block = 128

    def from_numpy(self, values: np.ndarray) -> np.ndarray:
        return values.astype(np.float32)

    def to_numpy(self, values: np.ndarray) -> np.ndarray:
        return values

    def matmul(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """On one thread. OpenBLAS's others would spin afterwards, and take the cores from the engine's next call."""
        if left.shape[-2] * left.shape[-1] * right.shape[-1] <= ALWAYS_ONE_THREAD:
            return left @ right
        with _limiting, _THREAD_POOLS.limit(limits=1, user_api="blas"):
            return left @ right

    def concatenate(self, parts: Sequence[np.ndarray], axis: int) -> np.ndarray:
        return np.concatenate(parts, axis)

    def softmax(self, logits: np.ndarray) -> np.ndarray:
        logits -= logits.max(0)
        odds = np.exp(logits, out=logits)
        odds /= odds.sum(0)
        return odds

    def best_score(self, scores: np.ndarray) -> np.ndarray:
        return scores.max(0)

    def best_class(self, scores: np.ndarray) -> np.ndarray:
        """`argmax` along a first axis is not vectorised, and these passes are."""
        countdown = np.arange(len(scores), 0, -1, dtype=np.uint8)[:, None, None]
        is_best = scores == scores.max(0)
        return np.uint8(len(scores)) - (is_best * countdown).max(0)
