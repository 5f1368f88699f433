"""Files of several pages, and images of any depth, as datasets."""

import numpy as np
import pytest
import tifffile
from generated import TINY, save
from maps import dataset_of, samples_of
from scenes import COLORS, SIDE, at_once, check, counts, offered, pairs, scene

import segkit
from segkit.data.check import check_dataset
from segkit.evaluation import score
from segkit.training.fingerprint import fingerprints

PAGE = [1864, 240, 200]


def write_stack(path, pages, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    options.setdefault("photometric", "rgb" if pages[0].ndim == 3 else "minisblack")
    tifffile.imwrite(path, np.stack(pages), **options)


def stacks(root, count, pages, encode=lambda mask: mask, **options):
    for stack in range(count):
        photos, masks = zip(*(scene(pages * stack + page) for page in range(pages)), strict=True)
        write_stack(root / f"images/{stack}.tif", photos)
        write_stack(root / f"masks/{stack}.tif", [encode(mask) for mask in masks], **options)
    return root


def pages_of(dataset, split):
    return [(int(sample.image.stem), sample.page) for sample in dataset.samples(split)]


PALETTE = np.pad(257 * COLORS.T.astype(np.uint16), ((0, 0), (0, 253)))
FORMS = {
    "numbers": {},
    "16 bits, compressed": {"encode": lambda mask: mask.astype(np.uint16), "compression": "zlib"},
    "a palette": {"photometric": "palette", "colormap": PALETTE},
    "ImageJ": {"imagej": True, "metadata": {"axes": "ZYX"}},
}


@pytest.mark.parametrize("form", FORMS)
def test_each_page_goes_with_its_own_mask_and_a_stack_stays_in_one_split(tmp_path, form):
    dataset = dataset_of(stacks(tmp_path, 3, 5, **FORMS[form]))
    assert len(samples_of(dataset)) == 15
    for sample in samples_of(dataset):
        for read, written in zip(
            sample.read(dataset.labels), scene(5 * int(sample.image.stem) + sample.page), strict=True
        ):
            assert np.array_equal(read, written)
    train, val = ({stack for stack, _ in pages_of(dataset, split)} for split in ("train", "val"))
    assert len(val) == 1 and len(train) == 2


def test_a_lone_stack_is_split_by_a_run_of_pages_with_a_gap(tmp_path):
    dataset = dataset_of(stacks(tmp_path, 1, 30))
    train, val = ([page for _, page in pages_of(dataset, split)] for split in ("train", "val"))
    assert (train, val) in [([*range(22)], [*range(24, 30)]), ([*range(8, 30)], [*range(6)])]


def test_thumbnails_and_pyramid_levels_are_not_pages(tmp_path):
    stacks(tmp_path, 2, 3)
    with tifffile.TiffWriter(tmp_path / "images/0.tif") as file:
        for page in range(3):
            file.write(scene(page)[0], metadata=None)
            file.write(scene(page)[0][::2, ::2], subfiletype=1, metadata=None)
        file.write(scene(0)[0][::6, ::6], metadata=None)
    assert counts(at_once(tmp_path)) == [6 * pixels for pixels in PAGE]


def test_unequal_pages_stop_and_both_counts_are_named(tmp_path):
    stacks(tmp_path, 3, 4)
    write_stack(tmp_path / "masks/1.tif", [scene(page)[1] for page in (4, 5)])
    assert f"1.tif has 4 pages but its labels {tmp_path}/masks/1.tif have 2" in check(tmp_path)["said"]
    assert [report["images"] for report in offered(tmp_path)] == [8, 3]


def test_a_stack_for_each_class_is_read_page_by_page(tmp_path):
    for stack in range(2):
        photos, masks = zip(*(scene(5 * stack + page) for page in range(5)), strict=True)
        write_stack(tmp_path / f"images/{stack}.tif", photos)
        for label, name in ((1, "a"), (2, "b")):
            write_stack(tmp_path / f"masks/{stack}_{name}.tif", [np.uint8(255) * (mask == label) for mask in masks])
    dataset = dataset_of(tmp_path, "data.images=images/{id}.tif", "data.masks=masks/{id}_{class}.tif")
    for sample in samples_of(dataset):
        assert np.array_equal(sample.read_classes(dataset.labels), scene(5 * int(sample.image.stem) + sample.page)[1])


def test_lists_of_splits_name_whole_stacks(tmp_path):
    stacks(tmp_path, 3, 2)
    (tmp_path / "train.txt").write_text("0\n2\n")
    (tmp_path / "val.txt").write_text("1.tif\n")
    assert pages_of(dataset_of(tmp_path), "val") == [(1, 0), (1, 1)]


def test_a_run_keeps_its_pages_though_blank_ones_repeat_and_its_predictions_score_alike(tmp_path, cli):
    data, blank = tmp_path / "data", np.zeros((SIDE, SIDE, 3), np.uint8)
    for stack in range(3):
        photos, masks = zip(*(scene(4 * stack + page) for page in range(4)), strict=True)
        write_stack(data / f"images/{stack}.tif", [blank, *photos])
        write_stack(data / f"masks/{stack}.tif", [blank[..., 0], *masks])
    run = segkit.train(segkit.load_config("custom", [*TINY, f"data.root={data}"]), tmp_path / "run")
    scores = segkit.evaluate(run)
    assert scores["images"] == 5
    cli("predict", run, data / "images", "--out", tmp_path / "out")
    assert score(run, tmp_path / "out")["confusion"] == scores["confusion"]


DEEP = {
    "12 bits": lambda photo: photo.astype(np.uint16) * 16,
    "signed": lambda photo: photo.astype(np.int32) - 100,
    "floats": lambda photo: photo[..., 0].astype(np.float32) / 255,
    "9 bands": lambda photo: np.dstack([photo.astype(np.uint16) * 9] * 3),
}


@pytest.mark.parametrize("form", DEEP)
def test_deep_images_are_paired_by_their_content_and_their_turned_copies_stay_together(tmp_path, form):
    for number in range(10):
        photo, mask = (np.rot90(pixels, number // 5) for pixels in scene(number % 5))
        pixels = DEEP[form](photo)
        (tmp_path / "a").mkdir(exist_ok=True)
        tifffile.imwrite(tmp_path / f"a/{number}.tif", pixels, photometric="minisblack", planarconfig="contig")
        pairs(tmp_path, lambda *_, mask=mask: np.ascontiguousarray(mask), None, "b/{n}.png", [number])
    report = at_once(tmp_path)
    assert counts(report) == [10 * pixels for pixels in PAGE] and not report["problems"]
    first, second = (int(sample.image.stem) for sample in dataset_of(tmp_path).samples("val"))
    assert abs(first - second) == 5


def test_images_with_different_bands_stop_the_check(tmp_path):
    pairs(tmp_path, image="images/{n}.tif")
    tifffile.imwrite(
        tmp_path / "images/3.tif", DEEP["9 bands"](scene(3)[0]), photometric="minisblack", planarconfig="contig"
    )
    (problem,) = check(tmp_path)["problems"]
    assert problem["kind"] == "mixed images" and "3.tif has 9 bands" in problem["message"]


def test_a_run_of_format_1_knows_its_16_bit_images_again_by_their_high_bytes(tmp_path):
    def old_fingerprint(folder, convert):
        for number, split in enumerate(["train", "train", "val"]):
            photo, mask = scene(number)
            write_stack(folder / f"{split}/{number}.tif", [convert(photo.astype(np.uint16) * 300), convert(0 * photo)])
            save(folder / f"{split}/{number}_mask.png", mask)
        dataset = dataset_of(folder, "data.pages=first", "data.window=0", "data.georeferenced=false")
        return fingerprints(dataset.samples("train"), check_dataset(dataset, ["train", "val"]), dataset.labels)[1]

    deep = old_fingerprint(tmp_path / "deep", lambda values: values.astype(np.uint16))
    assert deep == old_fingerprint(tmp_path / "bytes", lambda values: (values.astype(int) >> 8).astype(np.uint8))


def test_one_labelled_stack_is_found_beside_one_for_testing(tmp_path):
    photos, masks = zip(*map(scene, range(5)), strict=True)
    for name, pages in {"train-volume": photos, "train-labels": masks, "test-volume": photos[::-1]}.items():
        write_stack(tmp_path / f"{name}.tif", pages)
    assert at_once(tmp_path)["splits"] == {"train": 3, "val": 1}
