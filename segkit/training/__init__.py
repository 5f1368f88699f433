"""Training: `loop` takes batches from `data.loading` and hands each to `step`, which asks `losses`."""

from segkit.training.loop import train

__all__ = ["train"]
