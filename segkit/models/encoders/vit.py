"""Plain vision transformers, such as DINOv2: one grid of tokens from the first block to the last."""

from pathlib import Path
from typing import Any

import timm
import torch.nn.functional as F
from timm.models import model_entrypoint
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from segkit.core.errors import InputError
from segkit.models.encoders.base import Encoder
from segkit.models.encoders.pretrained import load_pretrained_weights
from segkit.models.encoders.timm import encoder_error

FAMILIES = ("timm.models.vision_transformer", "timm.models.deit", "timm.models.eva")
"""timm's modules whose transformers can resample their position embedding to any grid."""
FINE_STRIDES = (2, 4, 8)
"""Of the maps that a convolutional network adds for the decoder. The decoder uses the last two, or all three."""


class VitFeatures(nn.Module):
    """The tokens after two thirds of the blocks and after all, as maps. Before them come the maps of `fine`."""

    def __init__(self, transformer: Any, stride: int, fine: nn.Module | None) -> None:
        super().__init__()
        self.transformer = transformer
        self.stride = stride
        self.fine = fine
        depth = len(transformer.blocks)
        self.returned_blocks = [max(2 * depth // 3 - 1, 0), depth - 1]

    def forward(self, x: Tensor) -> list[Tensor]:
        rows, columns = ((side + self.stride - 1) // self.stride for side in x.shape[2:])
        patch_height, patch_width = self.transformer.patch_embed.patch_size
        # Resized and not padded, so that the grid of tokens covers exactly the image, whatever the patch size.
        patches = F.interpolate(x, (rows * patch_height, columns * patch_width), mode="bilinear")
        coarse = self.transformer.forward_intermediates(
            patches, self.returned_blocks, norm=True, intermediates_only=True
        )
        if self.fine is None:
            return coarse
        whole_tokens = F.interpolate(x, (rows * self.stride, columns * self.stride), mode="bilinear")
        return [*self.fine(whole_tokens), *coarse]


class VitEncoder(Encoder):
    network: Any

    def __init__(self, name: str, stride: int, fine_name: str, fine_maps: int) -> None:
        """`stride` is the side of the square of pixels that one token covers."""
        with encoder_error("model.encoder", name):
            transformer: Any = timm.create_model(name, num_classes=0, dynamic_img_size=True)
        fine = _fine_network(fine_name, fine_maps) if fine_maps else None
        channels = [*(fine.feature_info.channels() if fine else []), transformer.embed_dim, transformer.embed_dim]
        strides = [*(fine.feature_info.reduction() if fine else []), stride, stride]
        super().__init__(VitFeatures(transformer, stride, fine), channels, strides)
        self.fine_name = fine_name
        self.can_be_replayed = type(transformer) is VisionTransformer and (not fine or fine_name.startswith("resnet"))
        # Only ImageNet's classifier reads these.
        transformer.attn_pool = None
        transformer.fc_norm = nn.Identity()

    def load_pretrained(self, name: str, source: Path | None) -> None:
        if self.network.fine and source and source.is_file():
            raise InputError(
                f"model.pretrained: this model needs two files. Give a folder that holds {name}.safetensors and "
                f"{self.fine_name}.safetensors, or set model.detail=false."
            )
        load_pretrained_weights(self.network.transformer, name, source)
        if self.network.fine:
            load_pretrained_weights(self.network.fine, self.fine_name, source)

    def transformer_layers(self) -> list[set[nn.Parameter]]:
        transformer = self.network.transformer
        blocks = [set(block.parameters()) for block in transformer.blocks]
        blocks[-1] |= set(transformer.norm.parameters())
        embedding = set(transformer.parameters()).difference(*blocks)
        return [embedding, *blocks]

    def checkpoint_activations(self) -> None:
        self.network.transformer.set_grad_checkpointing()


def is_plain_vit(name: str) -> bool:
    architecture = name.partition(".")[0]
    return timm.is_model(architecture) and model_entrypoint(architecture).__module__ in FAMILIES


def _fine_network(name: str, maps: int) -> Any:
    """The first stages of a convolutional network. timm drops the later ones."""
    stages = tuple(range(len(FINE_STRIDES)))[-maps:]
    with encoder_error("model.detail_encoder", name):
        network: Any = timm.create_model(name, features_only=True, out_indices=stages)
    if tuple(network.feature_info.reduction()) != FINE_STRIDES[-maps:]:
        raise InputError(f"model.detail_encoder: '{name}' has no maps at strides 2, 4 and 8. Try resnet18.tv_in1k.")
    return network
