"""Finding each image's mask."""

import shutil

import numpy as np
import pytest
from generated import save
from scenes import COLORS, COUNT, SIDE, THREE, TWO, at_once, by_name, check, counts, offered, pairs, scene, white

import segkit
from segkit.data.dataset import open_dataset

NAMES = [
    ("images/{n:03}_photo.png", "labels/{n:03}_labelled.png"),
    ("train/{n}_sat.jpg", "train/{n}_mask.png"),
    ("imagesTr/case_{n:03}_0000.png", "labelsTr/case_{n:03}.png"),
    ("raw/{n:02}.tif", "painted/labels{n:08}.png"),
    ("{n}.bmp", "{n}.png"),
    ("{n}.png", "{n}.bmp"),
    ("a/{n}", "b/{n}"),
    ("training/photos/{n}_training.tif", "training/tracing/{n}_first1.gif"),
    ("left/um_{n:06}.png", "truth/um_road_{n:06}.png"),
    ("case{n}/scan.png", "case{n}/outline.png"),
    ("{hash}/a/{hash}.png", "{hash}/b/only.png"),
    ("x/img_{n}.png", "x/seg_{n}.png"),
    ("photos/{n}.jpg", "done/{n}.jpg.png"),
    ("a {{b}}|c/{n}.jpg", "a {{b}}|c/{n} (drawn).png"),
]


@pytest.mark.parametrize(("image", "label"), NAMES)
def test_names_that_share_a_part_are_paired_and_the_content_tells_the_mask(tmp_path, image, label):
    report = at_once(pairs(tmp_path, image=image, label=label))
    assert (counts(report), report["problems"]) == (THREE, [])


def test_each_image_gets_its_own_mask_where_numbers_repeat(tmp_path):
    for n in range(9):
        pairs(tmp_path, image=f"a/t_{n // 3}_{n % 3}.png", label=f"b/m_{n // 3}_{n % 3}.png", numbers=[n])
    dataset = open_dataset(segkit.load_config("custom", [f"data.root={tmp_path}"]).data)
    for sample in dataset.samples("train") + dataset.samples("val"):
        expected = scene(3 * int(sample.id[-3]) + int(sample.id[-1]))
        assert all(map(np.array_equal, sample.read(dataset.labels), expected))


def test_a_field_of_view_is_not_taken_for_the_labels(tmp_path):
    disc = np.uint8(255) * (np.hypot(*(np.indices((SIDE, SIDE)) - SIDE / 2)) < SIDE / 2)
    pairs(pairs(tmp_path, white, label="tracing/{n}_first.png"), lambda *_: disc, label="mask/{n}_mask.png")
    question = check(tmp_path)["problems"][0]["message"].splitlines()[0]
    assert ("tracing/" in question, "mask/" in question) == (True, True)
    assert TWO in map(counts, offered(tmp_path))


def test_a_second_annotator_beside_the_first(tmp_path):
    pairs(tmp_path, white, "{n}.png", "{n}_1stHO.png")
    pairs(tmp_path, lambda n, mask: mask == 1, None, "{n}_2ndHO.png")
    found = [(report["images"], counts(report)[1]) for report in offered(tmp_path)]
    assert found[:2] == [(COUNT, TWO[1]), (COUNT, THREE[1])]


def test_copies_of_the_labels_and_by_products_need_no_question_but_are_named(tmp_path):
    pairs(pairs(tmp_path), lambda n, mask: COLORS[mask], label="masks_rgb/{n}.png")
    pairs(tmp_path, lambda n, mask: mask[::-1], image="overlays/{n}.jpg", label="predictions/{n}.png")
    report = at_once(tmp_path)
    assert list(by_name(report).items()) == list(zip(["class 0", "class 1", "class 2"], THREE, strict=True))
    assert all(name in report["problems"][0]["message"] for name in ("masks_rgb/", "overlays/", "predictions/"))


