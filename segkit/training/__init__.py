"""Training: `start` makes a `plan`, and `loop` hands each batch to `step`, which minimises one of `objectives`."""

from segkit.training.start import train

__all__ = ["train"]
