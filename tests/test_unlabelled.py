"""Which images without masks may be used, and that their folder leaves the pairing alone."""

import shutil

import numpy as np
import pytest
import tifffile
from generated import blocks, photo, save
from PIL import Image

import segkit
from segkit.data.check import check_dataset
from segkit.data.dataset import open_dataset
from segkit.data.unlabelled import unlabelled_samples


def pair(seed):
    rng = np.random.default_rng(seed)
    mask = blocks(rng, [0, 1, 2], (64, 64))
    return photo(mask, rng), mask


def labelled(root, image="{split}/images/{n}.png", mask="{split}/masks/{n}.png"):
    for n, split in enumerate(["train"] * 4 + ["val", "test"]):
        for name, pixels in zip((image, mask), pair(n), strict=True):
            save(root / name.format(split=split, n=n), pixels)
    return root


def usable(root, *overrides):
    config = segkit.load_config("custom", [f"data.root={root}", *overrides])
    dataset = open_dataset(config.data)
    findings = check_dataset(dataset, ["train", "val"])
    findings.raise_errors()
    return unlabelled_samples(config, findings)


def names(samples):
    return [sample.image.name for sample in samples]


def test_copies_of_scored_and_labelled_images_are_left_out(tmp_path, capsys):
    pool = labelled(tmp_path) / "Unlabeled"
    save(pool / "new.png", pair(10)[0])
    save(pool / "deeper/other.jpg", pair(11)[0])
    save(pool / "repeat.png", pair(10)[0])
    save(pool / "of_val.png", pair(4)[0])
    save(pool / "turned.jpg", Image.fromarray(np.rot90(pair(5)[0]) // 2).resize((90, 90)))
    save(pool / "4_crop.png", pair(4)[0][:30, 20:])
    save(pool / "of_train.jpg", pair(0)[0])
    samples = usable(tmp_path)
    assert names(samples) == ["other.jpg", "new.png"]
    assert np.array_equal(samples[1].read_pixels(), pair(10)[0])
    messages = capsys.readouterr().err
    assert "images that are scored: 3" in messages
    assert "labelled images: 1" in messages
    assert usable(tmp_path, "data.unlabelled=false") == []


@pytest.mark.parametrize("folder", ["unlabelled", "images/unlabelled", "pool"])
def test_unlabelled_images_with_the_names_of_labelled_ones_do_not_pair(tmp_path, folder):
    labelled(tmp_path, "images/{n}.png", "masks/{n}.png")
    for n in range(6):
        save(tmp_path / folder / f"{n}.png", pair(10 + n)[0])
    samples = usable(tmp_path, *[f"data.unlabelled={tmp_path / folder}"] * (folder == "pool"))
    assert [sample.image for sample in samples] == [tmp_path / folder / f"{n}.png" for n in range(6)]


def test_a_dataset_may_call_its_images_unlabeled_and_its_masks_labeled(tmp_path):
    labelled(tmp_path, "unlabeled/{n}.png", "labeled/{n}.png")
    assert usable(tmp_path) == []
    assert usable(tmp_path, "data.images=unlabeled/{id}.png", "data.masks=labeled/{id}.png") == []


def test_images_set_aside_for_lack_of_a_mask_and_the_pages_of_a_stack(tmp_path):
    save(labelled(tmp_path) / "train/images/9.png", pair(9)[0])
    (tmp_path / "unlabelled").mkdir()
    tifffile.imwrite(tmp_path / "unlabelled/stack.tif", np.stack([pair(seed)[0] for seed in (10, 4, 11)]))
    samples = usable(tmp_path, "data.missing_masks=unlabelled")
    assert [(sample.image.name, sample.page) for sample in samples] == [
        ("9.png", None),
        ("stack.tif", 0),
        ("stack.tif", 2),
    ]


def test_other_images_of_a_scored_group_are_left_out(tmp_path):
    labelled(tmp_path, "{split}/images/p{n}_a.png", "{split}/masks/p{n}_a.png")
    for seed, name in enumerate(["p0_b", "p4_b", "stranger"]):
        save(tmp_path / f"unlabelled/{name}.png", pair(10 + seed)[0])
    assert names(usable(tmp_path, "data.groups={group}_*")) == ["p0_b.png", "stranger.png"]


def test_a_public_dataset_has_its_folder_too(tmp_path, camvid):
    root = shutil.copytree(camvid, tmp_path / "camvid")
    save(root / "unlabelled/new.png", pair(10)[0])
    shutil.copy(root / "val/val0.png", root / "unlabelled/leak.png")
    assert names(usable(root, "data.format=camvid")) == ["new.png"]


def test_bad_files_and_folders_are_named(tmp_path):
    save(labelled(tmp_path) / "unlabelled/good.png", pair(10)[0])
    (tmp_path / "unlabelled/broken.png").write_bytes(b"no image")
    with pytest.raises(segkit.InputError, match=r"bad_pairs=skip.\n.*broken\.png"):
        usable(tmp_path)
    assert names(usable(tmp_path, "data.bad_pairs=skip")) == ["good.png"]
    with pytest.raises(segkit.InputError, match=r"data\.unlabelled=.*nowhere is not a folder"):
        usable(tmp_path, f"data.unlabelled={tmp_path / 'nowhere'}")
