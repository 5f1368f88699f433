import csv
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from generated import live_model, live_weights, save, smooth_image, with_labels
from PIL import Image, PngImagePlugin

import segkit
from segkit.core.labels import LabelSpace
from segkit.inference import file_memo, outputs
from segkit.inference.predictor import Predictor
from segkit.io.files import digest
from segkit.io.image_encoding import encode_png
from segkit.io.provenance import origin_of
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
    save_weights(model := tmp_path / "m.safetensors", network, with_labels(card, labels))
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


@pytest.fixture
def predict(cli, model, tmp_path, monkeypatch):
    """In a project of in/a.png and in/b.png: runs `predict` into out/, and returns its messages."""
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate("ab"):
        save(tmp_path / f"in/{name}.png", smooth_image(30, 50, seed))

    def run(*options, inputs="in", out="out", status=0):
        cli("predict", model.name, inputs, "--out", out, *options, status=status)
        return cli.messages

    return run


def correct(path, keep_comment=True, mode="P"):
    """Paint the top ten rows as class 1 and the rest as class 2. Returns the file's bytes."""
    with Image.open(path) as image:
        text = PngImagePlugin.PngInfo()
        if keep_comment:
            text.add_text("comment", image.info["comment"])
        edited = image.copy()
    edited.paste(2, (0, 0, 50, 30))
    edited.paste(1, (0, 0, 50, 10))
    edited.convert(mode).save(path, pnginfo=text)
    return Path(path).read_bytes()


CORRECTED = [0, 500, 1000, 0, 0]


def areas_in(path):
    table = {}
    for row in csv.DictReader(Path(path).read_text().splitlines()):
        table.setdefault(row["image"], []).append(int(row["pixels"]))
    return table


def areas_of(mask):
    return np.bincount(np.ravel(Image.open(mask)), minlength=5).tolist()


def pictures(out="out"):
    return {path.relative_to(out).as_posix(): path.read_bytes() for path in Path(out).glob("*/*")}


def forbid(monkeypatch, owner, name):
    monkeypatch.setattr(owner, name, lambda *_: pytest.fail(f"{name} was called"))


@pytest.mark.parametrize(("keep_comment", "status"), [(True, 0), (False, 2)])
@pytest.mark.parametrize("mode", ["P", "RGB"])
def test_a_corrected_mask_is_kept_named_and_counted(predict, model, keep_comment, status, mode):
    predict()
    corrected = correct("out/masks/a.png", keep_comment, mode)
    assert "masks/a.png" in predict(status=status)
    live_weights(model, "fcn")
    assert "masks/a.png" in predict("--areas", "csv", status=status)
    assert Path("out/masks/a.png").read_bytes() == corrected
    assert np.array_equal(Image.open("out/masks/b.png"), segkit.load(model).predict("in/b.png"))
    assert areas_in("out/areas.csv") == {"in/a.png": CORRECTED, "in/b.png": areas_of("out/masks/b.png")}


def test_a_mask_corrected_while_the_model_works_is_kept(predict, monkeypatch):
    predict()
    original, corrected = Predictor.classes_of_batch, []

    def predict_and_correct(*arguments):
        corrected.append(correct("out/masks/a.png"))
        return original(*arguments)

    monkeypatch.setattr(Predictor, "classes_of_batch", predict_and_correct)
    assert "masks/a.png was changed" in predict("--flip", inputs="in/a.png")
    assert [Path("out/masks/a.png").read_bytes()] == corrected


def test_a_dataset_as_input_and_out_keeps_its_masks_and_gets_the_rest(predict):
    truth = save(Path("in/masks/a.png"), np.full((30, 50), 255, np.uint8)).read_bytes()
    said = predict("--areas", "csv", out="in", status=2)
    assert "masks/a.png exists" in said
    assert "1 of 2 images" in said
    assert sorted(pictures("in")) == ["masks/a.png", "masks/b.png", "overlays/a.jpg", "overlays/b.jpg"]
    assert pictures("in")["masks/a.png"] == truth
    assert list(areas_in("in/areas.csv")) == ["in/b.png"]


