"""The decoders of segmentation-models-pytorch, by name, as heads."""

import inspect
from typing import Any

import segmentation_models_pytorch as smp
from torch import Tensor, nn

from segkit.config import ModelConfig
from segkit.core.errors import InputError
from segkit.models.blocks import SMP_DECODERS, smp_decoder

DECODERS = {name: smp.MODEL_ARCHITECTURES_MAPPING[name] for name in SMP_DECODERS}


class DecoderHead(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.decoder, self.classifier = model.decoder, model.segmentation_head

    def forward(self, features: list[Tensor]) -> dict[str, Tensor]:
        return {"main": self.classifier(self.decoder(features))}


def build_baseline(config: ModelConfig, classes: int) -> tuple[Any, DecoderHead]:
    """The encoder and the head, with random weights."""
    name = str(smp_decoder(config.head))
    dilates = "encoder_output_stride" in inspect.signature(DECODERS[name]).parameters
    # PAN's pyramid is built for stride 16.
    options = {"encoder_output_stride": 16 if name == "pan" else config.output_stride} if dilates else {}
    try:
        # Only `tu-` encoders dilate as the others here do, and only None keeps them from downloading.
        model = DECODERS[name](encoder_name=f"tu-{config.encoder}", encoder_weights=None, classes=classes, **options)
    except (TypeError, AssertionError, RuntimeError, ValueError) as error:
        raise InputError(
            f"model.encoder: '{config.encoder}' does not fit the {name} head ({error}). Try resnet50."
        ) from error
    return model.encoder, DecoderHead(model)
