"""Masks that segkit predicted, put back into a dataset."""

import shutil

import numpy as np
import pytest
from generated import live_model, with_labels
from PIL import Image, PngImagePlugin
from scenes import COUNT, TWO, at_once, by_name, check, offered, pairs, scene, white, with_text

import segkit
from segkit.core.labels import LabelSpace
from segkit.data.dataset import open_dataset
from segkit.io.provenance import Origin, encode_with_origin
from segkit.models.weights import save_weights

NEW = range(COUNT, COUNT + 4)


def put_predictions(root, names, numbers=NEW, folder="masks", kind="masks"):
    """The model finds the second box, and calls it by its last name."""
    labels = LabelSpace.of(names)
    for n in numbers:
        classes = np.uint8(np.where(scene(n)[1] == 2, len(names) - 1, names.index("background")))
        pixels = labels.paint(classes) if kind == "colors" else classes
        (root / folder).mkdir(parents=True, exist_ok=True)
        (root / folder / f"{n}.png").write_bytes(encode_with_origin(pixels, Origin(kind).with_classes(labels))[0])
    return root


def validation(root, *keys):
    dataset = open_dataset(segkit.load_config("custom", [f"data.root={root}", *keys]).data)
    return {int(sample.image.stem) for sample in dataset.samples("val")}


@pytest.fixture
def data(tmp_path):
    return pairs(pairs(tmp_path / "data", white), label=None, numbers=NEW)


@pytest.mark.parametrize("kind", ["masks", "colors"])
@pytest.mark.parametrize("names", [["background", "crack"], ["rust", "background", "Crack"]])
def test_they_are_read_by_their_own_classes(data, names, kind):
    report = at_once(put_predictions(with_text(data, "classes.txt", "background\ncrack"), names, kind=kind))
    assert (by_name(report)["crack"], report["ignored_pixels"]) == (TWO[1] + 200 * len(NEW), 0)


def test_a_class_that_the_dataset_lacks_is_a_question(data):
    put_predictions(with_text(data, "classes.txt", "background\ncrack"), ["background", "rust"])
    same, further = map(by_name, offered(data))
    assert (same["rust"], further["crack"], further["rust"]) == (TWO[1] + 800, TWO[1], 800)


def test_they_never_validate_until_they_are_corrected(data):
    put_predictions(data, ["background", "foreground"])
    everything = ("data.val_share=0.99", "data.groups={group}")
    assert validation(data, *everything) <= set(range(COUNT))
    with Image.open(path := data / f"masks/{COUNT}.png") as image:
        (text := PngImagePlugin.PngInfo()).add_text("comment", image.info["comment"])
        image.putpixel((0, 47), 1)
        image.convert("RGB").save(path, pnginfo=text)
    assert any(COUNT in validation(data, *everything, f"data.split_seed={seed}") for seed in range(2))
    assert by_name(at_once(data))["foreground"] == TWO[1] + 801


def test_nor_in_a_validation_folder_or_alone(tmp_path):
    for split, numbers in (("train", range(4)), ("val", range(4, 7))):
        pairs(tmp_path / "split", white, split + "/images/{n}.png", split + "/masks/{n}.png", numbers)
    assert validation(put_predictions(tmp_path / "split", ["background", "foreground"], [4], "val/masks")) == {5, 6}
    put_predictions(pairs(tmp_path / "alone", label=None, numbers=NEW), ["background", "crack"])
    assert "Add a mask that a person drew" in check(tmp_path / "alone")["said"]


def test_predicting_into_the_dataset_keeps_what_people_drew(cli, data, tmp_path):
    network, card = live_model(classes=2)
    model = tmp_path / "m.safetensors"
    save_weights(model, network, with_labels(card, LabelSpace.of(["background", "foreground"])))
    cli("predict", model, data / "images", "--out", data, "--color", "--confidence", status=2)
    found = sum(int(segkit.load(model).predict(data / f"images/{n}.png").sum()) for n in NEW)
    report = at_once(data)
    assert (report["images"], by_name(report)["foreground"]) == (COUNT + len(NEW), TWO[1] + found)

    shutil.rmtree(data / "masks")
    pairs(data, white, label="labels/{n}.png", numbers=range(COUNT + len(NEW)))
    cli("predict", model, data / "images", "--out", data)
    assert by_name(at_once(data))["foreground"] == 440 * (COUNT + len(NEW))
    for n in NEW:
        (data / f"labels/{n}.png").unlink()
    assert by_name(at_once(data))["foreground"] == TWO[1] + found
