"""Every position attending to every other, with no N x N matrix. Queries are [B,N,d]; keys and values [B,M,d]."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from segkit.ops.hardware import at_least_float32, band_elements, without_autocast
from segkit.ops.memory import fresh
from segkit.ops.upsampling import spans

EXPORTED_BANDS = 32


def softmax_attention(query: Tensor, key: Tensor, value: Tensor, scale: float = 1.0, private: bool = False) -> Tensor:
    """softmax(scale * Q K') V. `private` promises that one layer alone uses the result: its gradient may be reused."""
    if torch.compiler.is_exporting():
        return _in_fixed_bands(query * scale, lambda band: (band @ key.mT).softmax(-1) @ value)
    if _has_fused_kernel(query, value):
        query, key, value = (tensor.to(value.dtype).contiguous()[:, None] for tensor in (query, key, value))
        return F.scaled_dot_product_attention(query, key, value, scale=scale)[:, 0]
    with without_autocast(query):
        return _BandedAttention.apply(at_least_float32(query), at_least_float32(key), value, scale, private)


def linear_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """(Q K' / M) V, bracketed the cheap way."""
    with without_autocast(query):  # a sum over all positions overflows fp16
        summary = at_least_float32(key).mT @ at_least_float32(value) / key.shape[1]
        return (at_least_float32(query) @ summary).to(value.dtype)


def rectified_sum_attention(a: Tensor, b: Tensor, value: Tensor) -> Tensor:
    """The mean over j of ReLU(a_i + b_j) v_j, for scalars a [B,N] and b [B,M].

    With the keys in falling order of b, those that pass the ReLU are a prefix, so two running sums serve every query.
    """
    if torch.compiler.is_exporting():  # ONNX has no sorted search
        return _in_fixed_bands(a[..., None], lambda band: (band + b[:, None]).relu() @ value) / b.shape[1]
    a, b, width = at_least_float32(a), at_least_float32(b), value.shape[2]
    negated, order = (-b).sort(dim=1)
    values = at_least_float32(value).gather(1, order[..., None].expand(-1, -1, width))
    passing = torch.searchsorted(negated.detach().contiguous(), a.detach().contiguous())[..., None].expand(
        -1, -1, width
    )

    def prefix_sums(terms: Tensor) -> Tensor:
        return F.pad(terms.cumsum(1), (0, 0, 1, 0)).gather(1, passing)

    total = a[..., None] * prefix_sums(values) - prefix_sums(negated[..., None] * values)
    return (total / b.shape[1]).to(value.dtype)


def _in_fixed_bands(query: Tensor, attend: Callable[[Tensor], Tensor]) -> Tensor:
    """For an exported graph, in which the number of bands cannot depend on the input's size."""
    count = query.shape[1]
    rows = torch.arange((count + EXPORTED_BANDS - 1) // EXPORTED_BANDS, device=query.device) * EXPORTED_BANDS
    # Band n is every 32nd query from the n-th on. The last queries fill in for any that are missing.
    bands = [attend(query.index_select(1, (rows + n).clamp(max=count - 1))) for n in range(EXPORTED_BANDS)]
    return torch.stack(bands, 2).flatten(1, 2).index_select(1, torch.arange(count, device=query.device))


def _has_fused_kernel(query: Tensor, value: Tensor) -> bool:
    """Elsewhere torch's own attention falls back, silently, to the whole matrix."""
    return query.is_cuda and value.dtype != torch.float64 and query.shape[2] % 8 == value.shape[2] % 8 == 0


def _products_in_bands(left: Tensor, right: Tensor, scale: float = 1.0) -> Iterator[tuple[slice, Tensor]]:
    """Rows of scale * left @ right', each band in the memory of the last."""
    (batch, count, _), others = left.shape, right.shape[1]
    rows = min(max(2 * band_elements(left.device) // (batch * others), 128), max(count // 4, 1))
    memory = fresh(left, batch * rows * others)
    for band in spans(count, rows):
        out = memory[: batch * (band.stop - band.start) * others].view(batch, -1, others)
        yield band, torch.baddbmm(out, left[:, band], right.mT, beta=0, alpha=scale, out=out)


def _weights_in_bands(query: Tensor, key: Tensor, scale: float) -> Iterator[tuple[slice, Tensor]]:
    return ((band, torch.softmax(energy, -1, out=energy)) for band, energy in _products_in_bands(query, key, scale))


class _BandedAttention(torch.autograd.Function):
    """A band of queries at a time. The backward pass computes the weights again, and so stores none."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, scale: float, private: bool) -> Tensor:
        ctx.scale, ctx.private = scale, private
        out = fresh(value, *query.shape[:2], value.shape[2])
        for band, weights in _weights_in_bands(query, key, ctx.scale):
            out[:, band] = weights.to(value.dtype) @ value
        ctx.save_for_backward(query, key, value)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        query, key, value = ctx.saved_tensors
        grad, value = grad.to(query.dtype).contiguous(), value.to(query.dtype)
        grad_key, grad_value = (fresh(query, *tensor.shape).zero_() for tensor in (key, value))
        # A band of `grad` is last read just before the queries' is written.
        grad_query = grad if ctx.private and grad.shape == query.shape else fresh(query, *query.shape)
        with without_autocast(query):
            bands = zip(_weights_in_bands(query, key, ctx.scale), _products_in_bands(grad, value), strict=True)
            for (band, weights), (_, grad_weights) in bands:
                grad_value.baddbmm_(weights.mT, grad[:, band])
                grad_energy = grad_weights.mul_(weights)
                grad_energy.addcmul_(weights, grad_energy.sum(-1, keepdim=True), value=-1)
                grad_query[:, band] = grad_energy @ key
                grad_key.baddbmm_(grad_energy.mT, query[:, band])
        return grad_query.mul_(ctx.scale), grad_key.mul_(ctx.scale), grad_value, None, None
