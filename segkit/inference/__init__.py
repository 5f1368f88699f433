"""A trained model applied to images."""

from segkit.inference.predictor import Predictor, load

__all__ = ["Predictor", "load"]
