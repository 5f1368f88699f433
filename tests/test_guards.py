"""Each guard, provoked."""

import copy
import errno
import os
from pathlib import Path

import pytest
import torch
from generated import TINY, metrics
from torch.overrides import TorchFunctionMode

from segkit.inference.locate import locate_on_each_machine
from segkit.io import runs
from segkit.models import Segmenter
from segkit.runtime import distributed
from segkit.runtime.device import Hardware
from segkit.training.losses import Loss
from segkit.training.objectives import Supervised
from segkit.training.step import Learner


def learner_for(config, precision="fp32"):
    hardware = Hardware.choose("cpu", precision)
    objective = Supervised(Loss(config, torch.ones(3), hardware.device))
    return Learner(Segmenter(config.model, 3), objective, config, hardware)


@pytest.fixture
def learner(tiny):
    config = tiny("train.steps=100")
    learner = learner_for(config)
    learner.step(1, batch())
    return learner


@pytest.fixture
def train(cli, camvid, tmp_path):
    command = ("train", "camvid/ccnet_r18", *TINY, "--data", camvid, "--out", tmp_path / "run")
    return lambda *more, **options: cli(*command, *more, **options)


def batch():
    images = torch.randint(256, (2, 32, 32, 3), dtype=torch.uint8)
    return {"images": images, "masks": torch.randint(3, (2, 32, 32), dtype=torch.uint8)}


def unlabelled_batch():
    return batch() | {"masks": torch.full((2, 32, 32), 255, dtype=torch.uint8)}


def learnt(learner):
    state = copy.deepcopy(learner.state_dict())
    weights = {name: tensor for name, tensor in state["model"].items() if "num_batches" not in name}
    return weights, state["average"], state["optimizer"]["state"], state["muon"]["state"]


def test_a_batch_with_every_pixel_ignored_changes_nothing(learner):
    before = learnt(learner)
    assert learner.step(2, unlabelled_batch())["skipped"] == "nothing labelled"
    torch.testing.assert_close(learnt(learner), before, atol=0, rtol=0)


@pytest.mark.parametrize("where", ["activations", "gradient"])
def test_a_step_that_is_not_finite_changes_nothing(learner, where):
    before, layer = learnt(learner), learner.model.encoder.layer2[0].conv1
    if where == "activations":
        hook = layer.register_forward_hook(lambda module, inputs, output: output * torch.nan)
    else:
        hook = layer.weight.register_hook(lambda gradient: gradient + torch.inf)
    assert learner.step(2, batch())["skipped"] == "not finite"
    torch.testing.assert_close(learnt(learner), before, atol=0, rtol=0)
    hook.remove()
    assert learner.step(3, batch())["loss"] > 0


def test_a_skipped_first_step_leaves_sgd_without_momentum(tiny):
    config = tiny("train.steps=100", "train.optimizer=sgd")
    learner = learner_for(config)
    learner.step(1, unlabelled_batch())
    assert {
        state["momentum_buffer"].abs().sum().item() for state in learner.optimizers["optimizer"].state.values()
    } == {0}


@pytest.mark.parametrize("optimizer", ["sgd", "adamw", "muon"])
def test_a_step_reads_from_the_device_once(tiny, optimizer):
    config = tiny("loss.dice=1", "loss.ohem=true", f"train.optimizer={optimizer}")
    learner = learner_for(config)
    with Reads() as reads:
        learner.step(1, batch())
    assert reads.seen == ["tolist"]


class Reads(TorchFunctionMode):
    """Notes each call that on a GPU would make the host wait."""

    WAITING = ("item", "tolist", "numpy", "cpu", "nonzero", "unique", "__bool__", "__float__", "__int__", "__index__")

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_function__(self, function, types, arguments=(), options=None):
        if function.__name__ in self.WAITING:
            self.seen.append(function.__name__)
        return function(*arguments, **(options or {}))


def test_divergence_stops_the_run_with_its_cause(train, tmp_path):
    said = train("train.optimizer=sgd", "train.lr=1e12", "train.steps=40", "train.checkpoint_every=1", status=1)
    assert "train.lr" in said
    state = torch.load(tmp_path / "run/resume.pt")["learner"]
    assert all(tensor.isfinite().all() for part in ("model", "average") for tensor in state[part].values())
    assert len(metrics(tmp_path / "run")) < 20


def test_a_batch_of_one_works_or_is_refused_before_the_first_step(train, tmp_path):
    assert "train.batch_size" in train("train.batch_size=1", "model.head=deeplabv3", status=2)
    assert not (tmp_path / "run").exists()
    assert "mIoU" in train("train.batch_size=1")


