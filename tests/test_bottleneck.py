"""Fused ResNet stages against timm's plain blocks, in float64."""

import copy

import pytest
import torch
import torch.nn.functional as F
from generated import enliven
from timm.models.resnet import Bottleneck, ResNet
from torch import nn

from segkit.models.acceleration import accelerate
from segkit.models.folding import for_inference
from segkit.ops.cpu.bottleneck import can_fuse, conv_add_relu_

LAYOUTS = (torch.contiguous_format, torch.channels_last)


def small_resnet(channels=(16, 8, 16, 16), **options):
    return enliven(ResNet(Bottleneck, (3, 1, 2, 2), channels=channels, output_stride=8, num_classes=0, **options))


def features(model, images):
    return model.forward_intermediates(images, intermediates_only=True)


def channels_last(*shape):
    return torch.randn(shape).to(memory_format=torch.channels_last)


def is_fused(result):
    return "ConvAddRelu" in type(result.grad_fn).__name__


@pytest.mark.parametrize("mode", ["training", "frozen", "checkpointed", "contiguous", "resnet-d"])
@pytest.mark.parametrize("channels", [(16, 8, 16, 16), (16, 16, 16, 16)])
def test_training_gives_the_same_features_gradients_and_statistics(mode, channels):
    plain = small_resnet(channels, avg_down=mode == "resnet-d")
    layout = torch.contiguous_format if mode == "contiguous" else torch.channels_last
    fused = accelerate(copy.deepcopy(plain).to(memory_format=layout))
    fused.layer1.checkpointed = fused.layer3.checkpointed = mode == "checkpointed"
    images, results = torch.randn(2, 3, 33, 49).to(memory_format=layout), []
    for model, dtype in ((fused, torch.float32), (plain.double(), torch.float64)):
        maps = features(model.train(mode != "frozen"), images.to(dtype))
        statistics = [buffer.clone() for buffer in model.buffers()]
        torch.manual_seed(1)
        loss = sum((feature * torch.randn(feature.shape)).sum() for feature in maps)
        results.append([*maps, *statistics, *torch.autograd.grad(loss, list(model.parameters()))])
    for own, wanted in zip(*results, strict=True):
        assert (own - wanted).double().norm() <= 1e-2 * wanted.double().norm()  # rounding may flip a ReLU
    assert is_fused(fused.forward_features(images)) == (mode not in ("frozen", "contiguous"))


def test_one_block_is_exact_though_its_input_has_a_large_mean_and_spares_the_gradient_that_it_is_given():
    plain, results = enliven(nn.Sequential(Bottleneck(16, 4))).train(), []
    plain[0].bn2.bias.data += 10  # the variance is then a small difference of large terms, unless it is centred first
    x, cotangent = torch.randn(2, 2, 16, 7, 9)
    for stage, dtype in ((accelerate(nn.Sequential(copy.deepcopy(plain))), torch.float32), (plain, torch.float64)):
        given = x.to(dtype, memory_format=torch.channels_last, copy=True).requires_grad_()
        grad = cotangent.to(dtype, memory_format=torch.channels_last, copy=True)
        y = stage.to(dtype)(given)
        results.append([y, *stage.buffers(), *torch.autograd.grad(y, [given, *stage.parameters()], grad), grad, given])
    torch.testing.assert_close(*results, atol=5e-4, rtol=1e-3, check_dtype=False)
    assert is_fused(results[0][0])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.05)])
def test_inference_in_place_spares_each_stages_input(dtype, tolerance, layout):
    plain, images = small_resnet((16, 16, 16, 16)).eval(), torch.randn(1, 3, 49, 66).to(memory_format=layout)
    plain.layer4[0].downsample = None  # so the third stage's result is the fourth's first shortcut
    fast = accelerate(for_inference(plain, dtype).to(memory_format=layout))
    with torch.profiler.profile() as profile, torch.autocast("cpu", enabled=dtype == torch.bfloat16):
        actual = features(fast, images)
    for own, wanted in zip(actual, features(plain.double(), images.double()), strict=True):
        assert (own - wanted).norm() < tolerance * wanted.norm()
    fused_calls = sum("_convolution_pointwise_" in event.name for event in profile.events())
    assert fused_calls == 8 * can_fuse(dtype) * (layout == torch.channels_last)


