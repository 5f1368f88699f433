"""Any network of timm's that returns feature maps."""

from pathlib import Path
from typing import Any

import timm

from segkit.core.errors import InputError
from segkit.models.encoders.base import Encoder
from segkit.models.encoders.pretrained import load_imagenet_weights


class TimmEncoder(Encoder):
    def __init__(self, network: Any) -> None:
        strides = network.feature_info.reduction()
        # A network that cuts its input into patches needs at least one.
        super().__init__(network, network.feature_info.channels(), strides, min_side=strides[-1])

    def load_pretrained(self, name: str, file: Path | None) -> None:
        load_imagenet_weights(self.network, name, file)


def dilated_network(name: str, output_stride: int, feature_maps: int) -> Any:
    """timm's network with random weights, returning the results of its last `feature_maps` stages."""
    stages = tuple(range(-feature_maps, 0))
    try:
        network: Any = timm.create_model(name, features_only=True, output_stride=output_stride, out_indices=stages)
    except (TypeError, AssertionError, RuntimeError, ValueError, IndexError):  # how timm says that it cannot
        network = None
    if network is None or network.feature_info.reduction()[-1] != output_stride:
        raise InputError(
            f"model.encoder: '{name}' cannot dilate to output stride {output_stride}. "
            "Choose one that can, such as resnet50, convnext_tiny or efficientnet_b0."
        )
    return network
