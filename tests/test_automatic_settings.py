"""The rules behind `auto`, `--time`, and learning from the held-out images."""

import json
import shutil
from itertools import count
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import suite
import torch
import torch.nn.functional as F
from generated import TINY, blocks, photo, save
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

import segkit
from segkit.core.durations import seconds_in
from segkit.core.errors import InputError
from segkit.data.crop import random_scaled_crop
from segkit.data.geometry import STRIDES, Geometry, redrawn
from segkit.io.runs import Run
from segkit.runtime.device import Hardware
from segkit.training import time_limit
from segkit.training.loop import TrainingLoop
from segkit.training.own_parts import OwnParts
from segkit.training.plan import make_plan
from segkit.training.step import Learner


def discs(rng, size=(400, 400), radius=60):
    centre = rng.integers(radius, np.subtract(size, radius))[::-1].tolist()
    return cv2.circle(np.zeros(size, np.uint8), centre, radius, 1, -1)


def lines(rng, size=(400, 400)):
    return cv2.polylines(np.zeros(size, np.uint8), [rng.integers(0, size[::-1], (8, 2), np.int32)], False, 1)


def horizons(rng, size=(400, 400)):
    return (np.indices(size)[0] > size[0] * rng.uniform(0.6, 0.8)).astype(np.uint8)


def write(root, draw, images=10):
    rng = np.random.default_rng(images)
    for number in range(images):
        mask = draw(rng)
        save(root / f"images/{number}.bmp", photo(mask, rng))
        save(root / f"masks/{number}.png", mask)
    return root


def patches(rng):
    return blocks(rng, [0, 0, 1, 2])


def picked(root, *keys):
    config = segkit.load_config("custom", [f"data.root={root}", *keys])
    return make_plan(config, OwnParts(), Hardware.choose("cpu", "fp32")).config


@given(st.integers(0, 1000), st.sampled_from([2, 4, 8]))
def test_a_redrawn_mask_has_the_class_with_the_largest_interpolated_share(seed, stride):
    mask = blocks(np.random.default_rng(seed), [0, 3, 7], (48, 64), side=5)
    covered = F.one_hot(torch.from_numpy(mask).long(), 8).permute(2, 0, 1)[None].double()
    shares = F.interpolate(F.avg_pool2d(covered, stride), scale_factor=stride, mode="bilinear")[0].numpy()
    chosen = np.take_along_axis(shares, redrawn(mask, stride)[None].astype(int), 0)[0]
    assert (shares.max(0) - chosen).max() < 3 / 255


def test_the_kept_iou_of_stripes_falls_once_the_stride_exceeds_their_width():
    stripes = np.tile((np.arange(256) % 32 < 4).astype(np.uint8), (256, 1))
    geometry = Geometry.of([stripes])
    assert dict(zip(STRIDES, geometry.kept_iou, strict=True)).items() >= {1: 1, 4: 1, 16: 0, 32: 0}.items()
    assert 4 < geometry.stride_that_keeps(0.9) < 8
    assert Geometry.of([np.zeros((9, 9), np.uint8), np.full((9, 9), 255, np.uint8)]).iou_at(32) == 1


def test_thin_masks_get_a_resnet_at_full_size_and_others_a_transformer(tmp_path):
    thin, solid = picked(write(tmp_path / "a", lines)), picked(write(tmp_path / "b", discs))
    assert (thin.model.encoder, thin.model.detail, thin.train.frozen_blocks) == ("resnet18.tv_in1k", "full", 0)
    assert "dinov2" in solid.model.encoder
    assert (solid.model.detail, solid.train.frozen_blocks) == (True, 6)
    assert solid.data.zoom < 1 <= thin.data.zoom
    assert thin.test.scales == (1,)
    assert solid.test.scales[0] * solid.data.zoom == pytest.approx(1, abs=0.01)


def test_a_transformer_sees_large_images_in_windows(tmp_path):
    write(tmp_path, discs, images=4)
    large = picked(tmp_path, "data.zoom=2").test
    assert (large.window, large.stride) == ((416, 416), (364, 364))
    assert picked(tmp_path, "data.zoom=2", "test.window=128").test.stride is None
    for key in ("data.zoom=1", "test.window=null", "model.encoder=resnet18.tv_in1k"):
        assert picked(tmp_path, "data.zoom=2", key).test.window is None


def test_settings_that_need_a_resnet_get_one(tmp_path):
    write(tmp_path, discs, images=4)
    for key in ("model.pretrained=false", "model.pretrained=r18.pth", "model.head=unet", "data.bands=1,2"):
        assert picked(tmp_path, key).model.encoder == "resnet18.tv_in1k"


def test_images_are_turned_only_if_they_have_no_up(tmp_path):
    assert picked(write(tmp_path / "a", discs)).augment.turn
    assert not picked(tmp_path / "a", "augment.sided=true").augment.turn
    assert not picked(write(tmp_path / "b", horizons)).augment.turn


def test_a_scale_near_one_is_one(tmp_path):
    assert picked(write(tmp_path, lambda rng: discs(rng, (323, 323)), images=3)).data.zoom == 1


def test_turned_crops_keep_their_size_and_their_labels():
    config = segkit.load_config("demo", ["augment.turn=true", "augment.scale=1", "data.zoom=1", "train.crop=16x24"])
    mask = np.indices((40, 50))[0].astype(np.uint8)
    crops = [random_scaled_crop(np.dstack([mask] * 3), mask, config, np.random.default_rng(seed)) for seed in range(20)]
    assert all(labels.shape == (16, 24) and (image[..., 1] == labels).all() for image, labels in crops)
    downhill = {(int(labels[1, 0]) - int(labels[0, 0]), int(labels[0, 1]) - int(labels[0, 0])) for _, labels in crops}
    assert downhill == {(1, 0), (-1, 0), (0, 1), (0, -1)}