@pytest.mark.parametrize("kind", ["csv", "json"])
def test_areas_with_notes_are_kept_and_the_new_ones_are_beside_them(predict, kind):
    table, beside = Path(f"out/areas.{kind}"), Path(f"out/areas-2.{kind}")
    predict("--areas", kind)
    notes = table.read_bytes() + b"checked on Monday"
    table.write_bytes(notes)
    for options in ([], ["--flip"]):
        assert f"new areas are in {beside}" in predict("--areas", kind, *options)
    assert table.read_bytes() == notes
    fresh = beside.read_bytes()
    table.unlink()
    predict("--areas", kind, "--flip")
    assert (table.read_bytes(), list(Path("out").glob("areas*"))) == (fresh, [table])


def test_a_foreign_table_is_kept(predict):
    Path("out").mkdir()
    Path("out/areas.csv").write_text("field,hectares")
    assert "areas" not in predict()
    assert "areas.csv exists" in predict("--areas", "csv", status=2)
    assert Path("out/areas.csv").read_text() == "field,hectares"
    assert list(areas_in("out/areas-2.csv")) == ["in/a.png", "in/b.png"]


def test_areas_count_the_masks_of_earlier_commands(predict):
    predict("--areas", "csv", inputs="in/a.png")
    predict(inputs="in/b.png")
    assert areas_in("out/areas.csv") == {f"in/{name}.png": areas_of(f"out/masks/{name}.png") for name in "ab"}


def test_results_of_an_earlier_model_are_refreshed_or_marked(predict, model):
    everything = ("--color", "--raw-ids", "--confidence", "--areas", "csv")
    predict(*everything)
    before = pictures()
    live_weights(model, "fcn")
    predict(*everything, out="fresh")
    assert "masks/b.png" in predict("--masks-only", inputs="in/a.png")
    of_b = [name for name in before if "/b." in name]
    assert pictures() == pictures("fresh") | {name: before[name] for name in of_b}
    assert set(Path("out/outdated.csv").read_text().split()) == {"file,edited", *(f"{name},no" for name in of_b)}
    assert list(areas_in("out/areas.csv")) == ["in/a.png"]
    correct("out/masks/b.png")
    predict("--masks-only", inputs="in/a.png")
    assert "masks/b.png,yes" in Path("out/outdated.csv").read_text()
    assert areas_in("out/areas.csv")["in/b.png"] == CORRECTED
    Path("out/masks/b.png").unlink()
    assert "Outdated" not in predict("--masks-only")
    assert pictures() == pictures("fresh")
    assert not Path("out/outdated.csv").exists()


def test_a_correction_of_a_current_mask_is_not_called_outdated(predict):
    predict()
    correct("out/masks/a.png")
    assert "Outdated" not in predict()


def test_the_result_of_an_input_that_broke_is_marked(predict):
    predict("--masks-only", "--areas", "csv")
    Path("in/a.png").write_bytes(b"broken")
    predict("--masks-only", status=2)
    assert Path("out/outdated.csv").read_text().split() == ["file,edited", "masks/a.png,no"]
    assert list(areas_in("out/areas.csv")) == ["in/b.png"]


def test_a_copied_project_continues(predict, tmp_path, tmp_path_factory, monkeypatch):
    predict("--areas", "csv")
    before = pictures()
    copy = tmp_path_factory.mktemp("elsewhere") / "copy"
    monkeypatch.chdir(shutil.copytree(tmp_path, copy, copy_function=shutil.copyfile))
    with monkeypatch.context() as patch:
        forbid(patch, Predictor, "classes_of_batch")
        assert "2 of 2 images were already finished" in predict("--areas", "csv")
    save(Path("in/b.png"), smooth_image(30, 51))
    predict()
    assert {name for name in before if pictures()[name] != before[name]} == {"masks/b.png", "overlays/b.jpg"}
    assert sum(areas_in("out/areas.csv")["in/b.png"]) == 30 * 51


