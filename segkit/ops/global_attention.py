"""Every position attending to every other, without ever holding the matrix of all pairs.

Arguments and results are feature maps [B,C,H,W]. Keys and values may have another H and W than the queries. In the
formulas Q is [N,d], K and V are [M,d], and ' transposes.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from segkit.ops.chunked_attention import chunked_attention
from segkit.ops.layout import as_map, as_positions
from segkit.ops.precision import at_least_float32, without_autocast

EXPORTED_CHUNKS = 32


def non_local_attention(theta: Tensor, phi: Tensor, g: Tensor, mode: str, scale: float, w: Tensor | None) -> Tensor:
    """(1/Z) sum_j f(x_i, x_j) g_j, with the f and Z of `mode`. `NonLocal` lists them."""
    if mode == "dot_product":
        return linear_attention(theta, phi, g)
    if mode == "concatenation":
        assert w is not None
        return concatenation_attention(theta, phi, g, w)
    return softmax_attention(theta, phi, g, scale)


def softmax_attention(query: Tensor, key: Tensor, value: Tensor, scale: float = 1.0) -> Tensor:
    """softmax(scale * Q K') V."""
    q, k, v = as_positions(query), as_positions(key), as_positions(value)
    if torch.compiler.is_exporting():
        result = _in_fixed_chunks(q * scale, lambda chunk: (chunk @ k.mT).softmax(-1) @ v)
    elif _has_fused_kernel(q, v):
        one_head = [tensor.to(v.dtype).contiguous()[:, None] for tensor in (q, k, v)]
        result = F.scaled_dot_product_attention(one_head[0], one_head[1], one_head[2], scale=scale)[:, 0]
    else:
        result = chunked_attention(q, k, v, scale)
    return as_map(result, query)


def linear_attention(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """(Q K' / M) V, computed as Q (K' V / M), whose middle term is only d x d."""
    with without_autocast(query):  # a sum over all positions overflows fp16
        q, k, v = (at_least_float32(as_positions(x)) for x in (query, key, value))
        summary = k.mT @ v / k.shape[1]
        return as_map(q @ summary, query).to(value.dtype)


def concatenation_attention(query: Tensor, key: Tensor, value: Tensor, w: Tensor) -> Tensor:
    """The mean over j of ReLU(w . [q_i; k_j]) v_j, where w is [2,d]."""
    a = as_positions(query) @ w[0]
    b = as_positions(key) @ w[1]
    v = as_positions(value)
    if torch.compiler.is_exporting():  # ONNX has no sorted search
        total = _in_fixed_chunks(a[..., None], lambda chunk: (chunk + b[:, None]).relu() @ v)
    else:
        total = _sum_by_sorting(at_least_float32(a), at_least_float32(b), at_least_float32(v))
    return as_map(total / v.shape[1], query).to(value.dtype)


def _sum_by_sorting(a: Tensor, b: Tensor, v: Tensor) -> Tensor:
    """sum_j ReLU(a_i + b_j) v_j, for scalars a [B,N] and b [B,M].

    With the keys in falling order of b, those that pass the ReLU are a prefix, so two running sums serve every query.
    """
    channels = v.shape[2]
    minus_b, order = (-b).sort(dim=1)
    sorted_v = v.gather(1, order[..., None].expand(-1, -1, channels))
    prefix_length = torch.searchsorted(minus_b.detach().contiguous(), a.detach().contiguous())

    def sum_over_prefix(terms: Tensor) -> Tensor:
        running_sums = F.pad(terms.cumsum(1), (0, 0, 1, 0))
        return running_sums.gather(1, prefix_length[..., None].expand(-1, -1, channels))

    return a[..., None] * sum_over_prefix(sorted_v) - sum_over_prefix(minus_b[..., None] * sorted_v)


def _in_fixed_chunks(queries: Tensor, attend: Callable[[Tensor], Tensor]) -> Tensor:
    """`attend(queries)` for an exported graph, in which the number of chunks cannot depend on the input's size."""
    count = queries.shape[1]
    chunk_size = (count + EXPORTED_CHUNKS - 1) // EXPORTED_CHUNKS
    first_chunk = torch.arange(chunk_size, device=queries.device) * EXPORTED_CHUNKS
    results = []
    for n in range(EXPORTED_CHUNKS):
        # Chunk n is every 32nd query from the n-th on. The last query fills in for any that are missing.
        members = (first_chunk + n).clamp(max=count - 1)
        results.append(attend(queries.index_select(1, members)))
    in_order = torch.stack(results, 2).flatten(1, 2)
    return in_order.index_select(1, torch.arange(count, device=queries.device))


def _has_fused_kernel(q: Tensor, v: Tensor) -> bool:
    """Elsewhere torch's own attention falls back, silently, to the whole matrix."""
    return q.is_cuda and v.dtype != torch.float64 and q.shape[2] % 8 == v.shape[2] % 8 == 0
