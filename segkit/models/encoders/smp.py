"""An encoder as segmentation-models-pytorch builds it for its decoders: its own, or timm's in a wrapper."""

from pathlib import Path
from typing import Any

from segkit.models.encoders.base import Encoder
from segkit.models.encoders.resnet import encoder_for

SIDE_MULTIPLE = 32
"""The decoders double each map and join it to the one before, so the sides must halve evenly five times."""


class SmpEncoder(Encoder):
    """Its feature maps start with the image itself, and each has half the size of the last, up to the output stride."""

    def __init__(self, network: Any, min_side: int = SIDE_MULTIPLE) -> None:
        channels = network.out_channels
        strides = [min(2**level, network.output_stride) for level in range(len(channels))]
        super().__init__(network, channels, strides, side_multiple=SIDE_MULTIPLE, min_side=min_side)
        self.inner = encoder_for(network.model) if hasattr(network, "model") else Encoder(network, channels, strides)

    def load_pretrained(self, name: str, source: Path | None) -> None:
        self.inner.load_pretrained(name, source)

    def checkpoint_activations(self) -> None:
        self.inner.checkpoint_activations()

    def resnet_stages(self, key: str) -> list[Any]:
        return self.inner.resnet_stages(key)
