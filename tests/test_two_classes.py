"""Dice, precision and recall against scikit-learn's, and the threshold of a model of two classes."""

import csv
import json

import numpy as np
import pytest
from generated import TINY, blocks, live_model, save, smooth_image, with_labels
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

import segkit
from segkit.core.labels import LabelSpace
from segkit.evaluation.curve import count_levels, precision_recall_curve
from segkit.models.weights import save_weights

NAMES = ["Background", "=crack", "stain", "absent"]


def test_the_scores_of_classes_and_of_images_are_scikit_learns(cli, tmp_path):
    rng, pairs = np.random.default_rng(0), {}
    for index in range(4):
        truth, guess = blocks(rng, [0, 0, 1, 2, 255][: 5 if index else 3]), blocks(rng, [0, 1], side=5)
        save(tmp_path / f"data/test/images/{index}.png", smooth_image(*truth.shape, index))
        save(tmp_path / f"data/test/masks/{index}.png", truth)
        save(tmp_path / f"data/train/images/t{index}.png", smooth_image(*truth.shape, 10 + index))
        save(tmp_path / f"data/train/masks/t{index}.png", truth[::-1])
        save(tmp_path / f"found/{index}.png", guess)
        pairs[index] = truth[truth != 255], guess[truth != 255]
    command = ("score", "custom", f"data.classes={','.join(NAMES)}", "--data", tmp_path / "data")
    command += ("data.values=0,1,2,3", "data.ignore=255", "--split=test", "--predictions", tmp_path / "found")
    scores = json.loads(cli(*command, "--json", "--per-image", tmp_path / "images.csv"))

    truth, guess = map(np.concatenate, zip(*pairs.values(), strict=True))
    expected = metrics.precision_recall_fscore_support(truth, guess, labels=range(4), zero_division=np.nan)
    for key, values in zip(("precision", "recall", "dice"), expected[:3], strict=True):
        np.testing.assert_allclose(np.array([row[key] for row in scores["classes"]], float), values)
    assert scores["mean_dice"] == pytest.approx(metrics.f1_score(truth, guess, average="macro"))
    assert scores["foreground_dice"] == pytest.approx(metrics.f1_score(truth, guess, labels=[1, 2], average="macro"))
    foreground_miou = metrics.jaccard_score(truth, guess, labels=[1, 2], average="macro")
    assert f"Without the background: mIoU {100 * foreground_miou:.2f}" in cli(*command)

    rows = list(csv.DictReader((tmp_path / "images.csv").read_text().splitlines()))
    for row, pair in zip(rows, pairs.values(), strict=True):
        assert float(row["miou"]) == pytest.approx(metrics.jaccard_score(*pair, average="macro"))
        assert float(row["dice: =crack"]) == pytest.approx(metrics.f1_score(*pair, labels=[1], average="macro"))
        assert row["iou: absent"] == ""
    assert "never overwritten" in cli(*command, "--per-image", tmp_path / "images.csv", status=2)


@given(st.integers(0, 999), st.integers(0, 1))
def test_the_curve_is_scikit_learns(seed, positive):
    rng = np.random.default_rng(seed)
    truth = rng.choice(np.array([0, 1, 255], np.uint8), (20, 30))
    level = (rng.integers(0, 200, truth.shape) + 56 * (truth == positive)).astype(np.uint8)
    predicted = np.where(level > 127, positive, 1 - positive).astype(np.uint8)
    predicted[0] = 255
    curve = precision_recall_curve(count_levels(truth, predicted, np.maximum(level, 255 - level), positive))

    scored = (truth != 255) & (predicted != 255)
    is_positive, level = truth[scored] == positive, level[scored]
    assert curve["average_precision"] == pytest.approx(metrics.average_precision_score(is_positive, level))
    precision, recall, levels = metrics.precision_recall_curve(is_positive, level)
    drawn = np.flatnonzero(levels)
    np.testing.assert_allclose(curve["precision"][levels[drawn] - 1], precision[drawn])
    np.testing.assert_allclose(curve["recall"][levels[drawn] - 1], recall[drawn])
    assert curve["best_dice"] == pytest.approx(metrics.f1_score(is_positive, level / 255 > curve["best_threshold"]))


@pytest.mark.parametrize(("names", "positive"), [(["background", "crack"], 1), (["crack", "background"], 0)])
def test_a_threshold_cuts_the_foregrounds_probability(tmp_path, names, positive):
    model, card = live_model(classes=2)
    save_weights(path := tmp_path / "m.safetensors", model, with_labels(card, LabelSpace.of(names)))
    image = smooth_image(64, 80)
    probabilities = segkit.load(path, precision="fp32").probabilities(image)
    threshold = float(np.quantile(probabilities[positive], 0.2))
    mask, confidence = segkit.load(path, threshold=threshold, precision="fp32").predict_with_confidence(image)
    assert np.array_equal(mask == positive, probabilities[positive] > threshold)
    assert np.array_equal(confidence, np.rint(255 * np.where(mask == 1, probabilities[1], probabilities[0])))


def test_the_best_threshold_gives_the_dice_that_the_curve_promises(cli, tmp_path):
    model, card = live_model(classes=2)
    save_weights(path := tmp_path / "m.safetensors", model, with_labels(card, LabelSpace.of(["background", "crack"])))
    pairs = [(smooth_image(48, 64, seed), blocks(np.random.default_rng(seed), [0, 1], (48, 64))) for seed in range(3)]
    curve = segkit.evaluate(path, data=pairs, precision="fp32")["curve"]
    for index in (100, 150, curve["thresholds"].index(curve["best_threshold"])):
        scores = segkit.evaluate(path, data=pairs, threshold=curve["thresholds"][index], precision="fp32")
        assert scores["classes"][1]["recall"] == pytest.approx(curve["recall"][index], abs=1e-3)
    assert scores["foreground_dice"] == pytest.approx(curve["best_dice"], abs=1e-3)


def test_a_threshold_is_refused_for_more_classes_before_training(cli, camvid, tmp_path):
    command = ("train", "camvid/ccnet_r18", *TINY, "test.threshold=0.3", "--data", camvid, "--out", tmp_path / "run")
    assert "test.threshold is for two classes" in cli(*command, status=2)
    assert not (tmp_path / "run/metrics.jsonl").exists()
