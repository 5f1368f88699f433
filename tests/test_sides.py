"""Classes that only their side tells apart."""

import numpy as np
import pytest
from generated import TINY, save
from scenes import pairs

import segkit
from segkit.data.transforms import Augmentation


def lungs(root, labels_of=lambda n: (1, 2)):
    for n in range(16):
        rng = np.random.default_rng(n)
        photo, mask = rng.integers(30, 70, (48, 48, 3), np.uint8), np.zeros((48, 48), np.uint8)
        for label, left in zip(labels_of(n), rng.integers(3, 9, 2) + (0, 24), strict=True):
            window = np.s_[rng.integers(4, 18) :, left:]
            mask[window][:24, :12], photo[window][:24, :12] = label, 200
        save(root / f"images/{n}.png", photo)
        save(root / f"masks/{n}.png", mask)
    return root


def train(data, *keys):
    return segkit.train(segkit.load_config("custom", [*keys, f"data.root={data}"]), data.with_name("run"))


def is_ever_flipped(run):
    config = segkit.load_config(run, ["augment.scale=1", "data.zoom=1", "train.crop=32"])
    mask = np.tri(32, dtype=np.uint8)
    crops = (Augmentation(config)(np.dstack([mask] * 3), mask, np.random.default_rng(seed))[1] for seed in range(12))
    return any(not np.array_equal(crop, mask) for crop in crops)


def test_they_are_learnt_with_the_defaults(tmp_path):
    run = train(lungs(tmp_path / "data"), *TINY[:2], "train.steps=100")
    scores = segkit.evaluate(run)
    assert scores["miou"] > 0.8
    assert segkit.evaluate(run, flip=True) == scores


@pytest.mark.parametrize("labels_of", [lambda n: (1, 0), lambda n: (1, 0) if n % 2 else (0, 2)])
def test_one_labelled_side_is_not_flipped_either(tmp_path, labels_of):
    assert not is_ever_flipped(train(lungs(tmp_path / "data", labels_of), *TINY))


def test_other_data_is_flipped_and_the_key_has_the_last_word(tmp_path):
    assert is_ever_flipped(train(pairs(tmp_path / "anywhere/data"), *TINY))
    assert is_ever_flipped(train(lungs(tmp_path / "sided/data"), *TINY, "augment.sided=false"))
