import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from generated import live_model, live_weights, save, smooth_image
from PIL import Image

import segkit
from segkit.labels import LabelSpace
from segkit.models.weights import save_weights


@pytest.fixture
def model(tmp_path):
    return live_weights(tmp_path / "m.safetensors")


def test_one_bad_file_is_named_and_the_rest_are_written(cli, model, tmp_path):
    for name in ("a.png", "sub/ü c.JPG", "z.bmp"):
        save(tmp_path / "in" / name, smooth_image(30, 50))
    (tmp_path / "in/broken.jpg").write_bytes(b"\xff\xd8\xff")
    (tmp_path / "in/._a.png").write_bytes(b"litter")
    said = cli("predict", model, tmp_path / "in", tmp_path / "gone.png", "--out", tmp_path / "out", status=2)
    assert ("broken.jpg" in said, "gone.png" in said, "._a" in said) == (True, True, False)
    assert sorted(path.stem for path in (tmp_path / "out/overlays").iterdir()) == ["a", "z", "ü c"]
    mask = Image.open(tmp_path / "out/masks/a.png")
    assert mask.mode == "P"
    assert np.array_equal(mask, segkit.load(model).predict(tmp_path / "in/a.png"))


def test_inputs_that_share_a_name_each_keep_their_mask(cli, model, tmp_path):
    for width, name in enumerate(("a/x.png", "b/x.png", "b/x.jpg"), 20):
        save(tmp_path / "in" / name, smooth_image(20, width))
    cli("predict", model, tmp_path / "in", tmp_path / "in/a/x.png", "--out", tmp_path / "out")
    widths = {path.stem: Image.open(path).width for path in (tmp_path / "out/masks").iterdir()}
    assert widths == {"a_x": 20, "b_x_png": 21, "b_x_jpg": 22}
    cli("predict", model, tmp_path / "in/a", "--out", tmp_path / "apart")
    assert "not overwritten" in cli("predict", model, tmp_path / "in/b/x.png", "--out", tmp_path / "apart", status=2)


def test_a_users_own_masks_are_never_overwritten(cli, model, tmp_path):
    image, truth = (save(tmp_path / folder / "x.png", smooth_image(20, 20)) for folder in ("images", "masks"))
    assert "masks/x.png exists" in cli("predict", model, image, "--out", tmp_path, status=2)
    assert truth.read_bytes() == image.read_bytes()


def test_only_what_is_unfinished_or_outdated_is_redone(cli, model, tmp_path):
    photos = tmp_path / "in"
    for name in "abc":
        save(photos / f"{name}.png", smooth_image(30, 50))

    def written(*options):
        before = {path: path.stat().st_ino for path in photos.glob("out/*/*")}
        cli("predict", model, photos, "--out", photos / "out", *options)
        return sorted(path.name for path in photos.glob("out/*/*") if before.get(path) != path.stat().st_ino)

    assert written("--masks-only") == ["a.png", "b.png", "c.png"]
    assert written() == ["a.jpg", "b.jpg", "c.jpg"]
    assert written() == []
    save(photos / "b.png", smooth_image(30, 51))
    assert written() == ["b.jpg", "b.png"]
    assert len(written("--flip")) == 6
    live_weights(model, "fcn")
    assert len(written("--flip")) == 6


def test_further_outputs(cli, tmp_path):
    (network, card), image = live_model(classes=3), save(tmp_path / "a.png", smooth_image(60, 90))
    labels = LabelSpace.of(["=1+1", "b", "c"], [(9, 9, 9), (200, 0, 0), (0, 0, 200)], [7, 300, 26])
    save_weights(model := tmp_path / "m.safetensors", network, replace(card, labels=labels))
    for kind in ("csv", "json"):
        cli("predict", model, image, "--out", tmp_path, "--color", "--raw-ids", "--confidence", "--areas", kind)
    mask, colors, ids, confidence = (
        np.array(Image.open(tmp_path / kind / "a.png")) for kind in ("masks", "colors", "ids", "confidence")
    )
    assert np.array_equal(colors, np.array(labels.colors)[mask])
    assert np.array_equal(ids, np.array([7, 300, 26])[mask])
    assert np.abs(confidence - 255 * segkit.load(model).probabilities(image).max(0)).max() < 0.501
    areas = [int((mask == index).sum()) for index in range(3)]
    with (tmp_path / "areas.csv").open() as file:
        rows = [(row["class"], int(row["pixels"])) for row in csv.DictReader(file)]
    assert rows == list(zip(["'=1+1", "b", "c"], areas, strict=True))
    assert [row["pixels"] for row in json.loads((tmp_path / "areas.json").read_text())] == areas
    legend = np.array(Image.open(tmp_path / "overlays/a.jpg"), int)[60:]
    assert np.abs(legend - labels.colors[np.argmax(areas)]).max(2).min() < 30
