"""Starting a model from another's weights."""

from pathlib import Path

import torch

from segkit.config import Config, ModelConfig, override
from segkit.core.errors import InputError, first_few
from segkit.core.labels import LabelSpace, match_names
from segkit.io.card import read_card
from segkit.models.segmenter import Segmenter
from segkit.models.weights import read_weights
from segkit.runtime.console import say


def adopt_architecture(config: Config, path: Path) -> Config:
    """The encoder is always that of the model at `path`. So is the head, unless the recipe names another."""
    own, theirs = config.model, read_card(path).config.model
    if own.encoder_gate not in (None, theirs.encoder_gate):
        raise InputError(f"model.encoder_gate={own.encoder_gate} does not fit {path}, which has none such. Unset it.")
    keys = {"encoder", "encoder_gate"}
    if "model.head" in config.auto or own.head == theirs.head:
        keys |= ModelConfig.model_fields.keys() - own.model_fields_set - {"pretrained"}
    if "model.encoder" not in config.auto and own.encoder != theirs.encoder:
        say(f"The encoder is {theirs.encoder}, as in {path}, and not the recipe's {own.encoder}.")
    return override(config, {"model": theirs.model_dump(include=keys)})


@torch.no_grad()
def initialise_from(model: Segmenter, labels: LabelSpace, path: Path) -> None:
    """Copy every tensor that fits. A classifier keeps the rows of the classes that both models name."""
    tensors, card = read_weights(path)
    rows = match_names(labels.names, card.labels.names)
    classifiers = model.classifiers()
    fresh = set()
    for name, own in model.state_dict().items():
        layer, theirs = name.rpartition(".")[0], tensors.get(name)
        if theirs is not None and layer in classifiers and theirs.shape[1:] == own.shape[1:]:
            own[list(rows)] = theirs[list(rows.values())]
        elif theirs is not None and theirs.shape == own.shape:
            own.copy_(theirs)
        else:
            fresh.add(layer)
    say(f"Starting from {path}.")
    if labels.names != card.labels.names:
        kept = first_few([labels.names[row] for row in rows if next(iter(classifiers)) not in fresh], 10) or "none"
        say(f"The classifier is renewed for {len(labels)} classes. Kept by name: {kept}.")
    if fresh:
        say(f"With random weights, as that model has none that fit: {first_few(sorted(fresh))}.")
