"""Normalisation, encoder and heads as one module."""

from contextlib import AbstractContextManager
from statistics import fmean
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from segkit.config import ModelConfig, parse_config
from segkit.core.errors import InputError
from segkit.models import blocks
from segkit.models.assembly import build_parts
from segkit.models.encoders.pretrained import check_name, normalisation
from segkit.models.stems import adapt_stems

ODD_SIZE = (70, 100)


class Segmenter(nn.Module):
    """Floats in about 0..1, [B,bands,H,W] of any size, to logits [B,K,H,W]."""

    mean: Tensor
    std: Tensor

    def __init__(self, config: ModelConfig, classes: int, bands: int = 3) -> None:
        super().__init__()
        check_architecture(config)
        self.config = config
        self.classes = classes
        self.bands = bands
        mean, std = normalisation(config.encoder)
        if bands != 3:
            mean, std = (fmean(mean),) * bands, (fmean(std),) * bands
        self.register_buffer("mean", torch.tensor(mean).view(bands, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(bands, 1, 1))

        parts = build_parts(config, classes, bands)
        if bands != 3:  # after the ImageNet weights, which fit only RGB
            adapt_stems(parts.encoder.network, bands, config.encoder)
        self.encoder_adapter = parts.encoder
        self.encoder = parts.encoder.network
        self.head = parts.head
        self.aux = parts.aux

    def forward(self, images: Tensor) -> Tensor:
        logits = self.outputs(images)["main"].contiguous()
        return F.interpolate(logits, images.shape[2:], mode="bilinear", align_corners=self.config.align_corners)

    def features(self, images: Tensor) -> list[Tensor]:
        """The encoder's feature maps. Where it needs larger sides, the images are padded below and on the right."""
        x = (images - self.mean) / self.std
        if self.encoder_adapter.needs_padding:
            height, width = map(self.encoder_adapter.padded_side, x.shape[2:])
            x = F.pad(x, (0, width - x.shape[3], 0, height - x.shape[2]))
        x = x.contiguous(memory_format=torch.channels_last)
        features = self.encoder(x)
        return [x, *features] if self.encoder_adapter.starts_with_image else features

    def outputs(self, images: Tensor) -> dict[str, Tensor]:
        """The named outputs at their own resolution: "main", and in training those that only the loss reads."""
        features = self.features(images)
        outputs = self.head(features)
        if self.training and self.aux:
            outputs["aux"] = self.aux(features[-2])
        if self.encoder_adapter.side_multiple > 1:
            return {name: self._without_padding(output, images) for name, output in outputs.items()}
        return outputs

    def _without_padding(self, output: Tensor, images: Tensor) -> Tensor:
        """The rows and columns of an output, at any stride, that cover the images themselves."""
        kept = []
        for image_side, output_side in zip(images.shape[2:], output.shape[2:], strict=True):
            padded_side = self.encoder_adapter.padded_side(image_side)
            stride = int(padded_side // output_side)
            kept.append((image_side + stride - 1) // stride)
        return output[:, :, : kept[0], : kept[1]]

    @torch.no_grad()
    def require_any_size(self) -> None:
        """Some of timm's networks take only the size of image that they were made for, which shows only on a try."""
        was_training = self.training
        try:
            self.eval().outputs(torch.zeros(1, self.bands, *ODD_SIZE))
        except (AssertionError, RuntimeError) as error:
            if blocks.is_registered(self.config.head):  # the fault may be in the user's block, and they need its trace
                raise
            raise InputError(
                f"model.encoder: '{self.config.encoder}' does not take images of any size ({error}). Choose one that "
                "does, such as resnet50, swin_tiny_patch4_window7_224 or vit_small_patch14_reg4_dinov2."
            ) from error
        finally:
            self.train(was_training)

    def classifiers(self) -> dict[str, nn.Conv2d]:
        """By name, the layers with one output for each class."""
        layers = [*self.head.classifiers(), *(self.aux[-1:] if self.aux else [])]
        return {name: layer for name, layer in self.named_modules() if isinstance(layer, nn.Conv2d) and layer in layers}

    def pretrained_parameters(self) -> set[nn.Parameter]:
        """The encoder's, without those of attention that was inserted into it."""
        return self.encoder_adapter.pretrained_parameters()

    def can_run_coarser(self) -> bool:
        return self.encoder_adapter.can_run_coarser

    def coarser(self) -> AbstractContextManager[None]:
        """Inside this context the model runs at output stride 16 instead of 8, with the same weights."""
        return self.encoder_adapter.coarser()

    def checkpoint_activations(self) -> None:
        """From now on, keep only each encoder block's input for the backward pass, which computes the rest again."""
        self.encoder_adapter.checkpoint_activations()

    def attends(self, images: Tensor, y: int, x: int, size: tuple[int, int]) -> dict[str, Tensor]:
        """The head's attention from pixel (y, x) of a picture of `size`. Empty if it has none."""
        features = self.features(images)[-1]
        row = y * features.shape[2] // size[0]
        column = x * features.shape[3] // size[1]
        return self.head.attends(features, row, column)


def check_architecture(config: ModelConfig) -> None:
    check_name(config.encoder)
    blocks.check_head(config.head)
    if config.category_consistent and not blocks.has_block(config.head):
        raise InputError(f"model.category_consistent does not work with the {config.head} head. Set it to false.")


def build_model(
    encoder: str = "resnet50",
    head: str = "ccnet",
    *,
    num_classes: int,
    num_bands: int = 3,
    pretrained: Any = False,
    **options: Any,
) -> Segmenter:
    """A new model of plain torch layers, from floats in 0..1, [B,bands,H,W] of any size, to logits [B,K,H,W].

    Args:
        encoder: A timm name, such as `resnet18` or `convnext_tiny`.
        head: A built-in head, a decoder of segmentation-models-pytorch, or a name given to `register_block`.
        num_classes: K.
        num_bands: 3 for RGB. For another number, the encoder's first convolution is adapted.
        pretrained: True downloads the encoder's ImageNet weights, and a path reads them from that file.
        **options: The other keys of a recipe's `model`, such as `detail=True`.
    """
    keys = {"encoder": encoder, "head": head, "pretrained": pretrained, **options}
    return Segmenter(parse_config({"model": keys}, "build_model").model, num_classes, num_bands)