def test_a_batch_that_does_not_divide_is_refused(train):
    assert "multiple of 3" in train("train.accumulate=3", status=2)


def fail_at_call(monkeypatch, owner, name, number, failure):
    original, calls = getattr(owner, name), iter(range(1, 10**6))
    monkeypatch.setattr(owner, name, lambda *given: failure() if next(calls) == number else original(*given))


def test_out_of_memory_names_the_remedy_and_the_run_goes_on(train, tmp_path, monkeypatch):
    fail_at_call(monkeypatch, Loss, "__call__", 4, lambda: torch.empty(2**60, dtype=torch.uint8))
    assert "Out of memory. Set train.checkpoint_activations" in train("train.checkpoint_every=2", status=1)
    assert torch.load(tmp_path / "run/resume.pt")["record"]["step"] == 2
    train("--resume", "train.checkpoint_activations=true")
    assert [line["step"] for line in metrics(tmp_path / "run")] == [1, 2, 3, 4]


def test_a_full_disk_leaves_the_last_checkpoint(train, tmp_path, monkeypatch):
    def full():
        raise OSError(errno.ENOSPC, "No space left on device")

    # The config, then metrics, state and weights at each checkpoint: the sixth is the second state.
    fail_at_call(monkeypatch, os, "fsync", 6, full)
    said = train("train.checkpoint_every=1", status=1)
    assert "disk is full" in said
    assert "resume.pt was not written" in said
    assert torch.load(tmp_path / "run/resume.pt")["record"]["step"] == 1
    assert not list(tmp_path.glob("run/.*partial"))
    train("--resume")
    assert [line["step"] for line in metrics(tmp_path / "run")] == [1, 2, 3, 4]


def gradient_after_a_step(config, precision, loss_factor):
    torch.manual_seed(0)
    learner = learner_for(config, precision)
    criterion = learner.objective.criterion
    criterion.config = criterion.config.model_copy(update={"cross_entropy": loss_factor, "aux_weight": 0})
    record = learner.step(1, batch())
    state = learner.optimizers["optimizer"].state
    return torch.cat([state[p]["momentum_buffer"].flatten() for p in learner.model.encoder.parameters()]), record


@pytest.mark.parametrize(
    ("precision", "loss_factor", "tolerance"),
    [("bf16", 1, 0.1), ("fp16", 1, 0.04), ("fp16", 2e-4, 0.04), ("fp16", 3000, 0.04)],
    ids=["bf16", "fp16", "fp16 with gradients as small as a large batch's", "fp16 that overflows at first"],
)
def test_mixed_precision_gives_the_gradient_of_float32(tiny, precision, loss_factor, tolerance):
    """After one step of SGD, the momentum is the gradient. The classifier's is left out: it stays in float32."""
    config = tiny("train.steps=100", "train.optimizer=sgd", "train.weight_decay=0", "train.freeze_bn=true")
    expected, full = gradient_after_a_step(config, "fp32", loss_factor)
    actual, mixed = gradient_after_a_step(config, precision, loss_factor)
    assert 0 < (actual - expected).norm() < tolerance * expected.norm()
    assert mixed["loss"] == pytest.approx(full["loss"], rel=0.01)


def test_a_gradient_that_no_scale_can_save_leaves_the_loss_scale_high(tiny):
    learner = learner_for(tiny("train.steps=100"), "fp16")
    learner.model.head.classifier.weight.register_hook(lambda gradient: gradient * torch.nan)
    assert learner.step(1, batch())["skipped"] == "not finite"
    assert learner.scaler.get_scale() == 2**15


@pytest.mark.filterwarnings("ignore:flock not supported")
@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_can_hold_a_run(tmp_path, monkeypatch, code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    for name in ("flock", "lockf"):
        monkeypatch.setattr(f"fcntl.{name}", refuse)
    with runs.Run(tmp_path / "run").claim(resume=False):
        assert (tmp_path / "run").is_dir()


def test_each_machine_finds_a_published_model_in_its_own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SEGKIT_CACHE", str(tmp_path))
    (cached := tmp_path / "zoo/cityscapes/ccnet_r50.safetensors").parent.mkdir(parents=True)
    cached.touch()
    for name in ("rank", "first_on_machine"):
        monkeypatch.setattr(distributed, name, lambda: 1)
    monkeypatch.setattr(distributed, "on_each", lambda work: [Path("/only/on/the/first/machine"), work()])
    assert locate_on_each_machine("zoo/cityscapes/ccnet_r50") == cached