@pytest.mark.parametrize(("image", "label"), [("{kind}/{n}.jpg", "{kind}/{n}.png"), ("a/{n}.jpg", "b/{n}_{kind}.png")])
def test_a_folder_or_an_ending_may_be_the_class(tmp_path, image, label):
    one, two = map(by_name, offered(pairs(tmp_path, white, image, label)))
    assert one == {"background": TWO[0], "foreground": TWO[1]}
    assert two == {"background": TWO[0], "dent": TWO[1] // 2, "stain": TWO[1] // 2}


@pytest.mark.parametrize("label", ["masks/{}/{{n}}.png", "masks/{{n}}_{}.png", "{0}/{{n}}_{0}.png"])
def test_a_mask_for_each_class(tmp_path, label):
    pairs(tmp_path, white, label=label.format("optic_disc"))
    pairs(tmp_path, lambda n, mask: mask == 2, label=label.format("cup"))  # it lies within the other
    assert {"background": THREE[0], "optic_disc": THREE[1], "cup": THREE[2]} in map(by_name, offered(tmp_path))


def test_a_mask_for_each_object(tmp_path):
    for n in range(COUNT):
        for label in (1, 2):
            name = f"{{hash}}/masks/{chr(97 + n)}{chr(102 + 2 * n + label)}.png"
            pairs(tmp_path, lambda n, mask, own=label: mask == own, "{hash}/images/{hash}.png", name, [n])
    assert counts(at_once(tmp_path)) == TWO


def test_images_without_masks(tmp_path):
    pairs(pairs(tmp_path), label=None, numbers=range(COUNT, COUNT + 3))
    words = [reading["overrides"] for reading in check(tmp_path)["readings"]]
    assert words == [[f"data.missing_masks={how}"] for how in ("background", "unlabelled", "skip")]
    assert list(map(counts, offered(tmp_path))) == [[THREE[0] + 3 * SIDE**2, *THREE[1:]], THREE, THREE]


def test_files_that_cannot_be_used_can_be_left_out_and_are_never_to_be_deleted(tmp_path):
    pairs(tmp_path, numbers=range(COUNT + 3))
    (tmp_path / f"images/{COUNT}.png").rename(tmp_path / f"images/{COUNT}.heic")
    (tmp_path / f"images/{COUNT + 1}.png").write_bytes(b"cut short")
    save(tmp_path / f"masks/{COUNT + 2}.png", scene(0)[1][:9])
    assert "remove the mask" not in check(tmp_path)["said"]
    (report,) = offered(tmp_path)
    assert counts(report) == THREE
    assert f"{COUNT}.heic" in report["problems"][0]["message"]


def test_masks_at_another_scale(tmp_path):
    assert counts(offered(pairs(tmp_path, lambda n, mask: mask.repeat(2, 0).repeat(2, 1)))[0]) == THREE


def test_a_tree_that_is_there_twice_counts_once(tmp_path):
    shutil.copytree(pairs(tmp_path / "set"), tmp_path / "again/set")
    assert counts(at_once(tmp_path)) == THREE


def test_patterns_of_ones_own(tmp_path):
    for label, name in ((1, "left_eye"), (2, "nose")):
        pairs(tmp_path, lambda n, mask, own=label: mask == own, "all/p_{n}.jpg", f"all/p_{{n}}_{name}.png")
    report = at_once(tmp_path, "data.images=all/{id}.jpg", "data.masks=all/{id}_{class}.png")
    assert by_name(report) == {"background": THREE[0], "left_eye": THREE[1], "nose": THREE[2]}
    assert "fits no file" in check(tmp_path, "data.images=all/{id}.jpg", "data.masks=none/{id}.png")["said"]


def test_images_beside_the_splits_are_a_question(tmp_path):
    pairs(tmp_path, image="train/images/{n}.png", label="train/masks/{n}.png", numbers=range(5))
    pairs(tmp_path, image="holdout/images/{n}.png", label="holdout/masks/{n}.png", numbers=range(5, COUNT))
    assert [report["splits"] for report in offered(tmp_path)] == [{"train": 6, "val": 2}, {"train": 5, "holdout": 3}]


def test_folders_of_places_are_no_question_unless_they_show_different_things(tmp_path):
    layout = "images/{kind}/{n}.png", "masks/{kind}/{n}.png"
    assert counts(at_once(pairs(tmp_path, white, *layout))) == TWO
    assert "stain" in by_name(offered(pairs(tmp_path, lambda n, mask: mask == 1 + n % 2, *layout))[1])


def test_a_folder_of_good_parts_is_a_question(tmp_path):
    pairs(pairs(tmp_path), image="good/{n}.png", label=None, numbers=[COUNT])
    assert counts(offered(tmp_path)[0])[0] == THREE[0] + SIDE**2


def test_other_photos_with_the_same_numbers_are_not_the_images(tmp_path):
    pairs(tmp_path, image="a/road-{n}.png", label="b/road-{n}.png")
    assert counts(at_once(pairs(tmp_path, image="c/field-{n}.png", label=None))) == THREE
