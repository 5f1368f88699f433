"""The commands give on each accelerator what they give on the CPU. Collected only where there is an accelerator.

tests/test_pretend_device.py runs this file on a pretend one.
"""

import json
import signal
import sys

import numpy as np
import pytest
import torch
from generated import HEADS, TINY, live_weights, metrics, save, smooth_image, write_camvid
from PIL import Image
from torch.optim.optimizer import register_optimizer_step_post_hook

from segkit.runtime.device_choice import present_devices

pretend_device = sys.modules.get("pretend_device")
only_pretend = pytest.mark.skipif(not pretend_device, reason="tests the pretend device itself")
pytestmark = [pytest.mark.device, pytest.mark.parametrize("hardware", present_devices()[:-1], indirect=True)]

# The pretend device has the CPU's arithmetic. A real one sums in another order, which Adam's first steps magnify.
TOLERANCE = 1e-3 if pretend_device else 2e-2
TRAININGS = {
    "fcn": ("train.optimizer=sgd", "train.accumulate=2", "train.batch_size=4", "loss.class_balance=0.5"),
    "ccnet": ("train.optimizer=muon", "model.width=32", "train.ema=0.9", "loss.dice=1"),
    "danet": ("train.optimizer=adamw", "train.checkpoint_activations=true"),
    "nonlocal": ("train.optimizer=sgd", "model.detail=true"),
    "se": ("train.optimizer=adamw", "loss.lovasz=1"),
    "cbam": ("train.optimizer=muon", "train.freeze_bn=true", "loss.ohem=true"),
    "sca": ("train.optimizer=adamw", "teacher.model=self", "teacher.confidence=0", "teacher.start=0"),
    "unet": ("train.optimizer=sgd", "train.crop=64", "train.freeze_bn=true"),
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = write_camvid(tmp_path_factory.mktemp("few"), train=4, val=1)
    save(root / "unlabelled/a.png", smooth_image(40, 56))
    return root


class StepWatcher:
    """Presses Ctrl-C in the second step, and notes how many reads of the pretend device came before each update."""

    def __init__(self):
        self.reads_so_far = []

    def __call__(self, optimizer, *_):
        if isinstance(optimizer, torch.optim.SGD | torch.optim.AdamW):  # Muon steps beside one of these
            self.reads_so_far.append(len(pretend_device.reads) if pretend_device else 0)
            if len(self.reads_so_far) == 2:
                signal.raise_signal(signal.SIGINT)

    def reads_in_a_step(self):
        first, second, third, fourth = self.reads_so_far
        return max(second - first, fourth - third)


def train_command(data, head):
    keys = (*TINY, "data.zoom=1", "model.dropout=0", f"model.head={head}", *TRAININGS[head])
    return ("train", "camvid/ccnet_r18", *keys, "--data", data, "--precision=fp32", "--resume")


def train_with_a_break(cli, command):
    """Returns the most reads from the pretend device in one step."""
    watcher = StepWatcher()
    with register_optimizer_step_post_hook(watcher):
        assert "saved at step 2" in cli(*command, status=130)
        cli(*command)
    return watcher.reads_in_a_step()


@pytest.mark.parametrize("head", TRAININGS)
def test_training_and_resuming(cli, data, hardware, tmp_path, head):
    command = train_command(data, head)
    cli(*command, "--device=cpu", "--out", tmp_path / "cpu")
    reads = train_with_a_break(cli, (*command, f"--device={hardware.device}", "--out", tmp_path / "device"))
    assert f"on {hardware.device}" in cli.messages
    expected, actual = ([line["loss"] for line in metrics(tmp_path / name)] for name in ("cpu", "device"))
    assert actual == pytest.approx(expected, rel=TOLERANCE)
    if pretend_device and "loss.lovasz=1" not in command:  # which is documented to add reads
        assert reads == 1, pretend_device.reads[-50:]


@pytest.mark.parametrize("head", HEADS)
def test_evaluate_predict_and_attention(cli, data, hardware, tmp_path, head):
    assert head in TRAININGS
    model, image = live_weights(tmp_path / "m.safetensors", head, classes=8), tmp_path / "a.png"
    save(image, smooth_image(48, 72))
    labels = ("data.values=0,1,2,3,4,5,6,7", "data.classes=a,b,c,d,e,f,g,h", "data.ignore=8,9,10,11")
    protocol = {"fcn": ("--flip", "--scales", 0.75, 1), "ccnet": ("--window", 32, 48)}.get(head, ())
    accuracies = []
    for name, device in (("cpu", "cpu"), ("device", hardware.device)):
        on = (f"--device={device}", "--precision=fp32")
        scores = json.loads(cli("evaluate", model, *labels, "--data", data, "--json", *protocol, *on))
        accuracies.append(scores["pixel_accuracy"])
        cli("predict", model, image, "--out", tmp_path / name / "predict", "--confidence", *protocol, *on)
        if head != "fcn":
            cli("attention", model, image, "--at", 30, 20, "--out", tmp_path / name / "attention", *on)
    assert accuracies[1] == pytest.approx(accuracies[0], abs=2e-3)
    pictures = [path.relative_to(tmp_path / "cpu") for path in (tmp_path / "cpu").rglob("*.png")]
    assert len(pictures) >= 2
    for path in pictures:
        expected, actual = (np.array(Image.open(tmp_path / name / path), int) for name in ("cpu", "device"))
        rounding = 0 if path.parent.name == "masks" else 8
        assert (abs(actual - expected) > rounding).mean() < 0.005, path


@only_pretend
def test_the_pretend_device_refuses_a_tensor_that_was_left_on_the_cpu(hardware):
    layer = torch.nn.Conv2d(3, 4, 1)
    with pytest.raises(RuntimeError, match="two devices"):
        layer(torch.ones(1, 3, 2, 2, device=hardware.device))
    with pytest.raises(RuntimeError, match="two devices"):
        torch.arange(3)[torch.tensor([1], device=hardware.device)]


@only_pretend
def test_the_pretend_device_refuses_an_operator_that_only_a_cpu_has(hardware):
    images, weight = (torch.ones(1, 1, 2, 2, device=hardware.device) for _ in range(2))
    with pytest.raises(NotImplementedError, match="only on a CPU"):
        torch.mkldnn_convolution(images, weight, None, [0, 0], [1, 1], [1, 1], 1)


@only_pretend
def test_the_pretend_device_counts_each_way_of_reading_in_a_step(cli, data, hardware, tmp_path):
    def read(optimizer, *_):
        weight = optimizer.param_groups[0]["params"][0].detach()
        return weight.sum().item(), weight.cpu(), weight[weight > 0], bool(weight.any())

    with register_optimizer_step_post_hook(read):
        command = (*train_command(data, "fcn"), f"--device={hardware.device}", "--out", tmp_path)
        assert train_with_a_break(cli, command) == 1 + 4
