"""The decoders of segmentation-models-pytorch, by name, as heads."""

import inspect
from typing import Any

import segmentation_models_pytorch as smp
from torch import Tensor, nn

from segkit.config import ModelConfig
from segkit.core.errors import InputError, suggest
from segkit.models.heads import HEADS

# DPT takes only transformers, at one fixed input size.
DECODERS = {name: model for name, model in smp.MODEL_ARCHITECTURES_MAPPING.items() if name != "dpt"}


class DecoderHead(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.decoder, self.classifier = model.decoder, model.segmentation_head

    def forward(self, features: list[Tensor]) -> dict[str, Tensor]:
        return {"main": self.classifier(self.decoder(features))}


def decoder_name(head: str) -> str:
    """smp's name for a head, which may be typed as `U-Net++` or `DeepLabV3+`."""
    name = head.replace("+", "plus").replace("-", "").replace("_", "")
    if name not in DECODERS:
        raise InputError(f"model.head cannot be '{head}'. {suggest(head, [*HEADS, *DECODERS])}")
    return name


def build_baseline(config: ModelConfig, classes: int) -> tuple[Any, DecoderHead]:
    """The encoder and the head, with random weights."""
    name = decoder_name(config.head)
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
