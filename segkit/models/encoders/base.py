"""What segkit needs to know of an encoder, whichever kind it is."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch
from torch import nn

from segkit.attention import AttentionBlock
from segkit.core.errors import InputError
from segkit.models.encoders.pretrained import load_pretrained_weights


class Encoder:
    """Describes and adjusts a `network` that maps normalised images [B,3,H,W] to a list of feature maps, deepest last.

    It is not a module itself. The Segmenter holds the network directly, so stored tensors keep their library's names.
    """

    can_run_coarser = False
    """Whether `coarser` applies."""
    can_be_replayed = False
    """Whether the network is known to suit a CUDA graph: it never reads a tensor's values in Python."""
    starts_with_image = False
    """Whether the Segmenter puts the image itself before the network's maps, as `channels` and `strides` then do."""

    def __init__(
        self,
        network: nn.Module,
        channels: Sequence[int],
        strides: Sequence[int],
        *,
        side_multiple: int = 1,
        min_side: int = 1,
    ) -> None:
        self.network = network
        self.channels = tuple(channels)
        self.strides = tuple(strides)
        self.side_multiple = side_multiple
        self.min_side = min_side

    @property
    def needs_padding(self) -> bool:
        return self.side_multiple > 1 or self.min_side > 1

    def reach_full_size(self, bands: int) -> None:
        """For a decoder that works at every stride down to 1. Its maps line up only if each halves evenly."""
        self.starts_with_image = True
        self.channels = (bands, *self.channels)
        self.strides = (1, *self.strides)
        self.side_multiple = max(self.side_multiple, self.strides[-1])

    def padded_side(self, side: int) -> Any:
        """The least height or width, from `side` up, that the network takes. In an export, `side` is a symbol."""
        if self.side_multiple > 1:
            side = (side + self.side_multiple - 1) // self.side_multiple * self.side_multiple
        # A needless maximum would keep the exporter from simplifying the later sizes.
        return torch.sym_max(side, self.min_side) if self.min_side > self.side_multiple else side

    def load_pretrained(self, name: str, source: Path | None) -> None:
        """Load the weights in a file or folder, or with None download those of `name`."""
        load_pretrained_weights(self.network, name, source)

    def pretrained_parameters(self) -> set[nn.Parameter]:
        """Attention that was inserted into the network is new, and so is not among them."""
        inserted = (module for module in self.network.modules() if isinstance(module, AttentionBlock))
        new_parameters = {parameter for block in inserted for parameter in block.parameters()}
        return set(self.network.parameters()) - new_parameters

    def transformer_layers(self) -> list[set[nn.Parameter]]:
        """The parameters of a transformer's embedding and of each block, which get learning rates of their own."""
        return []

    def checkpoint_activations(self) -> None:
        """From now on, keep only each block's input for the backward pass, which computes the rest again."""
        raise InputError("train.checkpoint_activations needs a ResNet or a plain ViT. Set it to false.")

    def coarser(self) -> AbstractContextManager[None]:
        """Inside this context the same weights run at twice the output stride."""
        raise _needs_a_resnet("train.coarse_share")

    def resnet_stages(self, key: str) -> list[Any]:
        """The stages of residual blocks, for the setting `key` to change."""
        raise _needs_a_resnet(key)


def _needs_a_resnet(key: str) -> InputError:
    return InputError(f"{key} needs a ResNet. Unset it, or set model.encoder to one, such as resnet50.")