@pytest.mark.parametrize(("text", "seconds"), [("90s", 90), ("10m", 600), ("1h30m", 5400), ("1.5 Hours", 5400)])
def test_times_are_read_as_typed(text, seconds):
    assert seconds_in(text) == seconds


@pytest.mark.parametrize("text", ["10", "0m", "-5m", "10ms", "ten minutes", "1e9h"])
def test_an_unclear_time_is_refused(text):
    with pytest.raises(InputError, match=r"train\.time.*Give its unit"):
        segkit.load_config("custom", {"train.time": text})


def test_a_time_fixes_the_steps_and_the_run_continues_with_them(cli, tmp_path, monkeypatch):
    data, run = write(tmp_path / "data", patches), tmp_path / "run"
    command = ("train", "custom", *TINY, "--data", data, "--out", run, "--time", "1h", "--resume")
    monkeypatch.setattr(time_limit, "time", SimpleNamespace(monotonic=count(0, 200 * time_limit.TIMED_STEPS).__next__))
    cli(*command)
    # 94% of an hour is 16.9 steps of 200 s. Two images of 80x112 cost as much to predict as 3.5 steps of 2x32x32.
    assert segkit.load_config(run).train.steps == len([*Run(run).read_metrics()]) == 13
    monkeypatch.setattr(time_limit, "time", None)
    cli(*command)
    cli("train", run, "--resume")
    assert segkit.load_config(run).train.steps == 13


@pytest.fixture(scope="module")
def joined(tmp_path_factory):
    """A run whose held-out images join for the last 4 of 12 steps."""
    folder = tmp_path_factory.mktemp("joined")
    keys = [*TINY, "train.steps=12", f"data.root={write(folder / 'data', patches)}"]
    config = segkit.load_config("custom", keys)
    return config, Run(segkit.train(config, folder / "run"))


def test_held_out_images_are_learnt_only_after_their_last_score(joined, tmp_path, monkeypatch):
    config, _ = joined
    steps_by_image, done = {}, [0]
    read, step = segkit.data.cache.SampleCache.__getitem__, Learner.step

    def note_read(cache, index):
        steps_by_image.setdefault(cache.samples[index].id, []).append(done[0] + 1)
        return read(cache, index)

    def note_step(learner, number, batch):
        done[0] = number
        return step(learner, number, batch)

    monkeypatch.setattr(segkit.data.cache.SampleCache, "__getitem__", note_read)
    monkeypatch.setattr(Learner, "step", note_step)
    keys = {"train.steps": 27, "data.workers": 0}
    longer = Run(segkit.train(segkit.config.override(config, keys), tmp_path / "run"))
    assert [record["step"] for record in longer.read_metrics() if "miou" in record] == [18]
    assert all(min(steps_by_image[id]) > 18 for id in longer.held_out.read_text().split())
    assert len(steps_by_image) == 10


def test_a_run_predicts_with_all_it_learnt_and_is_scored_without(joined, cli, tmp_path):
    config, run = joined
    torch.testing.assert_close(load_file(run.best), load_file(run.last), atol=0, rtol=0)
    assert not torch.equal(*(load_file(path)["head.classifier.weight"] for path in (run.best, run.validated)))
    confusion = json.loads(run.scores.read_text())["confusion"]
    assert json.loads(cli("evaluate", run.folder, "--json"))["confusion"] == confusion
    assert "validated.safetensors is scored" in cli.messages
    assert "from step\n  8, after which" in run.report.read_text()

    alone = shutil.copy(run.best, tmp_path)
    assert "would flatter it" in cli("evaluate", alone, "--data", config.data.root, status=2)
    again = ("train", "custom", *TINY, "--data", config.data.root, "--out", tmp_path / "again", "--init")
    assert "would flatter its score" in cli(*again, alone, status=2)
    cli(*again, run.folder)
    assert f"Starting from {run.validated}" in cli.messages


@pytest.mark.parametrize("stop_after", [8, 10])
def test_a_run_resumes_exactly_around_the_joining(joined, stop_after, tmp_path, monkeypatch):
    config, whole = joined
    finish = TrainingLoop._finish_step

    def die(loop, record):
        if record["step"] == stop_after:
            raise KeyboardInterrupt
        finish(loop, record)

    config = segkit.config.override(config, {"train.checkpoint_every": 2})
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TrainingLoop, "_finish_step", die)
        segkit.train(config, tmp_path / "run")
    resumed = Run(segkit.train(config, tmp_path / "run", resume=True))
    for name in ("best", "validated"):
        torch.testing.assert_close(*(load_file(getattr(run, name)) for run in (resumed, whole)), atol=0, rtol=0)


def test_the_suite_scores_every_entrant_and_keeps_its_results(tmp_path, capsys, monkeypatch):
    for split, images in (("train", 5), ("test", 2)):
        write(tmp_path / "suite/patches" / split, patches, images)
    (tmp_path / "suite/patches/classes.txt").write_text("background\na\nb\n")
    monkeypatch.setattr("smp_unet.CROP", 32)
    arguments = [str(tmp_path / "suite"), str(tmp_path / "out"), *TINY]
    suite.main(arguments)
    table = capsys.readouterr().out
    assert table.count("| patches |") == 3
    scores = segkit.evaluate(tmp_path / "out/patches-seed-0/run", split="test")["classes"]
    assert f"| segkit | {50 * (scores[1]['iou'] + scores[2]['iou']):.1f} |" in table
    shutil.rmtree(tmp_path / "suite/patches/train")
    suite.main(arguments)
    assert capsys.readouterr().out == table
