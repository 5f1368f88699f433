"""Any network of timm's that returns feature maps."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import timm

from segkit.core.errors import InputError
from segkit.models.encoders.base import Encoder

CANNOT_BUILD = (TypeError, AssertionError, RuntimeError, ValueError, IndexError)
"""timm and smp have no one type of error for a network that cannot be built as it was asked."""


class TimmEncoder(Encoder):
    def __init__(self, network: Any) -> None:
        strides = network.feature_info.reduction()
        # A network that cuts its input into patches needs at least one.
        super().__init__(network, network.feature_info.channels(), strides, min_side=strides[-1])


def dilated_network(name: str, output_stride: int, feature_maps: int) -> Any:
    """timm's network with random weights, returning its last `feature_maps` stages. None if it cannot dilate."""
    stages = tuple(range(-feature_maps, 0))
    try:
        network: Any = timm.create_model(name, features_only=True, output_stride=output_stride, out_indices=stages)
    except CANNOT_BUILD:
        return None
    strides = network.feature_info.reduction()
    return network if strides[-1] == output_stride and len(strides) == feature_maps else None


def any_size_options(name: str) -> dict[str, Any]:
    """timm builds a Swin for one size of image, unless told otherwise."""
    return {"strict_img_size": False} if name.startswith("swin") else {}


@contextmanager
def encoder_error(key: str, name: str) -> Iterator[None]:
    try:
        yield
    except CANNOT_BUILD as error:
        raise InputError(f"{key}: '{name}' gives no feature maps that fit ({error}). Try resnet50.") from error
