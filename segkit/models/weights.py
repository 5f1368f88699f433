"""The weights file: safetensors, with the model's card in its metadata."""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save
from torch import Tensor
from torch.overrides import TorchFunctionMode

from segkit.core.errors import InputError
from segkit.io.card import Card, read_card
from segkit.io.files import write_atomically
from segkit.models.segmenter import Segmenter


def save_weights(path: Path, model: Segmenter, card: Card) -> None:
    tensors = {name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()}
    write_atomically(path, save(tensors, card.to_metadata()))


def read_weights(path: Path) -> tuple[dict[str, Tensor], Card]:
    card = read_card(path)  # which also refuses a file that is not whole
    return load_file(path), card


def load_weights(path: Path) -> tuple[Segmenter, Card]:
    tensors, card = read_weights(path)
    return model_with(tensors, card, path), card


class _NoRandomWeights(TorchFunctionMode):
    """Drawing weights that are about to be replaced would take most of the time of loading."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        if function.__name__.endswith(("normal_", "uniform_")):
            return arguments[0] if arguments else options["tensor"]
        return function(*arguments, **(options or {}))


def model_with(tensors: dict[str, Tensor], card: Card, source: object) -> Segmenter:
    # Loading a model must not shift the caller's random numbers.
    with torch.random.fork_rng(devices=[]), _NoRandomWeights():
        model = Segmenter(card.config.model, len(card.labels))
    try:
        model.load_state_dict(tensors)
    except RuntimeError as error:
        detail = " ".join(str(error).split("\n\t")[1].split())[:300]
        raise InputError(f"{source}: its tensors do not fit the model that it describes ({detail}).") from None
    return model.eval()
