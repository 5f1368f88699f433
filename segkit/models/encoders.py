"""Dilated encoders from timm, and their ImageNet weights."""

from pathlib import Path
from typing import Any

import timm
from timm.models import get_pretrained_cfg, load_state_dict, split_model_name_tag
from torch import nn

from segkit.config import ModelConfig
from segkit.core.bands import IMAGENET_MEAN, IMAGENET_STD
from segkit.core.errors import InputError, first_few, suggest


def check_name(encoder: str) -> None:
    """Only timm's own names pass. Its `hf-hub:` names would let a weights file start a download."""
    architecture, tag = split_model_name_tag(encoder)
    tagged = timm.list_pretrained(f"{architecture}.*") if tag and timm.is_model(architecture) else []
    if not timm.is_model(architecture) or (tag and encoder not in tagged):
        raise InputError(f"model.encoder: timm has no '{encoder}'. {suggest(encoder, tagged or timm.list_models())}")


def normalisation(encoder: str) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The mean and standard deviation that the encoder's ImageNet weights expect."""
    published = get_pretrained_cfg(encoder)
    return (published.mean, published.std) if published else (IMAGENET_MEAN, IMAGENET_STD)


def build_encoder(config: ModelConfig) -> Any:
    """From normalised images to the features of the last two stages, or four with `model.detail`. Random weights."""
    stages = (-4, -3, -2, -1) if config.detail else (-2, -1)
    try:
        encoder: Any = timm.create_model(
            config.encoder, features_only=True, output_stride=config.output_stride, out_indices=stages
        )
    except (TypeError, AssertionError, RuntimeError, ValueError, IndexError):  # how timm says that it cannot
        encoder = None
    if encoder is None or encoder.feature_info.reduction()[-1] != config.output_stride:
        raise InputError(
            f"model.encoder: '{config.encoder}' cannot dilate to output stride {config.output_stride}. "
            "Choose one that can, such as resnet50, convnext_tiny or efficientnet_b0."
        )
    return encoder


def load_pretrained(encoder: nn.Module, config: ModelConfig) -> None:
    source = config.pretrained if isinstance(config.pretrained, Path) else config.encoder
    found = _read(source) if isinstance(source, Path) else _download(source)
    # timm's feature extractors rename `stages.0` to `stages_0`.
    found = {key.replace("_", "."): value for key, value in found.items()}
    own = {key.replace("_", "."): value for key, value in encoder.state_dict().items() if "num_batches" not in key}
    parts = {key.split(".")[0] for key in own if key.startswith("layer")}
    misfits = [key for key, value in own.items() if getattr(found.get(key), "shape", None) != value.shape]
    misfits += [key for key in found if key.split(".")[0] in parts and key not in own and "num.batches" not in key]
    if misfits:
        raise InputError(
            f"model.pretrained: {source} does not fit {config.encoder} (see {first_few(misfits, 3)}). "
            "Give that encoder's weights, named as timm or torchvision name them."
        )
    for key, value in own.items():
        value.copy_(found[key])


def _read(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"model.pretrained: {path} does not exist. Give a weights file, true or false.")
    try:
        return load_state_dict(str(path), weights_only=True)
    except Exception as error:  # each format fails in its own way
        raise InputError(f"model.pretrained: {path} is not a file of tensors. Give a .safetensors or .pth.") from error


def _download(name: str) -> dict[str, Any]:
    try:
        return timm.create_model(name, pretrained=True).state_dict()
    except Exception as error:  # the hub's client, its transport and timm each have their own types
        raise InputError(
            f"model.pretrained: the ImageNet weights of {name} could not be fetched from huggingface.co "
            f"({str(error).strip().partition(chr(10))[0]}). Check the connection, or set model.pretrained to a local "
            "file, or to false to start from random weights."
        ) from error
