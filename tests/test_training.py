import csv
import json
import statistics

import pytest
import torch
from generated import HEADS, TINY, live_weights, metrics
from safetensors.torch import load_file

import segkit
from segkit.io.card import read_card


def test_the_demo_learns_what_only_context_tells(demo):
    scores = segkit.evaluate(demo)
    assert scores["miou"] > 0.7
    assert [line["step"] for line in metrics(demo)] == list(range(1, 151))
    assert scores["miou"] == pytest.approx(max(line.get("miou", 0) for line in metrics(demo)), abs=0.003)
    kept = {
        "config.yaml",
        "best.safetensors",
        "last.safetensors",
        "resume.pt",
        "scores.json",
        "examples",
        "report.html",
    }
    assert kept <= {path.name for path in demo.iterdir()}


@pytest.mark.parametrize("head", [*HEADS, "unet", "DeepLabV3+"])
def test_the_demo_takes_any_head_from_any_folder(cli, tmp_path, monkeypatch, head):
    monkeypatch.chdir(tmp_path)
    assert "mIoU" in cli("train", "demo", f"model.head={head}", "train.steps=2", "train.batch_size=2", "data.zoom=0.5")
    assert "Step 2/2  loss" in cli.messages
    assert segkit.load("runs/demo").spec.architecture.head == head.lower()


