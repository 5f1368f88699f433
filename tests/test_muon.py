"""Muon against its formula in float64, and against torch's own."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import segkit
from segkit.training.muon import Muon
from segkit.training.optimizer import build_optimizers, descend

RATE, DECAY, MOMENTUM = 0.01, 0.3, 0.9


def change_by_muon(start, gradients):
    weight = torch.nn.Parameter(start.clone())
    optimizer = Muon([{"params": [weight], "multiplier": 2, "weight_decay": DECAY}], 0, MOMENTUM)
    for gradient in gradients:
        weight.grad = torch.empty_like(weight).copy_(gradient)
        descend([optimizer], RATE / 2, unless=~gradient.isfinite().all())
    return weight.detach() - start


def orthogonalised(matrix):
    """The iteration, on the singular values themselves."""
    u, s, v = torch.linalg.svd(matrix, full_matrices=False)
    s = s / (s.pow(4).sum().sqrt() + 1e-14).sqrt()
    for _ in range(5):
        s = 3.4445 * s - 4.7750 * s**3 + 2.0315 * s**5
    return 0.2 * max(matrix.shape) ** 0.5 * u * s @ v


@given(
    st.sampled_from([(32, 32), (131, 1), (192, 96), (256, 128)]),
    st.sampled_from([(40, 3, 3), (33, 1, 1)]),
    st.sampled_from([torch.contiguous_format, torch.channels_last]),
    st.sampled_from([0, 1e-25, 1e-8, 1, 1e6]),
)
def test_it_follows_the_formula_and_skips_a_bad_gradient(outputs_and_rows, rest, layout, size):
    (outputs, rows), (start, first, second) = outputs_and_rows, torch.randn(3, outputs_and_rows[0], *rest)
    expected, momentum = start.double(), 0
    for gradient in (size * first.double(), size * second.double()):
        momentum = MOMENTUM * momentum + (1 - MOMENTUM) * gradient
        blocks = (MOMENTUM * momentum + (1 - MOMENTUM) * gradient).view(outputs // rows, rows, -1)
        expected = (1 - RATE * DECAY) * expected - RATE * torch.cat(list(map(orthogonalised, blocks))).view(start.shape)
    actual = change_by_muon(start.to(memory_format=layout), [size * first, first / 0, size * second])
    assert (actual - (expected - start)).norm() < 0.005 * (expected - start).norm()


def test_it_moves_a_matrix_as_torchs_muon_does():
    start, *gradients = torch.randn(4, 64, 200)
    weight = torch.nn.Parameter(start.clone())
    theirs = torch.optim.Muon([weight], RATE, DECAY, MOMENTUM, adjust_lr_fn="match_rms_adamw")
    for weight.grad in gradients:
        theirs.step()
    # Theirs starts from a looser bound and works in bf16, so singular values land elsewhere in the same range.
    assert (change_by_muon(start, gradients) - (weight - start)).norm() < 0.25 * (weight - start).norm()


@pytest.mark.parametrize("head", ["ccnet", "unet"])
def test_each_parameter_has_one_optimiser(head):
    model, config = segkit.build_model("resnet18", head, num_classes=150), segkit.load_config("camvid/ccnet_r18").train
    optimizers = build_optimizers(model, config, model.pretrained_parameters(), model.classifiers().values())
    names = {parameter: name for name, parameter in model.named_parameters()}
    adamw, muon = ([names[p] for group in one.param_groups for p in group["params"]] for one in optimizers.values())
    assert sorted(adamw + muon) == sorted(names.values())
    assert any(name.endswith("layer4.1.conv2.weight") for name in muon)
    assert {f"{name}.weight" for name in model.classifiers()} <= set(adamw)
