"""Replaying a CUDA graph gives what running the Python gives. Only the rules for when to replay need no GPU."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from generated import HEADS, live_model, smooth_image

import segkit
from segkit.inference.networks.torch import TorchNetwork
from segkit.models import Segmenter
from segkit.models.running import can_be_replayed
from segkit.models.wrapper import OwnModel
from segkit.runtime.cuda_graphs import Replayer
from segkit.runtime.device import Hardware
from segkit.training.losses import Loss
from segkit.training.objectives import Supervised
from segkit.training.step import Learner

pytestmark = pytest.mark.device
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")

VIT = ("model.encoder=test_vit", "model.detail_encoder=resnet10t", "model.detail=true")
TRAININGS = [
    *((f"model.head={head}",) for head in HEADS),
    ("train.optimizer=muon", "model.width=32", "loss.dice=1", "train.ema=0.9", *VIT),
    ("model.encoder=resnet10t", "model.output_stride=8", "train.coarse_share=0.5", "model.detail=full"),
    ("train.accumulate=2", "loss.ohem=true", "model.encoder_gate=cbam", "model.encoder_nonlocal=3"),
    ("model.head=nonlocal", "model.nonlocal_mode=concatenation", "train.freeze_bn=true"),
]


class Doubler:
    def __init__(self):
        self.calls = 0

    def __call__(self, inputs):
        self.calls += 1
        return 2 * inputs["x"]


def run_on_lengths(replayer, lengths):
    """Returns how many times Python ran the function."""
    function = Doubler()
    given = [torch.rand(length, device="cuda") for length in lengths]
    results = [replayer.run(function, {"x": x}) for x in given]
    assert all(torch.equal(result, 2 * x) for result, x in zip(results, given, strict=True))
    return function.calls


@needs_cuda
def test_only_shapes_that_repeat_are_replayed():
    assert run_on_lengths(Replayer(enabled=True), [5] * 20) == 3
    assert run_on_lengths(Replayer(enabled=True), [5, 6] * 10) == 20
    assert run_on_lengths(Replayer(enabled=True), [5] * 10 + [6] * 20) == 3 + 9


@needs_cuda
def test_nothing_is_replayed_in_other_threads_or_with_the_switch_off(monkeypatch):
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(run_on_lengths, Replayer(enabled=True), [5] * 8).result() == 8
    monkeypatch.setenv("SEGKIT_ACCELERATE", "0")
    assert run_on_lengths(Replayer(enabled=True), [5] * 8) == 8


@needs_cuda
def test_a_recording_that_runs_out_of_memory_is_done_without():
    def greedy_when_recorded(inputs):
        result = 2 * inputs["x"]
        if torch.cuda.is_current_stream_capturing():
            torch.empty(1 << 42, device="cuda")
        return result

    replayer = Replayer(enabled=True)
    for x in torch.rand(6, 4, device="cuda"):
        assert torch.equal(replayer.run(greedy_when_recorded, {"x": x}), 2 * x)
    assert not replayer.enabled


@needs_cuda
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("head", HEADS)
def test_a_replayed_prediction_is_the_same(head, precision):
    network = TorchNetwork(live_model(head)[0], Hardware.choose("cuda", precision))
    images = [np.stack([smooth_image(64, 96, seed)]) for seed in range(2)]
    expected = [network(image) for image in images]
    with torch.inference_mode():
        network(images[0])
    assert network._replayer._recording
    torch.testing.assert_close([network(image) for image in images], expected, rtol=0, atol=0)


def twin_learners(config, precision):
    hardware = Hardware.choose("cuda", precision)
    model = Segmenter(config.model, 3)
    objective = Supervised(Loss(config, torch.ones(3), hardware.device))
    plain, replayed = (Learner(copy.deepcopy(model), objective, config, hardware) for _ in range(2))
    plain.replayer.enabled = False
    return plain, replayed


@needs_cuda
@pytest.mark.parametrize(
    ("keys", "precision"), [*((keys, "fp32") for keys in TRAININGS), (TRAININGS[1], "bf16"), (TRAININGS[1], "fp16")]
)
def test_a_replayed_step_has_the_same_loss_and_gradients(tiny, keys, precision):
    """With dropout, and with steps that must be skipped. The twins start each step alike, so no error builds up."""
    config = tiny("train.steps=12", "train.batch_size=4", "model.dropout=0.3", *keys)
    plain, replayed = twin_learners(config, precision)
    for step in range(1, 13):
        batch = {"images": torch.rand(4, 64, 64, 3), "masks": torch.randint(3, (4, 64, 64), dtype=torch.uint8)}
        if step == 5:
            batch["images"][0] = torch.nan
        if step == 11:
            batch["masks"].fill_(255)
        replayed.load_state_dict(copy.deepcopy(plain.state_dict()))
        expected, actual = plain.step(step, batch), replayed.step(step, batch)
        assert ("skipped" in actual) == (step in (5, 11))
        if "skipped" not in actual:
            assert actual["loss"] == pytest.approx(expected["loss"], rel=1e-4)
            wanted, found = (all_gradients(learner) for learner in (plain, replayed))
            assert (found - wanted).norm() < (1e-3 if precision == "fp32" else 3e-2) * wanted.norm()
    assert replayed.replayer._recording
    torch.testing.assert_close(replayed.statistics.tensors, plain.statistics.tensors, rtol=1e-3, atol=1e-4)


def all_gradients(learner):
    return torch.cat([weight.grad.flatten() for weight in learner.model.parameters() if weight.grad is not None])


def test_code_of_the_users_is_never_replayed():
    model = segkit.build_model("test_resnet", "ccnet", num_classes=3)
    assert can_be_replayed(model)
    model.head.block.register_forward_hook(lambda *_: None)
    assert not can_be_replayed(model)
    assert not can_be_replayed(OwnModel(torch.nn.Conv2d(3, 3, 1)))
    segkit.register_block("never_replayed", torch.nn.Identity)
    assert not can_be_replayed(segkit.build_model("test_resnet", "never_replayed", num_classes=3))


@pytest.mark.parametrize(
    "key", ["loss.lovasz=1", "model.category_consistent=true", "train.checkpoint_activations=true"]
)
def test_steps_that_need_python_are_never_replayed(tiny, key):
    def is_replayed(config):
        hardware = Hardware.choose("cpu")
        objective = Supervised(Loss(config, torch.ones(3), hardware.device))
        return Learner(Segmenter(config.model, 3), objective, config, hardware).replayer.enabled

    assert is_replayed(tiny())
    assert not is_replayed(tiny(key))
