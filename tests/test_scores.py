import json

import numpy as np
import pytest
from generated import blocks, save, write_cityscapes
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

from segkit.core.standard_labels import STANDARD_LABELS
from segkit.evaluation import ConfusionMatrix
from segkit.evaluation.boundary import boundary_counts
from segkit.evaluation.scores import bootstrap_interval
from segkit.evaluation.tally import Tally


def test_cityscapes_scores_equal_the_official_evaluators(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(np, "in1d", lambda a, b, **options: np.isin(a, b, **options).ravel(), raising=False)
    from cityscapesscripts.evaluation import evalPixelLevelSemanticLabeling as official
    from cityscapesscripts.helpers.labels import labels

    counted = [label for label in labels if not label.ignoreInEval]
    assert STANDARD_LABELS["cityscapes"].colors == tuple(label.color for label in counted)
    data, rng, predictions = write_cityscapes(tmp_path / "data", 5), np.random.default_rng(0), []
    truths = sorted(data.glob("gtFine/val/*/*labelIds.png"))
    for truth in truths:
        right = np.array([label.trainId % 255 for label in labels[:34]], np.uint8)[np.array(Image.open(truth))]
        wrong = blocks(rng, [index for index in range(19) if index != 16], right.shape, side=5)  # no train at all
        guess = np.where(blocks(rng, [0, 1, 1], right.shape, side=3), right, wrong)
        save(tmp_path / "masks" / truth.name.replace("gtFine_labelIds", "leftImg8bit"), guess)
        predictions.append(save(tmp_path / "ids" / truth.name, np.array([c.id for c in counted], np.uint8)[guess]))
    official.args.JSONOutput, official.args.quiet = False, True
    theirs = official.evaluateImgLists(list(map(str, predictions)), list(map(str, truths)), official.args)
    ours = json.loads(
        cli("score", "cityscapes/ccnet_r50", "--data", data, "--predictions", tmp_path / "masks", "--json")
    )

    pairs = [
        (ours["miou"], theirs["averageScoreClasses"]),
        (ours["iiou"], theirs["averageScoreInstClasses"]),
        (ours["category_miou"], theirs["averageScoreCategories"]),
        (ours["category_iiou"], theirs["averageScoreInstCategories"]),
    ]
    for rows, kind in ((ours["classes"], "class"), (ours["categories"], "category")):
        pairs += [(row["iou"], theirs[f"{kind}Scores"][row["name"]]) for row in rows]
        pairs += [(row["iiou"], theirs[f"{kind}InstScores"][row["name"]]) for row in rows]
    np.testing.assert_allclose(*np.array(pairs, float).T, rtol=0, atol=1e-9)
    assert 0.2 < ours["iiou"] < 0.8
    assert ours["classes"][16]["iou"] is None
    assert "iIoU" in cli("score", "cityscapes/ccnet_r50", "--data", data, "--predictions", tmp_path / "masks")


@given(st.integers(2, 255), st.integers(0, 99))
def test_the_confusion_matrix_counts_pairs(classes, seed):
    truth, predicted = np.random.default_rng(seed).integers(0, classes, (2, 13, 17), dtype=np.uint8)
    truth[:2] = 255
    expected = np.zeros((classes, classes), int)
    np.add.at(expected, (truth[2:], predicted[2:]), 1)
    assert np.array_equal(ConfusionMatrix.of(truth, predicted, classes).counts, expected)


def test_counts_stay_exact_beyond_what_a_float_holds():
    mask = np.zeros((4099, 4099), np.uint8)
    assert ConfusionMatrix.of(mask, mask, 2).counts.tolist() == [[4099**2, 0], [0, 0]]


@given(st.integers(1, 150), st.integers(1, 150), st.integers(0, 99))
def test_boundary_iou_follows_its_definition(height, width, seed):
    rng = np.random.default_rng(seed)
    truth, predicted = blocks(rng, [0, 1, 2, 255], (height, width), 23), blocks(rng, range(3), (height, width), 19)
    distance, expected = max(round(0.02 * np.hypot(height, width)), 1), []
    for index in range(3):
        masks = truth == index, (predicted == index) & (truth != 255)
        first, second = (mask & ~ndimage.binary_erosion(mask, np.ones((3, 3)), distance) for mask in masks)
        expected.append([(first & second).sum(), (first | second).sum()])
    assert boundary_counts(truth, predicted, 3).T.tolist() == expected


def test_the_interval_is_that_of_a_mean():
    hits, tally = np.random.default_rng(0).integers(300, 900, 400), Tally.empty(1)
    tally.images = {str(index): np.array([[hit], [1000]]) for index, hit in enumerate(hits)}
    margin = 1.96 * hits.std() / 1000 / 20
    expected = [hits.mean() / 1000 - margin, hits.mean() / 1000 + margin]
    assert bootstrap_interval(tally, np.array([True])) == pytest.approx(expected, abs=0.15 * margin)


def test_an_unscored_class_leaves_the_mean_and_still_counts_against_the_others(cli, camvid, tmp_path):
    for index in range(7):
        save(tmp_path / f"val{index}.png", np.full((40, 56), 1, np.uint8))
    command = ("score", "camvid/fcn_r18", "--data", camvid, "--predictions", tmp_path, "--json")
    every, most = json.loads(cli(*command)), json.loads(cli(*command, "test.unscored=Sky"))
    assert every["miou"] * 11 == pytest.approx(most["miou"] * 10) == pytest.approx(every["pixel_accuracy"])
    assert "Did you mean 'sky'" in cli(*command, "test.unscored=skye", status=2)


@pytest.mark.parametrize(
    ("mask", "message"),
    [(None, "lacks val6.png"), (np.full((40, 56), 11, np.uint8), "value 11"), (np.zeros((4, 5), np.uint8), "is 5x4")],
)
def test_a_bad_prediction_is_named(cli, camvid, tmp_path, mask, message):
    for index in range(6):
        save(tmp_path / f"val{index}.png", np.zeros((40, 56), np.uint8))
    if mask is not None:
        save(tmp_path / "val6.png", mask)
    said = cli("score", "camvid/fcn_r18", "--data", camvid, "--predictions", tmp_path, status=2)
    assert message in said
    assert "val6.png" in said
