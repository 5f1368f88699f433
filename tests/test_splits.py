"""Holding images out without a leak."""

import shutil

import numpy as np
import pytest
from generated import TINY, save, smooth_image
from PIL import Image
from scenes import at_once, check, pairs, scene, with_text

import segkit
from segkit.data.dataset import open_dataset


def write(root, names, photo_for):
    for number, name in enumerate(names):
        save(root / f"images/{name}.jpg", photo_for(number))
        save(root / f"masks/{name}.png", scene(number)[1])
    return root


def split(root, *keys):
    """The ids below images/, for training and for validation."""
    dataset = open_dataset(segkit.load_config("custom", [f"data.root={root}", *keys]).data)
    return [[sample.id.partition("/")[2] for sample in dataset.samples(name)] for name in ("train", "val")]


def unrelated(number):
    return np.array(Image.fromarray(smooth_image(96, 96, number)).resize((48, 48)))


def augmented(number):
    turned = np.rot90(unrelated(number % 5)[:, :: 1 - number // 5 % 2 * 2], number // 5)
    noise = np.random.default_rng(number).integers(0, 20, turned.shape)
    return (turned * 0.8 + number + noise).astype(np.uint8)


def panning(clip, frame):
    return smooth_image(96, 200, clip)[:, 4 * frame :][:, :96:2][::2]


GROUPS = {
    "roboflow": (lambda n: f"{n % 5}_jpg.rf.{n:032x}", unrelated, ()),
    "suffixes": (lambda n: f"{n % 5}" + f"_aug{n // 5}" * (n > 4), unrelated, ()),
    "frames": (lambda n: f"{n % 5}_frame{n:04}", unrelated, ()),
    "folders": (lambda n: f"{n % 5}/{n}", unrelated, ()),
    "copies elsewhere": (lambda n: f"{n % 5}" if n < 5 else f"{n % 5}more/{n % 5}_rot{n}_dark", unrelated, ()),
    "unnamed frames": (lambda n: f"{n % 5}_{n:06}", lambda n: panning(n % 5, n // 5), ()),
    "exact copies": (lambda n: f"{n % 5}{n}", lambda n: unrelated(n % 5), ()),
    "near copies": (lambda n: f"{n % 5}{n}", augmented, ()),
    "given": (lambda n: f"{n % 5}_slice_{n}", unrelated, ("data.groups={group}_*",)),
}


@pytest.mark.parametrize("kind", GROUPS)
def test_a_group_stays_on_one_side(tmp_path, kind):
    name, photo, keys = GROUPS[kind]
    write(tmp_path, map(name, range(30)), photo)
    for seed in range(3):
        training, validation = split(tmp_path, *keys, f"data.split_seed={seed}")
        assert len(validation) == 6
        assert not {id[0] for id in training} & {id[0] for id in validation}


def test_of_a_single_video_the_end_is_held_out(tmp_path):
    assert split(write(tmp_path, [f"frame{n:02}" for n in range(10)], unrelated))[1] == ["frame08", "frame09"]
    assert "one group" in check(tmp_path, "data.groups={group}/*")["said"]


def test_the_split_follows_the_content(tmp_path):
    by_number = split(write(tmp_path / "a", range(20), unrelated))[1]
    by_letter = split(write(tmp_path / "b", "tsrqponmlkjihgfedcba", unrelated))[1]
    assert sorted(map(int, by_number)) == sorted(ord("t") - ord(id) for id in by_letter)


def test_lists_and_first_words_make_splits(tmp_path):
    write(tmp_path / "listed", range(5), unrelated)
    with_text(tmp_path / "listed", "train.txt", "images/0.jpg masks/0.png\n./images/1.jpg\n2\n")
    assert split(with_text(tmp_path / "listed", "val.txt", "3.jpg\r\n4.jpg")) == [["0", "1", "2"], ["3", "4"]]
    assert split(write(tmp_path / "named", ["train_1", "train_2", "val_1"], unrelated))[1] == ["val_1"]


def test_roboflow_copies_in_two_given_splits_are_named(tmp_path):
    for name, numbers in (("train", range(4)), ("valid", [4])):
        pairs(tmp_path, image=name + "/a_jpg.rf.{hash}.jpg", label=name + "/a_jpg.rf.{hash}_mask.png", numbers=numbers)
    assert [problem["kind"] for problem in at_once(tmp_path)["problems"]] == ["image in two splits"]


def rename_images(data, scores):
    """Returns the same scores, under the images' new names."""
    (data / "images").rename(data / "scans")
    by_image = [row | {"image": row["image"].replace("images/", "scans/")} for row in scores["by_image"]]
    return scores | {"by_image": by_image}


def test_a_run_keeps_its_validation_images_when_folders_are_renamed_or_moved(cli, tmp_path):
    data, run = pairs(tmp_path / "project/data", numbers=range(10)), tmp_path / "project/runs/a"
    cli("train", "custom", *TINY, "--data", data, "--out", run)
    scores = segkit.evaluate(run)
    assert (scores["images"], segkit.load_config(run).data.masks) == (2, "masks/{id}.*")
    scores = rename_images(data, scores)
    assert segkit.evaluate(run) == scores
    run = shutil.move(tmp_path / "project", tmp_path / "moved") / run.relative_to(tmp_path / "project")
    assert segkit.evaluate(run) == scores
    cli("train", run, "--resume")

    for id in (run / "held-out.txt").read_text().split():
        for folder in ("scans", "masks"):
            (tmp_path / f"moved/data/{folder}/{id.rpartition('/')[2]}.png").unlink()
    assert "None of the 2 images" in cli("evaluate", run, status=2)


def test_a_run_as_a_recipe_looks_at_other_data_afresh(cli, tmp_path):
    cli("train", "custom", *TINY, "--data", pairs(tmp_path / "first"), "--out", tmp_path / "run")
    other = pairs(tmp_path / "other", lambda n, mask: mask > 0, "{n}.jpg", "{n}.png")
    cli("train", tmp_path / "run", "--data", other, "--out", tmp_path / "again")
    assert segkit.load(tmp_path / "again").labels.names == ("background", "foreground")


def test_a_run_reads_its_data_as_it_did_wherever_that_lies(cli, tmp_path):
    data = pairs(tmp_path / "data", lambda n, mask: mask[::-1], label="others/{n}.png", numbers=range(10))
    with_text(pairs(data, numbers=range(10)), "train.txt", "\n".join("01234567"))
    with_text(data, "test.txt", "8\n9")
    keys = ("data.images=images/{id}.*", "data.masks=masks/{id}.*", "train.held_out_share=0")
    cli("train", "custom", *TINY, *keys, "--data", data, "--out", run := tmp_path / "run")
    scores = segkit.evaluate(run)
    scores = rename_images(data, scores)
    cli("train", run, "--resume")
    alone = shutil.copy(run / "best.safetensors", tmp_path)
    assert segkit.evaluate(alone, data=shutil.copytree(data, tmp_path / "copy")) == scores
