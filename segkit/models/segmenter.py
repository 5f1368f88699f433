"""Normalisation, encoder and heads as one module."""

from contextlib import AbstractContextManager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from segkit.attention import AttentionBlock
from segkit.config import ModelConfig, parse_config
from segkit.core.errors import InputError
from segkit.models import blocks, encoders, resnet
from segkit.models.heads import Classifier, build_auxiliary_head, build_head
from segkit.ops.convolution import use_fast_convolutions


class Segmenter(nn.Module):
    """RGB floats in 0..1, [B,3,H,W] of any size, to logits [B,K,H,W]."""

    mean: Tensor
    std: Tensor

    def __init__(self, config: ModelConfig, classes: int) -> None:
        super().__init__()
        check_architecture(config)
        self.config, self.classes = config, classes
        for name, values in zip(("mean", "std"), encoders.normalisation(config.encoder), strict=True):
            self.register_buffer(name, torch.tensor(values).view(3, 1, 1))

        self.aux = None
        self.is_baseline = blocks.smp_decoder(config.head) is not None
        if self.is_baseline:
            from segkit.models.baselines import build_baseline  # smp takes a second to import

            self.encoder, head = build_baseline(config, classes)
            self.head: Any = head
        else:
            self.encoder = encoders.build_encoder(config)
            channels = self.encoder.feature_info.channels()
            self.head = build_head(channels, classes, config)
            self.aux = build_auxiliary_head(channels[-2], classes, config) if config.aux else None

        self.is_resnet = any(type(module) in resnet.RESIDUAL_BLOCKS for module in self.encoder.modules())
        if config.pretrained:
            encoders.load_pretrained(self.encoder.model if self.is_baseline else self.encoder, config)
        if config.multi_grid:
            resnet.apply_multi_grid(self.encoder, config.multi_grid)
        resnet.insert_attention(self.encoder, config)
        use_fast_convolutions(self)

    def forward(self, images: Tensor) -> Tensor:
        logits = self.outputs(images)["main"].contiguous()
        return F.interpolate(logits, images.shape[2:], mode="bilinear", align_corners=self.config.align_corners)

    def features(self, images: Tensor) -> list[Tensor]:
        x = (images - self.mean) / self.std
        if self.is_baseline or not self.is_resnet:
            height, width = map(self._padded, x.shape[2:])
            x = F.pad(x, (0, width - x.shape[3], 0, height - x.shape[2]))
        return self.encoder(x.contiguous(memory_format=torch.channels_last))

    def _padded(self, side: int) -> Any:
        """smp's decoders need sides that halve evenly, and encoders that cut patches need at least one."""
        if not self.is_baseline:
            return torch.sym_max(side, self.config.output_stride)
        return torch.sym_max((side + 31) // 32 * 32, 128 if self.config.head == "pan" else 32)  # PAN pools further

    def outputs(self, images: Tensor) -> dict[str, Tensor]:
        """The named outputs at their own resolution: "main", and in training those that only the loss reads."""
        features = self.features(images)
        outputs = self.head(features)
        if self.is_baseline:
            outputs["main"] = outputs["main"][:, :, : images.shape[2], : images.shape[3]]
        if self.training and self.aux:
            outputs["aux"] = self.aux(features[-2])
        return outputs

    def classifiers(self) -> dict[str, nn.Conv2d]:
        """By name, the layers with one output for each class."""
        if self.is_baseline:
            return {"head.classifier.0": self.head.classifier[0]}
        return {name: layer for name, layer in self.named_modules() if isinstance(layer, Classifier)}

    def can_run_coarser(self) -> bool:
        """Whether `resnet.at_stride_16` applies."""
        return self.is_resnet and not self.is_baseline and self.config.output_stride == 8

    def coarser(self) -> AbstractContextManager[None]:
        return resnet.at_stride_16(self.encoder)

    def checkpoint_activations(self) -> None:
        resnet.checkpoint_activations(self.encoder)

    def attends(self, images: Tensor, y: int, x: int, size: tuple[int, int]) -> dict[str, Tensor]:
        """The head's attention from pixel (y, x) of a picture of `size`. Empty if it has none."""
        if self.is_baseline:
            return {}
        features = self.features(images)[-1]
        return self.head.attends(features, y * features.shape[2] // size[0], x * features.shape[3] // size[1])

    def pretrained_parameters(self) -> set[nn.Parameter]:
        """The encoder's, without those of attention that was inserted into it."""
        inserted = (block for block in self.encoder.modules() if isinstance(block, AttentionBlock))
        return set(self.encoder.parameters()) - {parameter for block in inserted for parameter in block.parameters()}


def check_architecture(config: ModelConfig) -> None:
    encoders.check_name(config.encoder)
    blocks.check_head(config.head)
    if config.category_consistent and not blocks.has_block(config.head):
        raise InputError(f"model.category_consistent does not work with the {config.head} head. Set it to false.")


def build_model(
    encoder: str = "resnet50", head: str = "ccnet", *, num_classes: int, pretrained: Any = False, **options: Any
) -> Segmenter:
    """A new model. `pretrained` is True, False or a file; `options` are the other keys of a recipe's `model`."""
    keys = {"encoder": encoder, "head": head, "pretrained": pretrained, **options}
    return Segmenter(parse_config({"model": keys}, "build_model").model, num_classes)