def test_a_result_that_a_hook_has_seen_is_not_overwritten():
    model, seen = accelerate(for_inference(small_resnet())), []
    model.layer1[1].register_forward_hook(lambda block, inputs, y: seen.extend([(t, t.clone()) for t in (*inputs, y)]))
    model.forward_features(channels_last(1, 3, 40, 40))
    assert [torch.equal(*pair) for pair in seen] == [True, True]


class Doubled(nn.Conv2d):
    def forward(self, x):
        return 2 * super().forward(x)


CHANGES = {
    "hook": lambda block: block.conv3.register_forward_hook(lambda layer, inputs, y: -y),
    "pre-hook": lambda block: block.conv1.register_forward_pre_hook(lambda layer, inputs: -inputs[0].flip(1)),
    "backward hook": lambda block: block.conv1.register_full_backward_hook(lambda layer, grads, _: (9 * grads[0],)),
    "backward pre-hook": lambda block: block.conv3.register_full_backward_pre_hook(lambda layer, g: (9 * g[0],)),
    "subclass": lambda block: setattr(block, "conv1", Doubled(64, 16, 1, bias=False)),
    "patched": lambda block: setattr(block.act3, "forward", torch.tanh),
    "activation": lambda block: setattr(block, "act3", nn.Identity()),
    "gate": lambda block: setattr(block, "se", nn.BatchNorm2d(64)),
    "3x3": lambda block: setattr(block, "conv3", nn.Conv2d(16, 64, 3, padding=1, bias=False)),
    "bias": lambda block: setattr(block, "conv3", nn.Conv2d(16, 64, 1)),
    "cumulative average": lambda block: setattr(block.bn3, "momentum", None),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_block_that_was_changed_after_accelerating_runs_as_it_would_plainly(change):
    plain, x, results = small_resnet().train(), channels_last(2, 64, 9, 9), []
    for model in (accelerate(copy.deepcopy(plain)), plain):
        torch.manual_seed(1)
        CHANGES[change](model.layer1[1])
        y = model.layer1(x.requires_grad_())
        results.append([y, *torch.autograd.grad(y.square().mean(), x), *model.layer1.buffers()])
    for own, wanted in zip(*results, strict=True):
        assert (own - wanted).double().norm() <= 1e-3 * wanted.double().norm()
    assert is_fused(results[0][0])  # the next block still is


def test_hooks_for_all_modules_see_every_layer():
    model, called = accelerate(small_resnet()).train(), set()
    with nn.modules.module.register_module_forward_hook(lambda layer, inputs, y: called.add(layer)):
        model.layer1(channels_last(2, 64, 9, 9))
    assert called == set(model.layer1.modules())


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this build of torch has no oneDNN")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_torchs_private_fused_convolution_is_still_there_and_works_in_place(layout):
    """If this fails, `ops/cpu/bottleneck.py` must follow torch. Until then users get the slower, plain layers."""
    assert can_fuse(torch.float32)
    assert isinstance(torch.ops.mkldnn._is_mkldnn_bf16_supported(), bool)
    shapes = (2, 6, 5, 7), (2, 4, 5, 7), (6, 4, 1, 1)
    shortcut, x, weight = (torch.randn(shape).to(memory_format=layout) for shape in shapes)
    bias = torch.randn(6)
    expected = (shortcut + F.conv2d(x, weight, bias)).relu()
    result = conv_add_relu_(shortcut, x, weight, bias)
    torch.testing.assert_close([result, shortcut], [expected, expected])
