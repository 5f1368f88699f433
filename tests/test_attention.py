"""Each block against a slow float64 transcription of its formula."""

import copy
import math
from itertools import product

import pytest
import torch
import torch.nn.functional as F
from devices import as_reference, on_every_device, true_float32, widest_float  # noqa: F401
from generated import enliven
from torch.utils._python_dispatch import TorchDispatchMode

from segkit.attention import (
    CBAM,
    SCA,
    ChannelAttention,
    CrissCross,
    NonLocal,
    PositionAttention,
    SqueezeExcite,
    StackedSCA,
)
from segkit.attention.non_local import MODES

C = 32
LAYOUTS = (torch.contiguous_format, torch.channels_last)


def project(layer, x):
    """A 1x1 convolution of [C,...]."""
    y = torch.einsum("oc,c...->o...", layer.weight[:, :, 0, 0], x)
    return y if layer.bias is None else y + layer.bias.view(-1, *[1] * (x.ndim - 1))


def criss_cross(block, x):
    _, height, width = x.shape
    for _ in range(block.recurrence):
        q, k, v = (project(layer, x) for layer in (block.query, block.key, block.value))
        out = []
        for i in range(height):
            for j in range(width):
                cross = [(a, b) for a in range(height) for b in range(width) if a == i or b == j]
                weights = torch.stack([q[:, i, j] @ k[:, a, b] for a, b in cross]).softmax(0)
                out.append(sum(weight * v[:, a, b] for weight, (a, b) in zip(weights, cross, strict=True)))
        x = x + block.gamma * torch.stack(out, 1).view(x.shape)
    return x


def non_local(mode, subsample=False, scale=True):
    def formula(block, x):
        pool = (lambda t: F.max_pool2d(t, 2, ceil_mode=True)) if subsample else (lambda t: t)
        theta, phi = (x, x) if mode == "gaussian" else (project(block.theta, x), project(block.phi, x))
        theta, phi, g = theta.flatten(1), pool(phi).flatten(1), pool(project(block.g, x)).flatten(1)
        if mode == "concatenation":
            pairs = [[block.w.flatten() @ torch.cat([t, p]) for p in phi.T] for t in theta.T]
            f = torch.stack([torch.stack(row) for row in pairs]).relu()
        else:
            f = theta.T @ phi / (math.sqrt(C / 2) if mode == "embedded_gaussian" and scale else 1)
        weights = f.exp() / f.exp().sum(1, keepdim=True) if "gaussian" in mode else f / f.shape[1]
        y, norm = project(block.out[0], g @ weights.T).T, block.out[1]
        z = (y - norm.running_mean) / (norm.running_var + norm.eps).sqrt() * norm.weight + norm.bias
        return x + z.T.reshape(x.shape)

    return formula


def position(block, x):
    q, k, v = (project(layer, x).flatten(1) for layer in (block.query, block.key, block.value))
    return x + block.gamma * (v @ (q.T @ k).softmax(1).T).view(x.shape)


def channel(as_published):
    def formula(block, x):
        energy = x.flatten(1) @ x.flatten(1).T
        weights = (energy.amax(1, keepdim=True) - energy if as_published else energy).softmax(1)
        return x + block.gamma * (weights @ x.flatten(1)).view(x.shape)

    return formula


def mlp(block, v):
    first, _, second = block.mlp
    assert len(first.weight) == C // 16
    return second.weight @ (first.weight @ v + first.bias).relu() + second.bias


def squeeze_excite(block, x):
    return x * mlp(block, x.mean((1, 2))).sigmoid()[:, None, None]


def cbam(block, x):
    x = x * (mlp(block, x.mean((1, 2))) + mlp(block, x.flatten(1).max(1).values)).sigmoid()[:, None, None]
    maps = F.pad(torch.stack([x.mean(0), x.max(0).values]), (3, 3, 3, 3)).unfold(1, 7, 1).unfold(2, 7, 1)
    return x * (torch.einsum("chwij,cij->hw", maps, block.spatial.weight[0]) + block.spatial.bias).sigmoid()


def sca(variant):
    def formula(block, x, h=None):
        h = x.new_zeros(block.state_size) if h is None else h
        for stage in variant.split("-"):
            s = block.stages[stage]
            items = x.mean((1, 2))[:, None] if stage == "C" else x.flatten(1).T
            scores = [
                s.u.weight[0] @ (s.item.weight @ item + s.item.bias + s.state.weight @ h).tanh() for item in items
            ]
            weights = len(items) * torch.stack(scores).softmax(0)
            x = x * (weights[:, None, None] if stage == "C" else weights.view(x.shape[1:]))
        return x

    return formula


