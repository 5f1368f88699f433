"""`segkit review`: its two rankings, its files and its page."""

import json
import shutil

import numpy as np
import pytest
import spoilt_masks
import torch
from generated import TINY, blocks, photo, save
from playwright.sync_api import sync_playwright
from test_report import BROWSER

import segkit
from segkit.review import probe, review
from segkit.review.agreement import alignment
from segkit.review.picking import Regions, rank_by_gain

NAMES = ["background", "<script>alert(1)</script>", "道路"]
SPOILT = {3: lambda mask: np.roll(mask, 7, 1), 8: np.fliplr, 12: np.zeros_like, 17: lambda mask: (3 - mask) % 3}
QUICK = [*TINY, "train.crop=64", "train.batch_size=4", "data.zoom=1", "train.optimizer=adamw", "train.lr=2e-3"]


def pair(seed):
    rng = np.random.default_rng(seed)
    mask = blocks(rng, [0, 0, 1, 2], (64, 64), side=16)
    return photo(mask, rng), mask


@pytest.fixture(scope="module")
def reviewed(tmp_path_factory):
    """The folder of a dataset, a run that has learnt from its spoilt masks, and a review."""
    folder = tmp_path_factory.mktemp("reviewed")
    root = folder / "<b>data"
    for n in range(26):
        split = "train" if n < 24 else "val"
        save(root / f"{split}/images/{n}.png", pair(n)[0])
        save(root / f"{split}/masks/{n}.png", SPOILT.get(n, np.copy)(pair(n)[1]))
    (root / "classes.txt").write_text("\n".join(NAMES), "utf-8")
    for n in range(4):
        save(root / f"unlabelled/usual {n}.png", pair(100 + n)[0])
    strange = pair(110)[0][..., ::-1]
    save(root / "unlabelled/<i>strange.png", strange)
    save(root / "unlabelled/<i>strange again.png", strange + 1)
    save(root / "unlabelled/scored.jpg", pair(25)[0])
    config = segkit.load_config("custom", [*QUICK, "train.steps=40", f"data.root={root}"])
    run = segkit.train(config, folder / "run", device="cpu", precision="fp32")
    review(run, folder / "review", drafts=2, device="cpu", precision="fp32")
    return folder


def lists_in(folder):
    return json.loads((folder / "review.json").read_text())


def stems(entries):
    return [entry["image"].rpartition("/")[2].partition(".")[0] for entry in entries]


@pytest.mark.xdist_group("reviewed")
class TestOneReview:
    def test_spoilt_masks_that_the_model_was_trained_on_come_first(self, reviewed):
        suspects = lists_in(reviewed / "review")["suspect"]
        assert len(suspects) == 26
        assert [entry["score"] for entry in suspects] == sorted((entry["score"] for entry in suspects), reverse=True)
        reasons = dict(zip(stems(suspects), (entry["reason"] for entry in suspects[:4]), strict=False))
        assert reasons.keys() == set(map(str, SPOILT))
        assert "shifted" in reasons["3"]
        assert "mirrored" in reasons["8"]
        assert all(entry["stands_out"] for entry in suspects[:4])
        assert not any(entry["stands_out"] for entry in suspects[8:])

    def test_a_strange_image_is_picked_first_its_copy_last_and_a_scored_one_never(self, reviewed):
        picks = lists_in(reviewed / "review")["label_next"]
        assert ["strange" in stem for stem in stems(picks)] == [True, False, False, False, False, True]
        assert ["draft" in entry for entry in picks] == [True, True, False, False, False, False]

    @pytest.mark.skipif(not BROWSER, reason="no Chromium on the PATH, so the page is not tested in a browser")
    def test_in_a_browser_it_asks_for_nothing_and_names_stay_text(self, reviewed):
        address = (reviewed / "review/review.html").as_uri()
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=BROWSER, args=["--disable-quic"])
            page, events = browser.new_page(viewport={"width": 380, "height": 800}), []
            for kind in ("console", "pageerror", "dialog", "request"):
                page.on(kind, lambda event: events.append(getattr(event, "url", event)))
            page.goto(address)
            assert [event for event in events if not str(event).startswith("data:")] == [address]
            assert all(text in page.inner_text("body") for text in [*NAMES, "<b>data", "<i>strange"])
            assert set(page.evaluate("[...document.images].map(image => image.naturalWidth > 0)")) == {True}
            assert page.evaluate("[document.scripts.length, document.documentElement.scrollWidth]") == [0, 380]

    def test_one_turn_of_the_loop_keeps_edits_and_brings_them_back(self, cli, reviewed, tmp_path):
        root = shutil.copytree(reviewed / "<b>data", tmp_path / "data")
        out = shutil.copytree(reviewed / "review", root / "review")
        draft = next(out.glob("drafts/images/*strange*.json"))
        edited = json.dumps(json.loads(draft.read_text()) | {"flags": {"checked": True}})
        draft.write_text(edited)
        (out / "review.json").write_text("my notes")
        assert cli("review", reviewed / "run", "--data", root, "--out", out, "--drafts=1") == f"{out}/review.html\n"
        assert (draft.read_text(), (out / "review.json").read_text()) == (edited, "my notes")
        again = json.loads((out / "review-2.json").read_text())
        assert len(again["suspect"]) == 27
        assert all("usual" in stem for stem in stems(again["label_next"]))
        assert "drafts-2" in again["label_next"][0]["draft"]

    def test_mistakes_in_the_command(self, cli, reviewed):
        command = ("review", reviewed / "run", "--out")
        assert "--drafts is -1" in cli(*command, reviewed / "other", "--drafts=-1", status=2)
        assert "not a folder" in cli(*command, reviewed / "run/config.yaml", status=2)
        assert "is not a folder" in cli(*command, reviewed / "other", "data.unlabelled=nowhere", status=2)
        assert not (reviewed / "other").exists()


