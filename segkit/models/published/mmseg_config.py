"""The config text inside an mmsegmentation checkpoint, parsed for its literals and never run, as segkit's keys."""

import ast
from collections.abc import Iterator
from typing import Any

from segkit.core.bands import IMAGENET_MEAN, IMAGENET_STD
from segkit.core.errors import InputError

_HEADS = {"FCNHead": "fcn", "CCHead": "ccnet", "DAHead": "danet", "NLHead": "nonlocal"}
_ENCODER_SUFFIXES = {"ResNetV1c": "c", "ResNet": ""}
_OUTPUT_STRIDES = {((1, 2, 1, 1), (1, 1, 2, 4)): 8, ((1, 2, 2, 1), (1, 1, 1, 2)): 16}
_DATASETS = {"CityscapesDataset": "cityscapes", "ADE20KDataset": "ade20k", "PascalVOCDataset": "voc"}
_MEAN = tuple(round(255 * value, 3) for value in IMAGENET_MEAN)
_STD = tuple(round(255 * value, 3) for value in IMAGENET_STD)

# Settings that change the function but no tensor's shape, with the values that segkit computes. The first is the
# default. Any other change shows up as a tensor that does not fit.
_BACKBONE_NEEDS: dict[str, Any] = {"style": ["pytorch"], "dcn": [None], "plugins": [None], "avg_down": [False]}
_HEAD_NEEDS: dict[str, Any] = {
    "dilation": [1],
    "input_transform": [None],
    "in_index": [-1, 3],
    "act_cfg": [{"type": "ReLU"}],
}


def parse_literals(text: str) -> dict[str, Any]:
    """The top-level assignments. Whatever is not a literal or `dict(...)` becomes None."""
    assignments = (node for node in ast.parse(text).body if isinstance(node, ast.Assign))
    return {getattr(node.targets[0], "id", ""): _literal(node.value) for node in assignments}


def _literal(node: ast.expr) -> Any:
    if isinstance(node, ast.Call) and getattr(node.func, "id", None) == "dict":
        listed = _literal(node.args[0]) if node.args else {}
        return (listed or {}) | {keyword.arg: _literal(keyword.value) for keyword in node.keywords}
    if isinstance(node, ast.Dict):
        return {_literal(key): _literal(value) for key, value in zip(node.keys, node.values, strict=True) if key}
    if isinstance(node, ast.List | ast.Tuple):
        return tuple(map(_literal, node.elts))
    try:
        return ast.literal_eval(node)
    except ValueError:
        return None


def translate(settings: dict[str, Any], source: object) -> dict[str, Any]:
    """A config tree with the same architecture, dataset and test protocol."""
    model = settings["model"]

    def need(what: str, value: Any, supported: Any) -> None:
        if value not in supported:
            taken = " or ".join(map(str, supported))
            raise InputError(f"{source}: {what} is {value}, which segkit cannot convert. It takes {taken}.")

    need("the model", model["type"], ["EncoderDecoder"])
    backbone, head = model["backbone"], model["decode_head"]
    need("the head", head["type"], list(_HEADS))
    need("the backbone", backbone["type"], list(_ENCODER_SUFFIXES))
    need("the neck", (model.get("neck") or {}).get("type"), [None])
    for name, part, needs in (("backbone", backbone, _BACKBONE_NEEDS), ("decode_head", head, _HEAD_NEEDS)):
        for key, supported in needs.items():
            need(f"{name}.{key}", part.get(key, supported[0]), supported)
    grid = (backbone.get("strides", (1, 2, 2, 2)), backbone.get("dilations", (1, 1, 1, 1)))
    need("backbone (strides, dilations)", grid, list(_OUTPUT_STRIDES))
    need("backbone.contract_dilation", backbone.get("contract_dilation", False), [True])
    need("backbone.depth", backbone["depth"], [50, 101, 152])

    norm = model.get("data_preprocessor") or settings.get("img_norm_cfg") or {}
    need("the input's mean and std", (norm.get("mean", _MEAN), norm.get("std", _STD)), [(_MEAN, _STD)])
    need("the conversion to RGB", norm.get("bgr_to_rgb", norm.get("to_rgb", "type" not in norm)), [True])

    dataset = _DATASETS.get(settings.get("dataset_type", ""), "custom")
    return {
        "name": f"{dataset}/{_HEADS[head['type']]}_r{backbone['depth']}",
        "data": {"format": dataset},
        "model": {
            "encoder": f"resnet{backbone['depth']}{_ENCODER_SUFFIXES[backbone['type']]}",
            "output_stride": _OUTPUT_STRIDES[grid],
            "multi_grid": backbone.get("multi_grid") or (),
            "head": _HEADS[head["type"]],
            "width": head["channels"],
            "align_corners": head.get("align_corners", False),
            "recurrence": head.get("recurrence", 2),
            "nonlocal_mode": head.get("mode", "embedded_gaussian"),
            "nonlocal_scale": head.get("use_scale", True),
            "nonlocal_reduction": head.get("reduction", 2),
            "position_reduction": max(head["channels"] // head.get("pam_channels", head["channels"] / 8), 1),
        },
        "test": _protocol(settings, dataset),
    }


def _protocol(settings: dict[str, Any], dataset: str) -> dict[str, Any]:
    # The earliest checkpoints keep test_cfg beside the model.
    test = settings["model"].get("test_cfg") or settings.get("test_cfg") or {}
    box = next(_boxes(settings.get("test_pipeline") or ()), None)
    if dataset == "cityscapes" and box == (2048, 1024):  # the frames' own size
        box = None
    windows = {"window": test["crop_size"], "stride": test["stride"]} if test.get("mode") == "slide" else {}
    return {"fit": box, **windows}


def _boxes(pipeline: tuple[dict[str, Any], ...]) -> Iterator[tuple[int, int]]:
    for step in pipeline:
        if box := step.get("img_scale") or step.get("scale"):
            yield box
