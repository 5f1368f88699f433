"""What segkit assumes of the parts of torch that torch does not document. A new release may change any of them."""

import pytest
import torch
from torch import nn

from segkit.models.published.inert_pickle import load_inert
from segkit.training.optimizer import build_optimizers, descend


@pytest.mark.device
@pytest.mark.parametrize("name", ["sgd", "adamw", "muon"])
def test_found_inf_makes_an_optimiser_skip_its_step_without_a_trace(tiny, hardware, name):
    def trained(*gradients):
        torch.manual_seed(0)
        layer = hardware.place(nn.Conv2d(32, 32, 3))
        optimizers = build_optimizers(layer, tiny(f"train.optimizer={name}").train, set(), [])
        for gradient in gradients:
            for parameter in layer.parameters():
                parameter.grad = parameter.detach().sin() * gradient
            descend(optimizers.values(), 0.1, unless=~layer.bias.grad.isfinite().all())
        return nn.utils.parameters_to_vector(parameter.contiguous() for parameter in layer.parameters())

    assert torch.equal(trained(torch.nan, 1, torch.inf, 2), trained(1, 2))
    assert not torch.equal(trained(1, 2), trained(1))


@pytest.mark.device
def test_foreach_mul_makes_copies_and_foreach_copy_puts_them_back(hardware):
    tensors = [torch.full((size,), 2.0, device=hardware.device) for size in (1, 3)]
    copies = torch._foreach_mul(tensors, 1)
    for tensor in tensors:
        tensor.fill_(torch.nan)
    torch._foreach_copy_(tensors, list(copies))
    assert [tensor.tolist() for tensor in tensors] == [[2], [2, 2, 2]]


@pytest.mark.parametrize("as_zip", [True, False])
def test_rebuild_tensor_restores_views_and_parameters(tmp_path, as_zip):
    saved = [torch.randn(4, 6)[1:, ::2].T, nn.Parameter(torch.randn(3).half()), torch.tensor(7)]
    torch.save(saved, tmp_path / "c.pth", _use_new_zipfile_serialization=as_zip)
    torch.testing.assert_close(load_inert(tmp_path / "c.pth"), saved, rtol=0, atol=0)
