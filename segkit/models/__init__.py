"""Encoders, heads, the Segmenter that joins them, and the files that hold their weights."""

from segkit.models.quick_import import import_torchvision

import_torchvision()  # before timm does

from segkit.models.segmenter import Segmenter, build_model  # noqa: E402

__all__ = ["Segmenter", "build_model"]
