"""The decoders of segmentation-models-pytorch, as heads."""

import inspect
from typing import Any

import segmentation_models_pytorch as smp
import torch.nn.functional as F
from segmentation_models_pytorch.decoders.pspnet.decoder import PSPBlock
from torch import Tensor, nn

from segkit.core.errors import InputError
from segkit.models.encoders.pretrained import is_smp_encoder
from segkit.models.encoders.smp import SmpEncoder
from segkit.models.encoders.timm import CANNOT_BUILD, any_size_options
from segkit.models.heads import Head
from segkit.ops.pooling import adaptive_average

PAN_STRIDE = 16
PAN_MIN_SIDE = 128
"""PAN's pyramid is built for that stride, and halves the deepest map three more times."""


class DecoderHead(Head):
    def __init__(self, decoder: nn.Module, classifier: nn.Sequential) -> None:
        super().__init__()
        self.decoder = decoder
        self.classifier = classifier

    def forward(self, features: list[Tensor]) -> dict[str, Tensor]:
        return {"main": self.classifier(self.decoder(features))}

    def classifiers(self) -> list[Any]:
        return [self.classifier[0]]


class AveragePool(nn.Module):
    """`nn.AdaptiveAvgPool2d(bins)`, also where the bins do not divide the map and the device needs them to."""

    def __init__(self, bins: int) -> None:
        super().__init__()
        self.bins = bins

    def forward(self, x: Tensor) -> Tensor:
        return adaptive_average(x, self.bins, self.bins)


class PyramidLevel(nn.Module):
    """smp's `PSPBlock`, whose own way in an export passes over its pooling layer and holds only at one size."""

    def __init__(self, pool: nn.Module) -> None:
        super().__init__()
        self.pool = pool

    def forward(self, x: Tensor) -> Tensor:
        return F.interpolate(self.pool(x), x.shape[2:], mode="bilinear", align_corners=True)


def build_baseline(decoder: str, encoder: str, output_stride: int, classes: int) -> tuple[SmpEncoder, DecoderHead]:
    """With random weights. smp builds the two together."""
    architecture = smp.MODEL_ARCHITECTURES_MAPPING[decoder]
    options: dict[str, Any] = {**any_size_options(encoder)}
    if "encoder_output_stride" in inspect.signature(architecture).parameters:
        options["encoder_output_stride"] = PAN_STRIDE if decoder == "pan" else output_stride
    # `tu-` encoders are timm's, and dilate as the others here do.
    name = encoder if is_smp_encoder(encoder) else f"tu-{encoder}"
    try:
        model = architecture(encoder_name=name, encoder_weights=None, classes=classes, **options)  # None: no download
    except CANNOT_BUILD as error:
        raise InputError(
            f"model.encoder: '{encoder}' does not fit the {decoder} head ({error}). Try resnet50, or an attention head."
        ) from error
    replace_pyramid_pooling(model.decoder)
    head = DecoderHead(model.decoder, model.segmentation_head)
    return (SmpEncoder(model.encoder, PAN_MIN_SIDE) if decoder == "pan" else SmpEncoder(model.encoder)), head


def replace_pyramid_pooling(decoder: nn.Module) -> None:
    """PSPNet and UPerNet pool to squares of 1, 2, 3 and 6 bins."""
    for name, layer in list(decoder.named_modules()):
        if type(layer) is PSPBlock:
            decoder.set_submodule(name, PyramidLevel(layer.pool))
        elif type(layer) is nn.AdaptiveAvgPool2d:
            size: Any = layer.output_size
            bins = size if isinstance(size, int) else size[0]
            if bins > 1:
                decoder.set_submodule(name, AveragePool(bins))