def test_a_run_is_never_overwritten(cli, camvid, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = ("train", "camvid/fcn_r18", *TINY, "--data", camvid)
    cli(*command)
    first = (tmp_path / "runs/camvid-fcn_r18/last.safetensors").read_bytes()
    cli(*command, "seed=1")
    assert (tmp_path / "runs/camvid-fcn_r18-2/last.safetensors").read_bytes() != first
    assert "--resume" in cli(*command, "--out", "runs/camvid-fcn_r18", status=2)
    assert "never overwritten" in cli(*command, "--out", camvid, "--resume", status=2)
    (tmp_path / "config.yaml").write_text("mine: 1")
    assert "never overwritten" in cli(*command, "--out", tmp_path, "--resume", status=2)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["config.yaml", "runs"]
    cli("train", "runs/camvid-fcn_r18", "--resume")
    assert (tmp_path / "runs/camvid-fcn_r18/last.safetensors").read_bytes() == first
    assert str(camvid).encode() not in first


def trained(config, folder, **options):
    return load_file(
        segkit.train(config, folder, device="cpu", **{"precision": "fp32", **options}) / "last.safetensors"
    )


def test_checkpointing_activations_changes_nothing(tiny, tmp_path):
    plain, light = (trained(tiny(f"train.checkpoint_activations={on}"), tmp_path / on) for on in ("false", "true"))
    assert [name for name in plain if "num_batches" not in name and not torch.equal(plain[name], light[name])] == []


def test_a_compiled_model_trains_to_the_same_weights(tiny, tmp_path, monkeypatch):
    graphs, compile = [], torch.compile

    def backend(graph, _):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", lambda function: compile(function, backend=backend))
    keys = ("train.optimizer=sgd", "train.steps=2", "model.output_stride=8", "train.coarse_share=0.5")
    plain, compiled = (trained(tiny(*keys, f"train.compile={on}"), tmp_path / on) for on in ("false", "true"))
    torch.testing.assert_close(compiled, plain, atol=1e-4, rtol=1e-3)
    assert len(graphs) == 2  # the whole model, at each stride


def test_frozen_statistics_and_a_multiplier_of_zero_stay_put(tiny, tmp_path):
    config = tiny(
        "train.freeze_bn=true",
        "train.head_lr_multiplier=0",
        "train.optimizer=sgd",
        "train.lr=0.1",
        "train.start_at_prior=false",
    )
    torch.manual_seed(config.seed)
    start = segkit.build_model("test_resnet", num_classes=11, width=16, detail=True).state_dict()
    moved = [name for name, tensor in trained(config, tmp_path / "run").items() if not torch.equal(tensor, start[name])]
    assert "encoder.conv1.0.weight" in moved
    assert [name for name in moved if not name.startswith("encoder") or "running" in name] == []


def test_the_saved_weights_are_the_average(tiny, tmp_path):
    torch.manual_seed(0)
    start, name = (
        segkit.build_model("test_resnet", num_classes=11, width=16, detail=True).state_dict(),
        "head.classifier.weight",
    )
    plain, averaged = (trained(tiny("train.steps=1", f"train.ema={ema}"), tmp_path / ema) for ema in ("0", "0.05"))
    assert not torch.equal(plain[name], averaged[name])
    torch.testing.assert_close(averaged[name], 0.05 * start[name] + 0.95 * plain[name], atol=1e-7, rtol=0)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_every_trick_at_once_in_mixed_precision(tiny, tmp_path, precision):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    losses = ("loss.ohem=true", "loss.dice=1", "loss.lovasz=1", "model.category_consistent=true")
    config = tiny(*losses, "train.tensorboard=true", "model.encoder_gate=se", "augment.extra={Blur: {p: 1}}")
    trained(config, tmp_path, precision=precision)
    logged = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("loss")
    assert [event.value for event in logged] == pytest.approx([line["loss"] for line in metrics(tmp_path)])


def test_training_leaves_the_callers_random_numbers_alone(tiny, tmp_path):
    before = torch.get_rng_state()
    segkit.load(segkit.train(tiny(), tmp_path))
    assert torch.equal(torch.get_rng_state(), before)


def test_fine_tuning_keeps_the_rows_of_classes_whose_names_match(cli, camvid, tmp_path):
    source = live_weights(tmp_path / "m.safetensors", "danet", classes=3)  # its classes are a, b and c
    names = ["x0", "C", "x2", "a", *(f"x{index}" for index in range(4, 12))]
    keys = (f"data.classes={','.join(names)}", "train.steps=1", "train.lr=0", "train.freeze_bn=true")
    cli("train", "custom", *keys, "--data", camvid, "--init", source, "--out", tmp_path / "run")
    assert "Kept by name: C, a." in cli.messages
    old, new = load_file(source), load_file(tmp_path / "run/last.safetensors")
    assert read_card(tmp_path / "run/last.safetensors").spec.architecture.output_stride == 8  # the source's
    assert old.keys() == new.keys()
    for name in (name for name in old if "num_batches" not in name):
        is_classifier = "classifier" in name or name.startswith("aux.1")
        assert torch.equal(new[name][[3, 1]], old[name][[0, 2]]) if is_classifier else torch.equal(new[name], old[name])


def test_an_ablation_tabulates_last_weights_and_continues(cli, camvid, tmp_path):
    command = ("ablate", "camvid/fcn_r18", *TINY, "train.crop=[32,40]", "model.head=fcn,se", "--data", camvid)
    cli(*command, "--out", tmp_path, "--seeds", 1)
    first = (tmp_path / "model.head=se/seed-0/last.safetensors").stat().st_ino
    assert "model.head=se" in cli(*command, "--out", tmp_path, "--seeds", 2)
    assert (tmp_path / "model.head=se/seed-0/last.safetensors").stat().st_ino == first
    runs = [tmp_path / f"model.head=se/seed-{seed}/last.safetensors" for seed in (0, 1)]
    mious = [100 * json.loads(cli("evaluate", run, "--json"))["miou"] for run in runs]
    with (tmp_path / "results.csv").open() as file:
        _, row = csv.DictReader(file)
    assert [float(row["miou"]), float(row["std"])] == pytest.approx([statistics.mean(mious), statistics.stdev(mious)])
    assert f"| model.head=se | {statistics.mean(mious):.2f} |" in (tmp_path / "results.md").read_text()
    assert "train.lr" in cli(*command, "train.lr=1", "--out", tmp_path, status=2)
    assert "'ccnet'" in cli("ablate", "demo", "model.head=fcn,ccnt", "--out", tmp_path / "typo", status=2)
    assert not (tmp_path / "typo").exists()


def test_the_captioning_example_names_shapes_that_it_has_not_seen():
    import captioning

    assert captioning.main(steps=300) > 0.9
