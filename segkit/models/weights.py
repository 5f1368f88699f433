"""The weights file: safetensors, with the model's card in its metadata."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from segkit.errors import InputError
from segkit.files import write_atomically
from segkit.models.card import Card
from segkit.models.segmenter import Segmenter


def save_weights(path: Path, model: Segmenter, card: Card) -> None:
    tensors = {name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()}
    write_atomically(path, save(tensors, card.to_metadata()))


def read_card(path: Path) -> Card:
    with _opened(path) as file:
        return Card.from_metadata(file.metadata() or {}, path)


def read_weights(path: Path) -> tuple[dict[str, Tensor], Card]:
    card = read_card(path)
    with _opened(path) as file:
        return {name: file.get_tensor(name) for name in file.keys()}, card  # noqa: SIM118


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, "pt") as file:
            yield file
    except SafetensorError as error:
        raise InputError(
            f"{path} is not a whole .safetensors file ({error}). Copy it again, or if it is a checkpoint of "
            "mmsegmentation's, run `segkit convert` on it."
        ) from None


def load_weights(path: Path) -> tuple[Segmenter, Card]:
    tensors, card = read_weights(path)
    return model_with(tensors, card, path), card


def model_with(tensors: dict[str, Tensor], card: Card, source: object) -> Segmenter:
    with torch.random.fork_rng(devices=[]):  # loading a model must not shift the caller's random numbers
        model = Segmenter(card.config.model, len(card.labels))
    try:
        model.load_state_dict(tensors)
    except RuntimeError as error:
        detail = " ".join(str(error).split("\n\t")[1].split())[:300]
        raise InputError(f"{source}: its tensors do not fit the model that it describes ({detail}).") from None
    return model.eval()
