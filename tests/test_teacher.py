"""Learning from a teacher's predictions: another model's, or the model's own."""

import shutil
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from generated import TINY, blocks, live_model, photo, save, with_labels
from hypothesis import given
from hypothesis import strategies as st

import segkit
from segkit.core.bands import PHOTOS, Bands
from segkit.core.errors import Interrupted
from segkit.core.labels import IGNORE, LabelSpace
from segkit.data.cache import read_fitted
from segkit.data.strong_view import strong_view
from segkit.io.runs import Run
from segkit.models.weights import save_weights
from segkit.runtime.device import Hardware
from segkit.training import teaching
from segkit.training.losses import Loss
from segkit.training.objectives import Taught
from segkit.training.step import Learner
from segkit.training.teacher import Teacher, given_teacher

CPU = Hardware.choose("cpu", "fp32")
ON_CPU = {"device": "cpu", "precision": "fp32"}


def write(root, numbers, unlabelled=()):
    for number in (*numbers, *unlabelled):
        rng = np.random.default_rng(number)
        mask = blocks(rng, [0, 1, 2])
        save(root / ("images" if number in numbers else "unlabelled") / f"{number}.png", photo(mask, rng))
        if number in numbers:
            save(root / f"masks/{number}.png", mask)
    (root / "classes.txt").write_text("a\nb\nc\n")
    return root


def config_for(root, *keys):
    return segkit.load_config("custom", [*TINY, "data.zoom=1", f"data.root={root}", *keys])


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write(tmp_path_factory.mktemp("data"), range(10), range(100, 104))


@pytest.fixture(scope="module")
def first_run(data, tmp_path_factory):
    return Run(segkit.train(config_for(data), tmp_path_factory.mktemp("teacher"), **ON_CPU))


@pytest.mark.device
def test_labels_are_the_confident_classes_and_follow_the_patches(hardware):
    logits = 3 * torch.randn(3, 4, 5, 6)
    table = torch.tensor([2, 0, IGNORE, 1], dtype=torch.uint8)
    strong = torch.randint(256, (3, 20, 24, 3), dtype=torch.uint8)
    padding, patch = torch.rand(2, 3, 20, 24) < 0.2
    teacher = Teacher(lambda _: logits.numpy(), table.to(hardware.device), 0.7, hardware)
    batch = teacher.label({"plain": strong, "strong": strong, "padding": padding, "patch": patch})

    confidence, best = F.interpolate(logits.double(), (20, 24), mode="bilinear").softmax(1).max(1)
    own = torch.where((confidence >= 0.7) & ~padding, table[best], IGNORE)
    for index in range(3):
        for name, source in (("taught masks", own), ("taught images", strong)):
            expected = source[index].clone()
            expected[patch[index]] = source[index - 1][patch[index]]
            assert torch.equal(batch[name][index].cpu(), expected)


def test_the_loss_adds_the_teachers_pixels_divided_by_all_pixels(data):
    config = config_for(data, "teacher.model=self", "teacher.weight=0.5")
    images = torch.randn(2, 2, 8, 8, 3)
    masks = torch.tensor([0, 1, 2, IGNORE], dtype=torch.uint8)[torch.randint(4, (2, 2, 8, 8))]
    batch = {"images": images[0], "masks": masks[0], "taught images": images[1], "taught masks": masks[1]}
    objective = Taught(Loss(config, torch.ones(3), CPU.device), config)
    loss = objective(lambda pixels: {"main": pixels}, batch, objective.weight(batch))

    logits = images.movedim(-1, 2).double()
    labelled = F.cross_entropy(logits[0], masks[0].long(), ignore_index=IGNORE)
    taught = F.cross_entropy(logits[1], masks[1].long(), ignore_index=IGNORE, reduction="none").mean()
    assert float(loss) == pytest.approx(float(labelled + 0.5 * taught), rel=1e-5)


@given(st.integers(0, 1000), st.sampled_from([PHOTOS, Bands.of_fractions(1), Bands.of_fractions(5)]))
def test_a_strong_view_keeps_the_type_and_moves_nothing(seed, bands):
    image = np.zeros((21, 21, bands.count), bands.fitted_dtype)
    image[4:7, 14:17] = 200 if bands.is_8_bit_rgb else 0.8
    view = strong_view(image, bands, np.random.default_rng(seed))
    assert (view.shape, view.dtype) == (image.shape, image.dtype)
    assert view[5, 15].sum() == pytest.approx(view.sum(2, float).max())
    assert view[5, 15].sum() > view[15, 5].sum()


def test_a_given_teacher_sees_its_own_scale_and_its_classes_go_by_name(data, tmp_path):
    model, card = live_model(classes=4)
    card = replace(card, spec=card.spec.model_copy(update={"zoom": 2.0}))
    save_weights(path := tmp_path / "t.safetensors", model, with_labels(card, LabelSpace.of(["C", "d", "a", "b"])))
    student = card.spec.model_copy(update={"labels": LabelSpace.of(list("abc")), "zoom": 1.0, "image_size": (32, 32)})
    teacher = given_teacher(path, student, config_for(data, "teacher.confidence=0"), CPU)
    crop = torch.from_numpy(photo(blocks(rng := np.random.default_rng(0), range(9), (32, 32)), rng))[None]
    nowhere = torch.zeros(1, 32, 32, dtype=torch.bool)
    masks = teacher.label({"plain": crop, "strong": crop, "padding": nowhere, "patch": nowhere})["taught masks"]

    expected = np.array([2, IGNORE, 0, 1])[segkit.load(path, **ON_CPU).classes(crop[0].numpy())]
    assert len(np.unique(expected)) > 1
    assert (masks[0].numpy() == expected).mean() > 0.95


