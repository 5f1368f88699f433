"""The names of encoders, and the pretrained weights that go with them."""

from pathlib import Path
from typing import Any

import timm
from timm.models import get_pretrained_cfg, load_state_dict, split_model_name_tag
from torch import nn

from segkit.core.bands import IMAGENET_MEAN, IMAGENET_STD
from segkit.core.errors import InputError, first_few, suggest


def check_name(encoder: str) -> None:
    """Only timm's and smp's own names pass. timm's `hf-hub:` names would let a weights file start a download."""
    if is_smp_encoder(encoder):
        return
    architecture, tag = split_model_name_tag(encoder)
    tagged = timm.list_pretrained(f"{architecture}.*") if tag and timm.is_model(architecture) else []
    if not timm.is_model(architecture) or (tag and encoder not in tagged):
        known = tagged or [*timm.list_models(), *_smp_names()]
        raise InputError(f"model.encoder: timm and smp have no '{encoder}'. {suggest(encoder, known)}")


def is_smp_encoder(encoder: str) -> bool:
    """A name that both libraries have is timm's."""
    return not timm.is_model(encoder) and encoder in _smp_names()


def _smp_names() -> list[str]:
    """Without those that timm has under a like name, and whose weights may not expect ImageNet's statistics."""
    from segmentation_models_pytorch.encoders import get_encoder_names  # a second to import

    return [name for name in get_encoder_names() if not name.startswith(("timm-", "inception"))]


def normalisation(encoder: str) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The mean and standard deviation that the encoder's ImageNet weights expect."""
    published = get_pretrained_cfg(encoder) if timm.is_model(encoder) else None
    return (published.mean, published.std) if published else (IMAGENET_MEAN, IMAGENET_STD)


def load_pretrained_weights(network: nn.Module, name: str, source: Path | None) -> None:
    """From a file, from a folder that holds NAME.safetensors, or with None from the Hugging Face hub.

    The ImageNet classifier's tensors are left out.
    """
    file = source / f"{name}.safetensors" if source and source.is_dir() else source
    given = _comparable(_read(file) if file else _download(name))
    own = _comparable(network.state_dict())
    misfits = [key for key, tensor in own.items() if getattr(given.get(key), "shape", None) != tensor.shape]
    # A deeper ResNet's file has every tensor of a shallower one. What gives it away is its further blocks.
    stages = {key.split(".")[0] for key in own if key.startswith("layer")}
    misfits += [key for key in given if key.split(".")[0] in stages and key not in own]
    if misfits:
        raise InputError(
            f"model.pretrained: {file or name} does not fit {name} (see {first_few(misfits, 3)}). "
            "Give that encoder's weights, named as timm or torchvision name them."
        )
    for key, tensor in own.items():
        tensor.copy_(given[key])


def _comparable(state: dict[str, Any]) -> dict[str, Any]:
    """timm's feature extractors rename `stages.0` to `stages_0`, and older files have no BatchNorm step counts."""
    return {key.replace("_", "."): value for key, value in state.items() if "num_batches" not in key}


def _read(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"model.pretrained: {path} does not exist. Give a weights file, true or false.")
    try:
        return load_state_dict(str(path), weights_only=True)
    except Exception as error:  # each format fails in its own way
        raise InputError(f"model.pretrained: {path} is not a file of tensors. Give a .safetensors or .pth.") from error


def _download(name: str) -> dict[str, Any]:
    try:
        if is_smp_encoder(name):
            from segmentation_models_pytorch.encoders import get_encoder

            return get_encoder(name, weights="imagenet").state_dict()
        return timm.create_model(name, pretrained=True).state_dict()
    except Exception as error:  # the hub's client, its transport and timm each have their own types
        raise InputError(
            f"model.pretrained: the weights of {name} could not be fetched from huggingface.co "
            f"({str(error).strip().partition(chr(10))[0]}). Check the connection, or set model.pretrained to a local "
            "file, or to false to start from random weights."
        ) from error
