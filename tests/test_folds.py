"""Cross-validation: who is in which fold, the scores, and the folder as a model."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from generated import TINY, blocks, live_model, photo, save, smooth_image
from PIL import Image
from sklearn.metrics import confusion_matrix, jaccard_score
from test_splits import GROUPS, split, unrelated, write

import segkit
from segkit.core.bands import Bands
from segkit.core.errors import InputError, Interrupted
from segkit.data.custom.splits.groups import Groups
from segkit.inference.networks.ensemble import EnsembleNetwork, Member
from segkit.inference.networks.torch import TorchNetwork
from segkit.runtime.device import Hardware
from segkit.training import folds
from segkit.training.folds import cross_validate

CPU = {"device": "cpu", "precision": "fp32"}
COUNTS = {"train": 7, "val": 2, "test": 2}


def held_out_of_each(root, count, *keys):
    splits = [split(root, *keys, f"data.folds={count}", f"data.fold={number + 1}") for number in range(count)]
    everything = sorted(name for _, held_out in splits for name in held_out)
    assert all(sorted(training + held_out) == everything for training, held_out in splits)
    return [held_out for _, held_out in splits]


@pytest.mark.parametrize("kind", ["roboflow", "unnamed frames", "near copies", "given"])
def test_a_group_is_in_one_fold(tmp_path, kind):
    name, picture, keys = GROUPS[kind]
    write(tmp_path, map(name, range(30)), picture)
    group_of = {name(number): number % 5 for number in range(30)}
    groups = [{group_of[name] for name in held_out} for held_out in held_out_of_each(tmp_path, 3, *keys)]
    assert sorted(map(len, groups)) == [1, 2, 2]
    with pytest.raises(InputError, match="--folds 5 or fewer"):
        held_out_of_each(tmp_path, 6, *keys)


def test_images_that_are_alike_only_one_way_round_are_in_one_group():
    likes = {2: [0], 3: [1, 2], 5: [4]}
    thumbnails = SimpleNamespace(near_duplicates=lambda indices, _: [j for i in indices for j in likes.get(i, [])])
    assert sorted(Groups([[]] * 7, thumbnails, 0.9).all()) == [[0, 1, 2, 3], [4, 5], [6]]


def test_unrelated_images_make_even_folds_that_follow_the_seed(tmp_path):
    write(tmp_path, map("{}x".format, range(11)), unrelated)
    first = held_out_of_each(tmp_path, 3)
    assert sorted(map(len, first)) == [3, 4, 4]
    assert held_out_of_each(tmp_path, 3, "data.split_seed=1") != first


def write_data(root):
    rng = np.random.default_rng(0)
    for name, count in COUNTS.items():
        for index in range(count):
            mask = blocks(rng, [0, 1, 2])
            save(root / f"{name}/images/{name}{index}.png", photo(mask, rng))
            save(root / f"{name}/masks/{name}{index}.png", mask)
    return root


def config_for(data, *keys):
    return segkit.load_config("custom", [*TINY, "data.zoom=1", "train.ema=0", f"data.root={data}", *keys])


@pytest.fixture(scope="module")
def folded(tmp_path_factory):
    """Two folds, stopped after the first and continued."""
    root = tmp_path_factory.mktemp("folds")
    config, out = config_for(write_data(root / "data")), root / "cv"

    def stopping_at_the_second(config, *arguments, **options):
        if config.data.fold == 2:
            raise Interrupted("Continue this one run.")
        return segkit.train(config, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Interrupted, match=r"--resume --out .*cv$"):
        patch.setattr(folds, "train", stopping_at_the_second)
        cross_validate(config, 2, out, **CPU)
    with pytest.raises(InputError, match="Not all 2 folds"):
        segkit.load(out)
    log = (out / "fold-1/metrics.jsonl").read_bytes()
    result = cross_validate(config, 2, out, resume=True, **CPU)
    assert (out / "fold-1/metrics.jsonl").read_bytes() == log
    return result


def truth_of(image):
    return np.asarray(Image.open(str(image).replace("/images/", "/masks/")))


def test_each_image_is_scored_once_by_the_fold_that_never_learnt_it(folded, cli):
    data = folded.folder.parent / "data"
    truths, predictions, names = [], [], []
    for run in (folded.folder / "fold-1", folded.folder / "fold-2"):
        assert segkit.load_config(run).train.held_out_share == 0 and not (run / "validated.safetensors").exists()
        ids = (run / "held-out.txt").read_text().split()
        images = [data / f"{id}.png" for id in ids]
        names += ids
        truths.append(np.ravel([truth_of(image) for image in images]))
        predictions.append(np.ravel(segkit.load(run / "last.safetensors", **CPU).predict(images)))
    assert len(set(names)) == len(names) == 9 and not any("test" in name for name in names)
    mious = [jaccard_score(*pair, average="macro") for pair in zip(truths, predictions, strict=True)]
    pooled = np.concatenate(truths), np.concatenate(predictions)

    scores = folded.scores
    assert scores["confusion"] == confusion_matrix(*pooled).tolist()
    assert [fold["miou"] for fold in scores["folds"]] == pytest.approx(mious)
    assert scores["fold_mean"]["miou"] == pytest.approx(np.mean(mious))
    assert scores["fold_std"]["miou"] == pytest.approx(np.std(mious, ddof=1))
    assert f"{100 * np.std(mious, ddof=1):.2f}" in str(folded).partition("(std)")[2]
    assert "fold-2" in (folded.folder / "report.html").read_text()

    copy = shutil.copytree(data, data.with_name("copy"))
    for options in ([], ["--split", "train"], ["--data", copy]):
        assert json.loads(cli("evaluate", folded.folder, *options, "--json", "--precision=fp32")) == scores
        assert "the one fold that held it out" in cli.messages


def test_the_folder_is_a_model_whose_logits_are_the_mean(folded, cli, tmp_path):
    data = folded.folder.parent / "data"
    images = sorted(data.glob("test/images/*"))
    members = [segkit.load(folded.folder / f"fold-{number}/last.safetensors", **CPU) for number in (1, 2)]
    expected = []
    for image in images:
        mean = torch.tensor(np.mean([np.log(member.probabilities(image)) for member in members], 0)).softmax(0)
        np.testing.assert_allclose(segkit.load(folded.folder, **CPU).probabilities(image), mean, atol=1e-5)
        expected.append(segkit.load(folded.folder, **CPU).predict(image))
    cli("predict", folded.folder, images[0], "--out", tmp_path / "out", "--precision=fp32")
    assert np.array_equal(Image.open(tmp_path / "out/masks/test0.png"), expected[0])
    confusion = confusion_matrix(np.ravel([truth_of(image) for image in images]), np.ravel(expected)).tolist()
    assert segkit.evaluate(folded.folder, split="test", **CPU)["confusion"] == confusion

    # Other data is scored without the images that the folds know.
    other = shutil.copytree(data / "test", tmp_path / "other")
    for kind in ("images", "masks"):
        shutil.copy(data / f"train/{kind}/train0.png", other / kind / "renamed.png")
    assert segkit.evaluate(folded.folder, data=other, **CPU)["confusion"] == confusion
    for path in other.glob("*/test*"):
        path.unlink()
    assert "trained on all these images" in cli("evaluate", folded.folder, "--data", other, status=2)


def test_what_would_spoil_the_folds_is_refused(folded, cli, tmp_path):
    out, data = folded.folder, folded.folder.parent / "data"
    config = config_for(data)
    more = shutil.copytree(data, tmp_path / "more")
    shutil.copytree(more / "test", more / "train", dirs_exist_ok=True)
    before = (out / "folds.json").read_bytes()
    for message, arguments, options in [
        ("Add --resume", (config, 2, out), {}),
        ("has 2 folds", (config, 3, out), {"resume": True}),
        ("train.steps", (config_for(data, "train.steps=5"), 2, out), {"resume": True}),
        ("has changed", (config_for(more), 2, out), {"resume": True}),
        ("never overwritten", (config, 2, out / "fold-1"), {"resume": True}),
        ("would flatter", (config_for(more), 2, tmp_path / "new"), {"init": out / "fold-1"}),
        ("Leave out --teacher", (config_for(data, f"teacher.model={out}"), 2, tmp_path / "new"), {}),
        ("needs a single one", (config, 2, tmp_path / "new"), {"init": out}),
        ("from 2 to 100", (config, 1, tmp_path / "new"), {}),
        ("splits of its own", (segkit.load_config("demo"), 2, tmp_path / "new"), {}),
    ]:
        with pytest.raises(InputError, match=message):
            cross_validate(*arguments, **options, **CPU)
    assert (out / "folds.json").read_bytes() == before and not (tmp_path / "new").exists()
    assert "Give one, such as" in cli("score", out, "--predictions", tmp_path, status=2)


@torch.no_grad()
def test_a_member_keeps_its_own_zoom_and_scaling():
    (first, card), (second, _) = live_model(), live_model()
    bands = Bands(dtype="uint16", low=(100, 100, 100), high=(900, 900, 900))
    specs = [
        card.spec.model_copy(update={"bands": bands}),
        card.spec.model_copy(update={"bands": bands.model_copy(update={"high": (500, 500, 500)}), "zoom": 0.5}),
    ]
    hardware = Hardware.choose("cpu", "fp32")
    members = [Member(TorchNetwork(model, hardware), spec) for model, spec in zip((first, second), specs, strict=True)]
    fitted = smooth_image(64, 96)[None].astype(np.float32) / 255
    images = torch.from_numpy(fitted).permute(0, 3, 1, 2)
    fine = first.outputs(images)["main"]
    coarse = second.outputs(2 * F.interpolate(images, (32, 48), mode="bilinear"))["main"]
    expected = (fine + F.interpolate(coarse, fine.shape[2:], mode="bilinear")) / 2
    torch.testing.assert_close(EnsembleNetwork(members)(fitted), expected, atol=1e-3, rtol=1e-3)
