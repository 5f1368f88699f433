"""Every position attending to every other, with no N x N matrix. Queries are [B,N,d]; keys and values [B,M,d]."""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from segkit.core.interpolation import spans
from segkit.ops.hardware import at_least_float32, band_elements, is_eager_on_cpu, without_autocast
from segkit.ops.memory import fresh

EXPORTED_BANDS = 32
Band = tuple[slice, slice]
"""Images, and queries."""


def softmax_attention(query: Tensor, key: Tensor, value: Tensor, scale: float = 1.0, private: bool = False) -> Tensor:
    """softmax(scale * Q K') V. `private` promises that one layer alone uses the result: its gradient may be reused."""
    if torch.compiler.is_exporting():
        return _in_fixed_bands(query * scale, lambda band: (band @ key.mT).softmax(-1) @ value)
    if _has_fused_kernel(query, value):
        query, key, value = (tensor.to(value.dtype).contiguous()[:, None] for tensor in (query, key, value))
        return F.scaled_dot_product_attention(query, key, value, scale=scale)[:, 0]
    if not (is_eager_on_cpu(query) and query.dtype == key.dtype == value.dtype):
        query, key = at_least_float32(query), at_least_float32(key)
    with without_autocast(query):
        return _BandedAttention.apply(query, key, value, scale, private)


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


def _products_in_bands(
    left: Tensor, right: Tensor, scale: float = 1.0, less: Tensor | None = None
) -> Iterator[tuple[Band, Tensor]]:
    """Rows of scale * left @ right' - less, each band in the memory of the last."""
    (batch, count, _), others = left.shape, right.shape[1]
    elements = 8 * band_elements(left.device) // min(left.element_size(), 4)
    rows = min(max(elements // others, 128), max(count // 4, 1))
    together = min(max(elements // (rows * others), 1), batch)
    memory = fresh(left, together * rows * others)
    for band in product(spans(batch, together), spans(count, rows)):
        some = left[band]
        out = memory[: some.shape[:2].numel() * others].view(*some.shape[:2], others)
        start, beta = (out, 0) if less is None else (-less[band], 1)
        yield band, torch.baddbmm(start, some, right[band[0]].mT, beta=beta, alpha=scale, out=out)


def _largest_energies(query: Tensor, key: Tensor, scale: float) -> Tensor:
    """bf16 cannot tell large energies apart. But a product is rounded only at its end, and the energies that matter
    are small once their row's largest, or anything near it, has been taken off within the product."""
    largest = query.new_empty(*query.shape[:2], 1)
    for band, energy in _products_in_bands(query, key, scale):
        largest[band] = energy.amax(-1, keepdim=True)
    return largest


def _weights_in_bands(query: Tensor, key: Tensor, scale: float, less: Tensor | None) -> Iterator[tuple[Band, Tensor]]:
    for band, energy in _products_in_bands(query, key, scale, less):
        yield band, torch.softmax(energy, -1, out=energy)


def _add_product(total: Tensor, left: Tensor, right: Tensor) -> None:
    if total.dtype == left.dtype:
        total.baddbmm_(left, right)
    else:
        total += torch.bmm(left, right)  # for one image, `@` would copy a transposed matrix


class _BandedAttention(torch.autograd.Function):
    """A band of queries at a time. The backward pass computes the weights again, and so stores none."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, scale: float, private: bool) -> Tensor:
        ctx.scale, ctx.private = scale, private
        less = _largest_energies(query, key, scale) if query.dtype == torch.bfloat16 else None
        out = fresh(value, *query.shape[:2], value.shape[2])
        for band, weights in _weights_in_bands(query, key, scale, less):
            out[band] = weights.to(value.dtype) @ value[band[0]]
        ctx.save_for_backward(query, key, value, less)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        query, key, value, less = ctx.saved_tensors
        grad, value = grad.to(query.dtype).contiguous(), value.to(query.dtype)
        summed = at_least_float32(query[:0])  # over many bands, 16 bits would drop the later terms
        grad_key, grad_value = (fresh(summed, *tensor.shape).zero_() for tensor in (key, value))
        # A band of `grad` is last read just before the queries' is written.
        grad_query = grad if ctx.private and grad.shape == query.shape else fresh(query, *query.shape)
        with without_autocast(query):
            bands = zip(_weights_in_bands(query, key, ctx.scale, less), _products_in_bands(grad, value), strict=True)
            for (band, weights), (_, slopes) in bands:
                _add_product(grad_value[band[0]], weights.mT, grad[band])
                torch.ops.aten._softmax_backward_data(slopes, weights, -1, weights.dtype, grad_input=slopes)
                grad_query[band] = slopes @ key[band[0]]
                _add_product(grad_key[band[0]], slopes.mT, query[band])
        return grad_query.mul_(ctx.scale), grad_key.mul_(ctx.scale), grad_value, None, None
