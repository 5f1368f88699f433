"""Networks that halve their maps down to stride 32 and cannot dilate, such as Swin, PVT and smp's MiT."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import timm
import torch.nn.functional as F
from torch import Tensor, nn

from segkit.core.errors import InputError
from segkit.models.encoders.base import Encoder
from segkit.models.encoders.pretrained import is_smp_encoder, load_pretrained_weights
from segkit.models.encoders.timm import any_size_options, encoder_error

STRIDES = (2, 4, 8, 16, 32)


class PyramidFeatures(nn.Module):
    """Some of a network's maps, with the two deepest enlarged to the output stride."""

    def __init__(self, pyramid: nn.Module, levels: Sequence[int], output_stride: int) -> None:
        super().__init__()
        self.pyramid = pyramid
        self.levels = levels
        self.output_stride = output_stride
        self.has_channels_last = getattr(pyramid, "output_fmt", None) == "NHWC"

    def forward(self, x: Tensor) -> list[Tensor]:
        every_map = self.pyramid(x)
        maps = [every_map[level] for level in self.levels]
        if self.has_channels_last:
            maps = [features.permute(0, 3, 1, 2) for features in maps]
        size = [side // self.output_stride for side in x.shape[2:]]
        return [*maps[:-2], *(F.interpolate(features, size, mode="bilinear") for features in maps[-2:])]


class PyramidEncoder(Encoder):
    network: Any

    def __init__(self, name: str, output_stride: int, feature_maps: int) -> None:
        pyramid, channels, strides = _smp_network(name) if is_smp_encoder(name) else _timm_network(name)
        # smp lists a map with no channels where the network has none.
        level_of = {stride: level for level, stride in enumerate(strides) if channels[level]}
        wanted = STRIDES[-feature_maps:]
        if missing := [stride for stride in wanted if stride not in level_of]:
            remedy = "Set model.detail=true, or choose" if missing == [2] else "Choose"
            raise InputError(
                f"model.encoder: '{name}' has no feature map at stride {missing[0]}. {remedy} another encoder, such as "
                "resnet50 or convnext_tiny."
            )
        levels = [level_of[stride] for stride in wanted]
        super().__init__(
            PyramidFeatures(pyramid, levels, output_stride),
            [channels[level] for level in levels],
            [*wanted[:-2], output_stride, output_stride],
            side_multiple=STRIDES[-1],
        )

    def load_pretrained(self, name: str, source: Path | None) -> None:
        load_pretrained_weights(self.network.pyramid, name, source)


def _timm_network(name: str) -> tuple[nn.Module, Sequence[int], Sequence[int]]:
    with encoder_error("model.encoder", name):
        network: Any = timm.create_model(name, features_only=True, **any_size_options(name))
    return network, network.feature_info.channels(), network.feature_info.reduction()


def _smp_network(name: str) -> tuple[nn.Module, Sequence[int], Sequence[int]]:
    from segmentation_models_pytorch.encoders import get_encoder  # a second to import

    network = get_encoder(name, weights=None)
    return network, network.out_channels, (1, *STRIDES)
