"""A 1x1 convolution as a matrix product."""

import torch
from torch import Tensor

from segkit.ops.cpu.memory import empty_map
from segkit.ops.layout import as_rows


def multiply_channels(x: Tensor, matrix: Tensor, bias: Tensor | None = None) -> Tensor:
    """Each position of x [B,in,H,W] times a matrix [in,out]. Autograd does not follow it."""
    y = empty_map(x, matrix.shape[1])  # not a view, so that the next layer may change it in place
    if bias is None:
        torch.mm(as_rows(x), matrix, out=as_rows(y))
    else:
        torch.addmm(bias, as_rows(x), matrix, out=as_rows(y))
    return y
