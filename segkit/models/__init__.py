"""Encoders, heads, the Segmenter that joins them, and the files that hold their weights."""

from segkit.models.segmenter import Segmenter, build_model

__all__ = ["Segmenter", "build_model"]