def stacked_sca(block, x):
    state = block.cell(x.mean((1, 2)))
    x = block.between[0](sca("C-S")(block.layers[0], x, state[0])[None])[0]
    return sca("C-S")(block.layers[1], x, block.cell(x.mean((1, 2)), state)[0])


VARIANTS = ("S", "C", "C-S", "S-C")
BLOCKS = {
    "criss-cross": (lambda: CrissCross(C), criss_cross),
    "criss-cross once": (lambda: CrissCross(C, recurrence=1), criss_cross),
    **{mode: (lambda mode=mode: NonLocal(C, mode=mode), non_local(mode)) for mode in MODES},
    **{f"{m} pooled": (lambda m=m: NonLocal(C, m, subsample=True), non_local(m, subsample=True)) for m in MODES},
    "unscaled": (lambda: NonLocal(C, scale=False), non_local("embedded_gaussian", scale=False)),
    "position": (lambda: PositionAttention(C), position),
    "position as in the paper": (lambda: PositionAttention(C, reduction=1), position),
    "channel": (lambda: ChannelAttention(C), channel(as_published=True)),
    "channel as in the paper": (lambda: ChannelAttention(C, sign="paper"), channel(as_published=False)),
    "se": (lambda: SqueezeExcite(C), squeeze_excite),
    "cbam": (lambda: CBAM(C), cbam),
    **{f"sca {v}": (lambda v=v: SCA(C, variant=v), sca(v)) for v in VARIANTS},
    "stacked sca": (lambda: StackedSCA(C), stacked_sca),
}


def live(name, device="cpu"):
    block = enliven(BLOCKS[name][0]()).eval()
    if isinstance(block, NonLocal):  # its small first weights give nearly even attention
        for parameter in block.parameters():
            torch.nn.init.normal_(parameter, std=0.25)
    return block.to(device)


def gradients(y, cotangent, x, block):
    return torch.autograd.grad(y, [x, *block.parameters()], cotangent.to(y.dtype).to(y.device), materialize_grads=True)


@on_every_device
@pytest.mark.parametrize("size", [(1, 1), (1, 6), (5, 1), (3, 5)])
@pytest.mark.parametrize("name", BLOCKS)
def test_outputs_and_gradients_match_the_formula(name, size, device):
    block, x = live(name).double(), (0.5 * torch.randn(2, C, *size, dtype=torch.float64)).requires_grad_()
    expected = torch.stack([BLOCKS[name][1](block, image) for image in x])
    cotangent = torch.randn_like(expected)
    wanted = [expected, *gradients(expected, cotangent, x, block)]
    assert size == (1, 1) or not torch.allclose(expected, x)
    for dtype, layout in product({widest_float(device), torch.float32}, LAYOUTS):
        own = copy.deepcopy(block).to(dtype).to(device)
        given = x.detach().to(dtype, memory_format=layout).to(device).requires_grad_()
        y, tolerance = own(given), 1e-10 if dtype == torch.float64 else 2e-4
        actual = as_reference([y, *gradients(y, cotangent, given, own)])
        torch.testing.assert_close(actual, wanted, rtol=tolerance, atol=tolerance)


@on_every_device
@pytest.mark.parametrize("layout", LAYOUTS)
def test_criss_cross_has_second_derivatives(layout, device):
    block = live("criss-cross", device)
    x = (0.5 * torch.randn(1, C, 3, 4)).to(device, memory_format=layout).requires_grad_()

    def second(y):
        return torch.autograd.grad(torch.autograd.grad(y.square().sum(), x, create_graph=True)[0].square().sum(), x)

    torch.testing.assert_close(second(block(x)), second(criss_cross(block, x[0])), atol=1e-3, rtol=1e-3)


@on_every_device
@pytest.mark.parametrize("variant", VARIANTS)
def test_sca_follows_its_state(variant, device):
    block, x, h = SCA(C, variant, state_size=7).double(), torch.randn(2, C, 3, 5).double(), torch.randn(2, 7).double()
    expected = torch.stack([sca(variant)(block, *one) for one in zip(x, h, strict=True)])
    assert torch.autograd.gradcheck(lambda h: block(x, h), h.clone().requires_grad_(), fast_mode=True)
    block, x, h = (part.to(widest_float(device)).to(device) for part in (block, x, h))
    torch.testing.assert_close(block(x, h).cpu(), expected.to(x.dtype))
    assert not torch.allclose(block(x, h), block(x))


