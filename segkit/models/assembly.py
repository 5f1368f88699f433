"""From the `model` keys to a Segmenter's parts. Each part is handed only what it needs."""

from pathlib import Path
from typing import NamedTuple

from torch import nn

from segkit.attention import ChannelAttention, PositionAttention
from segkit.config import ModelConfig
from segkit.models.blocks import block_factory, is_registered, non_local_factory, smp_decoder
from segkit.models.encoders.base import Encoder
from segkit.models.encoders.inserted_attention import append_non_local, insert_gates
from segkit.models.encoders.pyramid import PyramidEncoder
from segkit.models.encoders.resnet import apply_multi_grid, encoder_for
from segkit.models.encoders.timm import dilated_network
from segkit.models.encoders.vit import VitEncoder, is_plain_vit
from segkit.models.heads import DualHead, FCNHead, Head, auxiliary_head

FINE_MAPS = {False: 0, True: 2, "full": 3}
"""For each value of `model.detail`, how many of the encoder's maps the decoder reads besides the two deepest."""


class Parts(NamedTuple):
    encoder: Encoder
    head: Head
    aux: nn.Sequential | None = None


def build_parts(config: ModelConfig, classes: int, bands: int) -> Parts:
    """The order in which layers are made decides the weights that a seed gives them, so it must not change."""
    if decoder := smp_decoder(config.head):
        from segkit.models.baselines import build_baseline  # smp takes a second to import

        parts = Parts(*build_baseline(decoder, config.encoder, config.output_stride, classes))
    else:
        encoder = _build_encoder(config, bands)
        head = _build_head(encoder.channels, classes, config)
        aux = auxiliary_head(encoder.channels[-2], classes, config.dropout) if config.aux else None
        parts = Parts(encoder, head, aux)
    _finish_encoder(parts.encoder, config)
    return parts


def _build_encoder(config: ModelConfig, bands: int) -> Encoder:
    fine_maps = FINE_MAPS[config.detail]
    encoder: Encoder
    if is_plain_vit(config.encoder):
        encoder = VitEncoder(config.encoder, config.output_stride, config.detail_encoder, fine_maps)
    elif network := dilated_network(config.encoder, config.output_stride, fine_maps + 2):
        encoder = encoder_for(network)
    else:
        encoder = PyramidEncoder(config.encoder, config.output_stride, fine_maps + 2)
    if config.detail == "full":
        encoder.reach_full_size(bands)
    return encoder


def _build_head(channels: tuple[int, ...], classes: int, config: ModelConfig) -> Head:
    width = config.width or max(channels[-1] // 4, 1)
    if config.head == "danet":
        both = {
            "position": PositionAttention(width, config.position_reduction),
            "channel": ChannelAttention(width, config.channel_sign),
        }
        blocks: dict[str, nn.Module] = {name: both[name] for name in both if config.danet_branches in (name, "both")}
        return DualHead(channels, width, classes, blocks, dropout=config.dropout, detail=bool(config.detail))
    return FCNHead(
        channels,
        width,
        classes,
        block_factory(config),
        dropout=config.dropout,
        detail=bool(config.detail),
        embedding=config.category_consistent,
        contiguous_block=is_registered(config.head),
    )


def _finish_encoder(encoder: Encoder, config: ModelConfig) -> None:
    """The ImageNet weights come first, because they fit only the unchanged network."""
    if config.pretrained:
        encoder.load_pretrained(config.encoder, config.pretrained if isinstance(config.pretrained, Path) else None)
    if config.multi_grid:
        apply_multi_grid(encoder.resnet_stages("model.multi_grid")[-1], config.multi_grid)
    if config.encoder_gate:
        insert_gates(encoder.resnet_stages("model.encoder_gate"), config.encoder_gate)
    if config.encoder_nonlocal:
        stages = encoder.resnet_stages("model.encoder_nonlocal")
        append_non_local(stages, config.encoder_nonlocal, non_local_factory(config))
