"""Starting a model from another's weights."""

from pathlib import Path

import torch

from segkit.config import Config, ModelConfig, override
from segkit.core.errors import InputError, first_few
from segkit.core.labels import LabelSpace, match_names
from segkit.io.card import read_card
from segkit.models.own import Model
from segkit.models.stems import kernels_for
from segkit.models.weights import read_weights
from segkit.runtime.console import say


def adopt_architecture(config: Config, path: Path) -> Config:
    """The encoder is always that of the model at `path`. So is the head, unless the recipe names another."""
    wanted = config.model
    stored = read_card(path).spec.architecture
    if wanted.encoder_gate not in (None, stored.encoder_gate):
        raise InputError(
            f"model.encoder_gate={wanted.encoder_gate} does not fit {path}, which has none such. Unset it."
        )
    keys = {"module", "encoder", "encoder_gate"}
    if "model.head" in config.auto or wanted.head == stored.head:
        keys |= ModelConfig.model_fields.keys() - wanted.model_fields_set - {"pretrained"}
    if "model.encoder" not in config.auto and wanted.encoder != stored.encoder:
        say(f"The encoder is {stored.encoder}, as in {path}, and not the recipe's {wanted.encoder}.")
    return override(config, {"model": stored.model_dump(include=keys)})


@torch.no_grad()
def initialise_from(model: Model, labels: LabelSpace, path: Path) -> None:
    """Copy every tensor that fits. A classifier keeps the rows of the classes that both models name."""
    tensors, card = read_weights(path)
    rows = match_names(labels.names, card.spec.labels.names)
    classifiers = model.classifiers()
    not_copied = set()
    for name, tensor in model.state_dict().items():
        layer, stored = name.rpartition(".")[0], tensors.get(name)
        if stored is not None and layer in classifiers and stored.shape[1:] == tensor.shape[1:]:
            tensor[list(rows)] = stored[list(rows.values())]
        elif stored is not None and stored.shape == tensor.shape:
            tensor.copy_(stored)
        elif stored is not None and stored.ndim == 4 and _is_stem(tensor, stored, model.bands, card.spec.bands.count):
            tensor.copy_(kernels_for(stored, model.bands))
        elif name not in ("mean", "std"):  # which have one number for each band, and are not learnt
            not_copied.add(layer)
    say(f"Starting from {path}.")
    if model.bands != card.spec.bands.count:
        say(f"Its first convolution is adapted from {card.spec.bands.count} bands to {model.bands}.")
    if classifiers and labels.names != card.spec.labels.names:
        kept = first_few([labels.names[row] for row in rows if next(iter(classifiers)) not in not_copied], 10) or "none"
        say(f"The classifier is renewed for {len(labels)} classes. Kept by name: {kept}.")
    if not_copied:
        say(f"With random weights, as that model has none that fit: {first_few(sorted(not_copied))}.")


def _is_stem(tensor: torch.Tensor, stored: torch.Tensor, bands: int, stored_bands: int) -> bool:
    """Whether these are one convolution's weights, which differ only in the two models' numbers of bands."""
    return stored.shape[1:2] == (stored_bands,) and tensor.shape == (len(stored), bands, *stored.shape[2:])
