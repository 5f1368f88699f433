"""mmsegmentation's FCN, CCNet, DANet and Non-local checkpoints, from versions 0.x and 1.x."""

import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from segkit.config import parse_config
from segkit.core.bands import IMAGENET_MEAN, IMAGENET_STD
from segkit.core.errors import InputError
from segkit.core.labels import LabelSpace
from segkit.core.standard_labels import STANDARD_LABELS
from segkit.io.card import Card
from segkit.models.own import Model
from segkit.models.published.catalogue import recognise, sha256_of
from segkit.models.published.inert_pickle import load_inert
from segkit.models.published.mmseg_config import parse_literals, translate
from segkit.models.weights import model_with
from segkit.runtime.console import say

# Applied in order to each tensor's name.
_RENAMES = (
    (r"^module\.", ""),
    (r"^backbone\.stem\.7", "backbone.bn1"),
    (r"^backbone\.stem", "backbone.conv1"),
    (r"^backbone", "encoder"),
    (r"^auxiliary_head\.convs\.0", "aux.0"),
    (r"^auxiliary_head\.conv_seg", "aux.1"),
    (r"^decode_head", "head"),
    (r"convs\.0", "before"),
    (r"convs\.1", "after"),
    (r"conv_cat", "fuse"),
    (r"\.conv_seg", ".classifier"),
    (r"\.(cca|nl_block)\.", ".block."),
    (r"concat_project\.conv\.weight", "w"),
    (r"(query|key|value|theta|phi|\bg)(_conv|_project|\.conv)", r"\1"),
    (r"conv_out", "out"),
    (r"gamma\.scale", "gamma"),
    (r"\.pam", ".position"),
    (r"\.cam", ".channel"),
    (r"(position|channel)\.", r"branches.\1.1."),
    (r"(position|channel)_in_conv", r"branches.\1.0"),
    (r"(position|channel)_out_conv", r"branches.\1.2"),
    (r"(position|channel)_conv_seg", r"branch_classifiers.\1"),
    (r"\.conv\.", ".0."),
    (r"\.bn\.", ".1."),
)


def convert_checkpoint(path: Path) -> tuple[Model, Card]:
    if not path.is_file():
        raise InputError(f"{path} does not exist. Give a checkpoint (.pth) that mmsegmentation wrote.")
    checkpoint = load_inert(path)
    published = _as_published(path)
    try:
        meta = {} if published else checkpoint["meta"]
        tree = published or translate(parse_literals(meta.get("cfg") or meta["config"]), path)
        tensors = {_rename(name): tensor for name, tensor in checkpoint["state_dict"].items()}
        labels = _labels(meta, tree["data"]["format"], len(tensors["head.classifier.weight"]), path)
        _refuse_impossible_values(tensors, path)
    except (KeyError, TypeError, AttributeError, SyntaxError, IndexError) as error:
        raise InputError(
            f"{path} lacks what an mmsegmentation checkpoint holds ({type(error).__name__}: {error}). "
            "Give one with its `state_dict`, and its config under `meta`."
        ) from None
    if "head.block.w" in tensors:
        tensors["head.block.w"] = tensors["head.block.w"].reshape(2, -1)
    tree["model"]["aux"] = _has_standard_auxiliary_head(tensors)
    if not tree["model"]["aux"]:  # it serves only training, so any other kind can be left behind
        tensors = {name: tensor for name, tensor in tensors.items() if not name.startswith("aux")}
    card = Card.of(parse_config(tree, path), labels)
    tensors |= {"mean": torch.tensor(IMAGENET_MEAN).view(3, 1, 1), "std": torch.tensor(IMAGENET_STD).view(3, 1, 1)}
    return model_with(tensors, card, path), card


def _as_published(path: Path) -> dict[str, Any] | None:
    """The config tree from the zoo's table, if the file is one of those."""
    sha256 = sha256_of(path)
    model = recognise(path.name, sha256)
    if model is None:
        return None
    if not model.has_hash(sha256):
        say(
            f"{path.name} is taken for zoo/{model.name} by its name alone, as its SHA-256 is not the one in that name. "
            f"Some published files are like that. `segkit evaluate` should find an mIoU near {model.miou}."
        )
    return model.config_tree()


def _refuse_impossible_values(tensors: dict[str, Tensor], path: Path) -> None:
    """torch's format before zip has no checksum, but random bytes are often NaN, or negative where none can be."""
    for name, tensor in tensors.items():
        if not tensor.isfinite().all() or (name.endswith("running_var") and (tensor < 0).any()):
            raise InputError(
                f"{path} has impossible values in {name}: it is damaged, or its training diverged. "
                "Download or copy it again, or give an earlier checkpoint."
            )


def _rename(name: str) -> str:
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)
    return name


def _has_standard_auxiliary_head(tensors: dict[str, Tensor]) -> bool:
    weight = tensors.get("aux.0.0.weight")
    is_alone = not any(name.startswith("auxiliary_head") for name in tensors)
    return is_alone and weight is not None and weight.shape == (256, 1024, 3, 3)


def _labels(meta: dict[str, Any], dataset: str, count: int, path: Path) -> LabelSpace:
    if count < 2:
        raise InputError(f"{path} has one sigmoid output, which segkit cannot convert. It takes a logit a class.")
    standard = STANDARD_LABELS.get(dataset)
    if standard and len(standard) == count:
        return standard

    def listed(key: str) -> Any:
        value = (meta.get("dataset_meta") or {}).get(key) or meta.get(key.upper())  # 1.x, then 0.x
        return value if isinstance(value, list | tuple) and len(value) == count else None

    return LabelSpace.of([str(name) for name in listed("classes") or range(count)], listed("palette"))
