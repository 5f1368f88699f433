"""A model applied to images: a Source is read by window, a Network gives logits, and a Sink takes the result."""

from segkit.inference.loading import load
from segkit.inference.predictor import Predictor

__all__ = ["Predictor", "load"]
