"""The weights file: safetensors, with the model's card in its metadata."""

import textwrap
from pathlib import Path

import torch
from safetensors.torch import load_file, save
from torch import Tensor

from segkit.core.errors import InputError
from segkit.io.card import Card, read_card
from segkit.io.files import write_atomically
from segkit.io.runs import Run
from segkit.models import own
from segkit.models.blank import without_random_weights


def save_weights(path: Path, model: own.Model, card: Card) -> None:
    # Copies, because safetensors refuses tensors that share memory, as tied weights do.
    tensors = {
        name: tensor.to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in model.state_dict().items()
    }
    write_atomically(path, save(tensors, card.to_metadata()))


def read_weights(path: Path) -> tuple[dict[str, Tensor], Card]:
    card = read_card(path)  # which also refuses a file that is not whole
    return load_file(path), card


def load_weights(path: Path) -> tuple[own.Model, Card]:
    tensors, card = read_weights(path)
    return model_with(tensors, card, path), card


def model_with(tensors: dict[str, Tensor], card: Card, source: Path) -> own.Model:
    architecture = card.spec.architecture
    skeleton = own.skeleton_for(Run.holding(source), architecture)
    if skeleton is not None:
        load_tensors(skeleton, tensors, source, assign=True)
        return skeleton.eval()
    # The user's own code may draw numbers that are not stored, so only segkit's layers skip that.
    is_all_segkits = own.is_all_segkits(architecture)
    with without_random_weights() if is_all_segkits else torch.random.fork_rng(devices=[]):
        model = own.build(architecture, len(card.spec.labels), card.spec.bands.count)
    load_tensors(model, tensors, source)
    return model.eval()


def load_tensors(model: own.Model, tensors: dict[str, Tensor], source: object, assign: bool = False) -> None:
    try:
        model.load_state_dict(tensors, assign=assign)
    except RuntimeError as error:
        detail = textwrap.shorten(str(error).partition("\n\t")[2] or str(error), 300)
        raise InputError(
            f"{source}: its tensors do not fit the model ({detail}). If that has parts of your own, give the code that "
            "it was trained with. Otherwise copy the file again."
        ) from None