@on_every_device
def test_one_state_guides_every_layer(device):
    block = StackedSCA(C, state_size=7).eval().to(device)
    x, h = torch.randn(2, C, 3, 5).to(device), torch.randn(2, 7).to(device)
    torch.testing.assert_close(block(x, h), block.layers[1](block.between[0](block.layers[0](x, h)), h))


@on_every_device
@pytest.mark.parametrize("low_input", [False, True])
@pytest.mark.parametrize("name", BLOCKS)
def test_autocast_stays_close(name, low_input, device):
    block, x = live(name, device), torch.randn(2, C, 9, 11).bfloat16().float().to(device).requires_grad_()
    expected, cotangent = block(x), torch.randn(x.shape)
    with torch.autocast(device, torch.bfloat16):
        y = block(x.bfloat16() if low_input else x)
    assert (y - expected).norm() < 0.04 * expected.norm()
    (actual, *_), (wanted, *_) = gradients(y, cotangent, x, block), gradients(expected, cotangent, x, block)
    assert (actual - wanted).norm() < 0.12 * wanted.norm()


@on_every_device
@pytest.mark.parametrize("recurrence", [1, 2])
def test_one_pass_sees_the_cross_and_two_see_everything(recurrence, device):
    block, x = enliven(CrissCross(C, recurrence)).to(device), torch.randn(1, C, 5, 7).to(device).requires_grad_()
    block(x)[0, :, 1, 4].sum().backward()
    expected = (torch.arange(5)[:, None] == 1) | (torch.arange(7) == 4) | (recurrence == 2)
    assert torch.equal(x.grad[0].abs().sum(0).cpu() > 0, expected)
    reach = block.attends(x, 1, 4)[f"pass {recurrence}"]
    assert torch.equal(reach.cpu() > 0, expected)
    assert reach.sum().item() == pytest.approx(1)


@on_every_device
@pytest.mark.parametrize("name", ["criss-cross once", "position", *MODES])
def test_the_map_that_is_shown_is_the_one_that_is_used(name, device):
    block, x = live(name, device), torch.randn(1, C, 4, 6).to(device)
    (weights,) = block.attends(x, 3, 2).values()
    is_non_local = isinstance(block, NonLocal)
    mixed = ((block.g if is_non_local else block.value)(x) * weights).sum((2, 3), keepdim=True)
    added = block.out(mixed) if is_non_local else block.gamma * mixed
    torch.testing.assert_close(block(x)[0, :, 3, 2], x[0, :, 3, 2] + added.flatten(), atol=1e-4, rtol=1e-4)


@on_every_device
@pytest.mark.parametrize("name", ["se", "cbam", "sca C-S", "sca S-C"])
def test_the_gates_that_are_shown_are_the_ones_that_are_used(name, device):
    block, x = live(name, device), torch.randn(1, C, 4, 6).to(device)
    gates = block.attends(x, 0, 0)
    torch.testing.assert_close(block(x), x * gates["channel gate"][:, None, None] * gates.get("spatial gate", 1))


@on_every_device
@pytest.mark.parametrize("block", [CrissCross, PositionAttention])
def test_a_hook_on_a_projection_is_called(block, device):
    block, x = enliven(block(C)).to(device), torch.randn(1, C, 3, 4).to(device)
    block.value.register_forward_hook(lambda layer, inputs, value: 0 * value)
    assert torch.equal(block(x), x)


@on_every_device
@pytest.mark.parametrize("block", [CrissCross, NonLocal, PositionAttention, ChannelAttention])
def test_a_new_residual_block_is_the_identity(block, device):
    x = torch.randn(2, C, 3, 4).to(device)
    assert torch.equal(block(C).to(device)(x), x)


class LargestTensor(TorchDispatchMode):
    elements = 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **(options or {}))
        if isinstance(result, torch.Tensor):
            self.elements = max(self.elements, result.numel())
        return result


@on_every_device
@pytest.mark.parametrize("name", BLOCKS)
def test_no_matrix_of_all_positions(name, device):
    block, x = live(name, device), torch.randn(1, C, 64, 64).to(device).requires_grad_()
    with LargestTensor() as largest:
        block(x).sum().backward()
    assert x.numel() <= largest.elements <= (64 * 64) ** 2 // (8 if device == "cpu" else 4)  # a GPU's chunks are larger