def test_another_input_of_the_same_name_gets_none_of_its_pictures(predict):
    predict("--masks-only")
    before = pictures()
    for name in "ac":
        save(Path(f"other/{name}.png"), smooth_image(20, 20))
    assert "another image than other/a.png" in predict(inputs="other", status=2)
    assert pictures().items() >= before.items()
    assert set(pictures()) - set(before) == {"masks/c.png", "overlays/c.jpg"}


def test_a_finished_folder_is_not_read_again(predict, monkeypatch):
    monkeypatch.setattr(file_memo, "SETTLING_SECONDS", -1)
    predict()
    predict()
    with monkeypatch.context() as patch:
        forbid(patch, outputs, "digest_file")
        forbid(patch, outputs, "is_unchanged")
        predict()
    status = Path("out/masks/a.png").stat()
    correct("out/masks/a.png")
    os.utime("out/masks/a.png", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert "masks/a.png was changed" in predict()


def test_a_result_of_release_0_1_is_replaced_only_by_the_same_pixels(predict, model):
    predictor = segkit.load(model)
    Path("out/masks").mkdir(parents=True)
    for name in "ab":
        comment = f"segkit {digest([str(Path(f'in/{name}.png').resolve())])} {'0' * 24}"
        mask = predictor.predict(f"in/{name}.png")
        Path(f"out/masks/{name}.png").write_bytes(encode_png(mask, predictor.labels.colors, comment))
    corrected = correct("out/masks/a.png")
    said = predict("--areas", "csv")
    assert "masks/a.png is from segkit 0.1" in said
    assert "b.png" not in said
    assert pictures()["masks/a.png"] == corrected
    assert origin_of(Path("out/masks/b.png")).kind == "masks"
    assert areas_in("out/areas.csv")["in/a.png"] == CORRECTED


def test_an_empty_result_is_redone_and_a_damaged_one_is_named(predict):
    predict()
    before = pictures()
    Path("out/masks/a.png").write_bytes(b"")
    Path("out/masks/b.png").write_bytes(before["masks/b.png"][:-40])
    assert "masks/b.png is damaged" in predict(status=2)
    assert pictures()["masks/a.png"] == before["masks/a.png"]


def test_what_cannot_be_read_in_a_folder_is_named(predict, monkeypatch):
    for name in ("phone.HEIC", "brain.nii.gz", "notes.txt"):
        Path("in", name).write_bytes(b"data")
    Path("in/locked").mkdir()
    Path("in/linked").symlink_to("unplugged")
    scandir = os.scandir

    def refuse(path):
        if str(path).endswith("locked"):
            raise PermissionError(13, "Permission denied", str(path))
        return scandir(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", refuse)
        said = predict("--masks-only", status=2)
    for text in ("2 of 4 images", "phone.HEIC is in", "brain.nii.gz is in", "locked cannot", "linked is a broken"):
        assert text in said
    assert "notes" not in said
    Path("in/linked").unlink()
    for name in ("phone.jpg", "brain.png"):  # the remedy
        save(Path("in", name), smooth_image(20, 20))
    assert "4 of 4 images" in predict("--masks-only")


def test_an_attention_picture_that_was_drawn_on_is_kept(cli, model, tmp_path):
    image, first = save(tmp_path / "a.png", smooth_image(30, 50)), tmp_path / "out/a-1-2.png"
    command = ("attention", model, image, "--at", 1, 2, "--out", first.parent)
    assert cli(*command).strip() == cli(*command).strip() == str(first)
    marked = correct(first, mode="RGB")
    assert cli(*command).strip() == str(first.with_name("a-1-2-2.png"))
    assert (f"{first} is kept" in cli.messages, first.read_bytes()) == (True, marked)
    save(first, smooth_image(9, 9))
    assert "not overwritten" in cli(*command, status=2)
    assert Image.open(first).size == (9, 9)
