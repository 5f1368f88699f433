"""Fused and recomputed layers against the plain ones, in float64."""

import copy
import weakref
from contextlib import nullcontext

import pytest
import torch
from generated import enliven, live_model, smooth_image
from timm.models.resnet import Bottleneck, ResNet
from torchvision.ops import Conv2dNormActivation

from segkit.attention import NonLocal
from segkit.inference.networks.torch import TorchNetwork
from segkit.models import resnet
from segkit.models.chains import fuse_chains
from segkit.ops.batch_norm import norm_relu
from segkit.ops.recompute import recomputable, recomputing
from segkit.runtime.device import Hardware


@pytest.mark.parametrize("mode", ["training", "frozen", "checkpointed", "recomputed"])
@pytest.mark.parametrize("channels", [(16, 8, 16, 16), (16, 16, 16, 16)])
def test_training_gives_the_same_features_gradients_and_statistics(mode, channels):
    plain = enliven(ResNet(Bottleneck, (5, 1, 3, 2), channels=channels, output_stride=8, num_classes=0))
    fused = copy.deepcopy(plain).to(memory_format=torch.channels_last)
    resnet.fuse_bottlenecks(fused)
    if mode == "checkpointed":
        resnet.checkpoint_activations(fused)
    images, results = torch.randn(2, 3, 33, 49).to(memory_format=torch.channels_last), []
    for model, dtype in ((fused, torch.float32), (plain.double(), torch.float64)):
        with recomputing() if mode == "recomputed" else nullcontext():
            features = model.train(mode != "frozen").forward_intermediates(images.to(dtype), intermediates_only=True)
        statistics = [buffer.clone() for buffer in model.buffers()]
        torch.manual_seed(1)
        loss = sum((feature * torch.randn(feature.shape)).sum() for feature in features)
        results.append([*features, *statistics, *torch.autograd.grad(loss, list(model.parameters()))])
    for own, wanted in zip(*results, strict=True):
        assert (own - wanted).double().norm() <= 1e-2 * wanted.double().norm()  # rounding may flip a ReLU
    assert ("Convolution" in type(fused.forward_features(images).grad_fn).__name__) == (mode != "frozen")


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 0.1)])
def test_inference_in_place_spares_the_features_that_the_head_needs(precision, tolerance):
    (model, _), image = live_model(encoder="resnet26", detail=True), smooth_image(49, 66)
    with torch.no_grad():
        expected = model.outputs(torch.from_numpy(image).permute(2, 0, 1)[None] / 255)["main"]
    actual = TorchNetwork(model, Hardware.choose("cpu", precision))(image[None])
    assert (actual - expected).norm() < tolerance * expected.norm()


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_recomputing_frees_results_and_changes_no_bit(precision):
    model, results = enliven(ResNet(Bottleneck, (5, 1, 1, 1), channels=(8, 8, 8, 8), num_classes=0)).train(), []
    resnet.fuse_bottlenecks(model.to(memory_format=torch.channels_last))
    for block in model.layer1:
        block.register_forward_hook(lambda block, inputs, y: results.append(weakref.ref(y.untyped_storage())))
    images, autocast = torch.randn(2, 3, 64, 64), Hardware.choose("cpu", precision).autocast
    with autocast():
        loss = model(images).square().sum()
    wanted = torch.autograd.grad(loss, list(model.parameters()))
    with autocast(), recomputing():
        loss = model(images).square().sum()
    assert [result() is None for result in results[5:]] == [False, True, True, False, False]
    torch.testing.assert_close(torch.autograd.grad(loss, list(model.parameters())), wanted, atol=0, rtol=0)


def test_a_result_that_was_changed_in_place_is_kept_and_not_remade():
    weight = torch.ones(3, requires_grad=True)
    with recomputing():
        loss = (weight * recomputable(torch.neg, torch.arange(3.0)).add_(5)).sum()
    assert torch.autograd.grad(loss, weight)[0].tolist() == [5, 4, 3]


@pytest.mark.parametrize("momentum", [0.1, None])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_non_local_in_training_is_the_same_with_its_norm_folded(layout, momentum):
    block, results = enliven(NonLocal(16, scale=False)).train(), []
    block.out[1].momentum = momentum
    for layer in (block.theta, block.phi, block.g):
        torch.nn.init.normal_(layer.weight, std=0.25)
    x, cotangent = torch.randn(2, 2, 16, 7, 9)
    for dtype in (torch.float32, torch.float64):
        own, given = copy.deepcopy(block).to(dtype), x.to(dtype, memory_format=layout, copy=True).requires_grad_()
        y, grad = own(given), cotangent.to(dtype, copy=True)
        results.append([y, *own.buffers(), *torch.autograd.grad(y, [given, *own.parameters()], grad), grad, given])
    torch.testing.assert_close(*results, atol=5e-4, rtol=1e-3, check_dtype=False)
    assert ("Convolution" in type(results[0][0].grad_fn).__name__) == bool(momentum)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_fused_chain_is_the_plain_one_and_spares_a_shared_gradient(layout):
    plain, results = enliven(Conv2dNormActivation(4, 6)).train(), []
    fuse_chains(fused := copy.deepcopy(plain))
    x, cotangent = 2 + torch.randn(2, 4, 2, 3), torch.randn(2, 6, 2, 3)
    for chain, dtype in ((fused, torch.float32), (plain.double(), torch.float64)):
        given, grad = x.to(dtype, memory_format=layout, copy=True).requires_grad_(), cotangent.to(dtype, copy=True)
        with recomputing():
            y = chain(given)
        results.append([y, *chain.buffers(), *torch.autograd.grad(y, [given, *chain.parameters()], grad), grad])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4, check_dtype=False)
    assert "NormRelu" in type(results[0][0].grad_fn).__name__


@pytest.mark.parametrize("shortcuts", [0, 1])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_norm_in_bf16_rounds_only_its_results_though_the_mean_is_large(layout, shortcuts):
    norm, results = enliven(torch.nn.BatchNorm2d(20)).train(), []
    x, shortcut, cotangent = torch.randn(3, 2, 20, 5, 7)
    maps, cotangent = [(x + 30).bfloat16(), shortcut.bfloat16()][: 1 + shortcuts], cotangent.bfloat16()
    for own, dtype in ((copy.deepcopy(norm), torch.bfloat16), (norm.double(), torch.float64)):
        given, *others = (t.to(dtype, memory_format=layout, copy=True).requires_grad_() for t in maps)
        y = (sum(others, own(given)) * (results[0][0] > 0)) if results else norm_relu(given, own, *others)
        grads = torch.autograd.grad(y, [given, *others, *own.parameters()], cotangent.to(dtype))
        results.append([y, *own.buffers(), *grads])
    for own, wanted in zip(*results, strict=True):
        assert (own - wanted).double().norm() <= 4e-3 * wanted.double().norm()
    assert results[0][0].min() == 0 and "NormRelu" in type(results[0][0].grad_fn).__name__
