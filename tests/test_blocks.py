"""A block of the user's own, as `model.head`."""

import pytest
import torch
from torch import nn

import segkit
from segkit.core.errors import InputError
from segkit.models import blocks
from segkit.models.blocks import register_block
from segkit.models.running import copy_for_inference, prepare
from segkit.runtime.device import Hardware


@pytest.fixture(autouse=True)
def empty_register(monkeypatch):
    monkeypatch.setattr(blocks, "_registered", {})


class Gate(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.score = nn.Conv2d(channels, 1, 1)

    def forward(self, x):
        return x * self.score(x).sigmoid()

    def attends(self, x, row, column):
        return {"gate": self.score(x).sigmoid()[0, 0]}


class Returns(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)

    def attends(self, x, row, column):
        return {"all": x}


def build(head, **options):
    return segkit.build_model("test_resnet", head, num_classes=3, width=8, **options)


def test_a_registered_block_learns_inside_the_fcn_head_and_is_shown():
    register_block("Mine", Gate)
    model, images = build("MINE", category_consistent=True), torch.rand(2, 3, 32, 48)
    model(images).square().sum().backward()
    assert model.head.block.score.weight.grad.abs().sum() > 0
    assert model.eval().attends(images[:1], 5, 7, (32, 48))["gate"].shape == (4, 6)


class Viewing(nn.Module):
    """None of these views works on a channels-last tensor."""

    def __init__(self, channels):
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, x):
        flat = x.view(len(x), -1) + self.conv(x).view(len(x), -1)
        return flat.view_as(x) / self.conv.weight.view(len(self.conv.weight), -1).norm()


@pytest.mark.parametrize("ready", [prepare, copy_for_inference])
def test_a_block_may_view_its_input_its_weights_and_its_results(ready):
    register_block("mine", Viewing)
    model = segkit.build_model("test_resnet", "mine", num_classes=3, width=128).eval()
    images = torch.rand(2, 3, 192, 192)  # large enough for Winograd
    expected = model(images)
    torch.testing.assert_close(ready(model, Hardware.choose("cpu", "fp32"))(images), expected, atol=1e-4, rtol=1e-3)


def test_registering_again_replaces_the_block():
    register_block("mine", Gate)
    register_block("MINE", nn.BatchNorm2d)
    model = build("mine").eval()
    assert type(model.head.block) is nn.BatchNorm2d
    assert model.attends(torch.rand(1, 3, 32, 48), 5, 7, (32, 48)) == {}


@pytest.mark.parametrize(
    ("name", "factory", "message"),
    [
        *((name, Gate, "is a built-in head") for name in ("CCNet", "danet", "unet", "U-Net++")),
        *((name, Gate, "cannot be typed") for name in ("", "a,b", "a/b", "1e3", Gate)),
        ("mine", "Gate", "not an instance of str"),
        ("mine", Gate(4), "not an instance of Gate"),
    ],
)
def test_what_cannot_be_registered_says_why(name, factory, message):
    with pytest.raises(InputError, match=message):
        register_block(name, factory)


@pytest.mark.parametrize(
    ("factory", "message"),
    [
        (lambda: Gate(8), "must take the number of channels"),
        (lambda channels: None, "returned NoneType, not a torch.nn.Module"),
        (lambda channels: nn.MaxPool2d(2), r"given \[2, 8, 4, 6\] and returned torch.float32 \[2, 8, 2, 3\]"),
        (lambda channels: Returns(lambda x: (x, x)), "returned tuple"),
        (lambda channels: Returns(lambda x: x > 0), "returned torch.bool"),
        (lambda channels: Returns(torch.relu), r"Returns\.attends returned something that cannot be shown"),
    ],
)
def test_a_block_that_breaks_the_contract_is_named(factory, message):
    register_block("mine", factory)
    images = torch.rand(2, 3, 32, 48)
    with pytest.raises(InputError, match=message):
        model = build("mine")
        model(images)
        model.attends(images[:1], 0, 0, (32, 48))


def test_an_unknown_head_points_to_registering():
    register_block("gated", Gate)
    with pytest.raises(InputError, match=r"Did you mean 'gated'.*segkit\.register_block.*--plugin FILE\.py"):
        build("gatted")