def test_the_probe_has_not_seen_the_mask_that_it_judges():
    """One image has a feature of its own, by which a classifier could learn its inverted mask."""
    generator = torch.Generator().manual_seed(0)
    truth = torch.rand(probe.FOLDS, 16, 16, generator=generator) > 0.5
    features = torch.stack([truth, truth & (torch.arange(probe.FOLDS) == 0)[:, None, None], torch.zeros_like(truth)], 1)
    features[0, 2] = True
    features = features + 0.1 * torch.randn(features.shape, generator=generator)
    masks = torch.stack([~truth, truth], 1).float()
    masks[0] = 1 - masks[0]
    fitted = probe.Probe(
        [probe.draw_cells(*one, generator) for one in zip(range(10), features, masks, strict=True)], generator
    )
    blind, taught = (fitted.probabilities(features[0], fold).argmax(0) == truth[0] for fold in (0, 1))
    assert blind.float().mean() > 0.8
    assert taught.float().mean() < 0.2


def test_alignment_is_the_correlation_at_the_best_shift():
    canvas = np.zeros((40, 60))
    canvas[10:20, 15:27] = 1
    mask, opinion = (
        torch.tensor(np.stack([1 - one, one])).float() for one in (canvas, np.roll(canvas, (3, -5), (0, 1)))
    )
    found = alignment(mask, opinion)
    assert found.as_it_is == pytest.approx(np.corrcoef(mask[1].ravel(), opinion[1].ravel())[0, 1], abs=1e-4)
    assert found.shifted == pytest.approx(1, abs=0.02)
    assert alignment(mask, mask.flip(2)).mirrored == pytest.approx(1, abs=1e-4)


def test_lazy_picking_equals_trying_every_image_for_every_pick():
    images = [Regions(torch.nn.functional.normalize(torch.randn(3, 6)).half(), torch.rand(3)) for _ in range(14)]
    pool, chosen, expected = images[:12], images[12:], []

    def unmet(labelled):
        regions = torch.cat([image.descriptors for image in labelled]).double()
        return sum(
            float(doubt * (1 - torch.exp(4 * ((regions @ descriptor.double()).max() - 1))))
            for image in pool
            for descriptor, doubt in zip(*image, strict=True)
        )

    while len(expected) < len(pool):
        left = [index for index in range(len(pool)) if index not in expected]
        expected.append(min(left, key=lambda index: unmet([*chosen, pool[index]])))
        chosen.append(pool[expected[-1]])
    assert [index for index, _ in rank_by_gain(pool, images[12:])] == expected


def test_the_benchmark_of_spoilt_masks_runs(tmp_path):
    for n in range(6):
        split = tmp_path / "suite/blocks" / ("train" if n < 5 else "test")
        save(split / f"images/{n}.png", pair(n)[0])
        save(split / f"masks/{n}.png", pair(n)[1])
    (tmp_path / "suite/blocks/classes.txt").write_text("background\na\nb\n")
    overrides = [*QUICK, "train.steps=1", "--precision=fp32", "--evidence"]
    spoilt_masks.main([str(tmp_path / "suite"), str(tmp_path / "spoilt"), *overrides])
    counts = json.loads((tmp_path / "spoilt/blocks-seed-0.json").read_text())
    assert [(part["images"], part["spoilt"]) for part in counts.values()] == [(6, 2), (5, 1)]