@pytest.mark.parametrize("teacher", ["self", "given"])
def test_a_taught_run_resumes_bit_identical(data, first_run, tmp_path, teacher):
    keys = ("train.steps=6", "teacher.confidence=0.3")
    config = config_for(data, *keys, f"teacher.model={'self' if teacher == 'self' else first_run.folder}")
    whole = Run(segkit.train(config, tmp_path / "whole", **ON_CPU))
    step = Learner.step

    def stop_at_4(learner, number, batch):
        assert ("taught masks" in batch) == (number > 1 or teacher == "given")
        if number == 4:
            raise Interrupted
        return step(learner, number, batch)

    with patch.object(Learner, "step", stop_at_4), pytest.raises(Interrupted):
        segkit.train(segkit.config.override(config, {"train.checkpoint_every": 3}), tmp_path / "parts", **ON_CPU)
    resumed = Run(segkit.train(config_for(data, *keys), tmp_path / "parts", resume=True, **ON_CPU))
    assert resumed.last.read_bytes() == whole.last.read_bytes()
    assert str(first_run.folder).encode() not in whole.last.read_bytes()


def test_nothing_that_scores_the_student_reaches_it_through_the_teacher(data, first_run, tmp_path):
    root = shutil.copytree(data, tmp_path / "data")
    held_out = first_run.held_out.read_text().split()
    shutil.copy(next(root.glob(f"images/{Path(held_out[0]).stem}.*")), root / "unlabelled/copy.png")
    write(root, range(10, 30))
    used, teachers = set(), []

    def read(sample, *rest):
        used.add(sample.image.name)
        return read_fitted(sample, *rest)

    def open_teacher(path, *rest):
        teacher = given_teacher(path, *rest)
        return replace(teacher, network=lambda crops: teachers.append(path) or teacher.network(crops))

    config = config_for(root, "train.steps=6", f"teacher.model={first_run.folder}")
    with patch("segkit.data.cache.read_fitted", read), patch.object(teaching, "given_teacher", open_teacher):
        student = Run(segkit.train(config, tmp_path / "student", **ON_CPU))
    assert student.held_out.read_text().split() == held_out
    assert teachers == [first_run.validated] * 4 + [first_run.best] * 2
    assert {f"{number}.png" for number in range(100, 104)} < used
    assert "copy.png" not in used


def test_folds_teach_as_one_fold_while_its_images_score_the_student(cli, data, tmp_path):
    command = ("train", "custom", *TINY, "data.zoom=1", "--data", data, "--out")
    cli(*command, folds := tmp_path / "folds", "--folds", 2)
    with patch.object(teaching, "given_teacher", wraps=given_teacher) as opened:
        cli(*command, student := tmp_path / "student", "--teacher", folds)
    assert Run(student).held_out.read_text() == Run(folds / "fold-1").held_out.read_text()
    assert [call.args[0] for call in opened.call_args_list] == [folds / "folds.json", Run(folds / "fold-1").last]
    assert "needs a single one" in cli(*command, tmp_path / "other", "--init", folds, status=2)


def test_init_keeps_the_held_out_images_after_labels_are_added(data, first_run, tmp_path):
    root = write(shutil.copytree(data, tmp_path / "data"), range(10, 30))
    second = Run(segkit.train(config_for(root), tmp_path / "second", init=first_run.folder, **ON_CPU))
    assert second.held_out.read_text() == first_run.held_out.read_text()


def test_a_teacher_that_cannot_teach_is_refused_before_the_first_step(cli, data, first_run, tmp_path):
    command = ("train", "custom", *TINY, "--data", data, "--out", tmp_path / "run")
    model, card = live_model(classes=2)
    save_weights(two := tmp_path / "two.safetensors", model, card)
    assert "does not know c" in cli(*command, "--teacher", two, status=2)
    alone = shutil.copy(first_run.best, tmp_path / "alone.safetensors")
    assert "would flatter its score" in cli(*command, "--teacher", alone, status=2)
    assert "no unlabelled images" in cli(*command, "--teacher", "self", "data.unlabelled=false", status=2)
    assert "train.ema is 0" in cli(*command, f"data.unlabelled={data}/unlabelled", "train.ema=0", status=2)
    assert not (tmp_path / "run").exists()


def test_a_time_limit_counts_the_teacher(cli, data, first_run, tmp_path):
    keys = [key for key in TINY if not key.startswith("train.steps")]
    with patch.object(Teacher, "label", autospec=True, side_effect=Teacher.label) as label:
        cli("train", "custom", *keys, "--data", data, "--out", tmp_path, "--teacher", first_run.folder, "--time=0.1s")
    assert label.call_count > segkit.load_config(tmp_path).train.steps
