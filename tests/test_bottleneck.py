"""The fused bottlenecks against timm's own, in float64."""

import copy

import pytest
import torch
from generated import enliven, live_model, smooth_image
from timm.models.resnet import Bottleneck, ResNet

from segkit.inference.networks import TorchNetwork
from segkit.models import resnet
from segkit.ops.hardware import Hardware


@pytest.mark.parametrize("mode", ["training", "frozen", "checkpointed"])
@pytest.mark.parametrize("channels", [(16, 8, 16, 16), (16, 16, 16, 16)])
def test_training_gives_the_same_features_gradients_and_statistics(mode, channels):
    plain = enliven(ResNet(Bottleneck, (3, 1, 2, 2), channels=channels, output_stride=8, num_classes=0))
    fused = copy.deepcopy(plain).to(memory_format=torch.channels_last)
    resnet.fuse_bottlenecks(fused)
    if mode == "checkpointed":
        resnet.checkpoint_activations(fused)
    images, results = torch.randn(2, 3, 33, 49).to(memory_format=torch.channels_last), []
    for model, dtype in ((fused, torch.float32), (plain.double(), torch.float64)):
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
