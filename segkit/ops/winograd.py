"""3x3 convolution by Winograd's F(4x4, 3x3) (Lavin and Gray, 2016): a quarter of the multiplications.

Each 6x6 tile d of the input and filter g give a 4x4 tile of output, A' [(G g G') * (B' d B)] A. Summed over
channels, the elementwise product is 36 matrix products. A dilation changes only the strides of the tiles.
Tensors here are [B,H,W,C], and the work goes in bands of tiles, because fresh large temporaries cost page faults.
"""

from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

TILES_A_BAND = 256


def _both_axes(rows: list[list[float]]) -> Tensor:
    matrix = torch.tensor(rows, dtype=torch.float64, device="cpu")
    return torch.kron(matrix, matrix).float()


# Interpolation at 0, 1, -1, 2, -2 and infinity.
_INPUT = _both_axes(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_FILTER = _both_axes(
    [
        [1 / 4, 0, 0],
        [-1 / 6, -1 / 6, -1 / 6],
        [-1 / 6, 1 / 6, -1 / 6],
        [1 / 24, 1 / 12, 1 / 6],
        [1 / 24, -1 / 12, 1 / 6],
        [0, 0, 1],
    ]
)
_OUTPUT = _both_axes([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]])


def transform_filters(weight: Tensor) -> Tensor:
    """[out,in,3,3] to [36,out,in]."""
    return _transform(_FILTER, weight.permute(0, 2, 3, 1))


def tiled_size(height: int, width: int, dilation: int) -> tuple[int, int]:
    """The size rounded up to whole tiles."""
    return height + -height % (4 * dilation), width + -width % (4 * dilation)


def winograd_conv(x: Tensor, weight: Tensor, dilation: int, filters: Tensor | None = None) -> Tensor:
    """`conv2d` with same-size padding on [B,C,H,W] float32. `filters` may hold `transform_filters(weight)`."""
    return _Winograd.apply(x.permute(0, 2, 3, 1), weight, dilation, filters).permute(0, 3, 1, 2)


def _tiles(x: Tensor, side: int, dilation: int) -> Tensor:
    """A view [B, tile rows, dilation, tile columns, dilation, side, side, C] of tiles that start 4 samples apart."""
    batch, height, width, channels = x.shape
    image, row, column, channel = x.stride()
    step = 4 * dilation
    return x.as_strided(
        (batch, height // step, dilation, width // step, dilation, side, side, channels),
        (image, step * row, row, step * column, column, dilation * row, dilation * column, channel),
    )


def _bands(tiles: Tensor) -> Iterator[tuple[slice, ...]]:
    """Indices into a view of tiles: several whole images, or some tile rows of one."""
    batch, rows = tiles.shape[:2]
    band_rows = max(TILES_A_BAND // tiles.shape[2:5].numel(), 1)
    images = max(band_rows // rows, 1)
    for image in range(0, batch, images):
        for row in range(0, rows, band_rows):
            yield slice(image, image + images), slice(row, row + band_rows)


def _pad(x: Tensor, dilation: int, border: int) -> Tensor:
    height, width = tiled_size(x.shape[1], x.shape[2], dilation)
    return F.pad(x, (0, 0, border, border + width - x.shape[2], border, border + height - x.shape[1]))


def _transform(matrix: Tensor, tiles: Tensor) -> Tensor:
    """From tiles [..., side, side, C] to [36, tiles, C]. A small product a tile is twice as fast as one long one."""
    flat = tiles.reshape(-1, matrix.shape[1], tiles.shape[-1])
    return torch.bmm(matrix.expand(len(flat), -1, -1), flat).transpose(0, 1)


def _transform_back(matrix: Tensor, points: Tensor, shape: tuple[int, ...]) -> Tensor:
    """From [36, tiles, C] to tiles of this shape."""
    return torch.bmm(matrix.expand(points.shape[1], -1, -1), points.transpose(0, 1)).view(shape)


class _Winograd(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, dilation: int, filters: Tensor | None) -> Tensor:
        filters = transform_filters(weight) if filters is None else filters
        ctx.save_for_backward(x, weight)
        ctx.dilation = dilation
        batch, height, width, _ = x.shape
        y = x.new_empty(batch, *tiled_size(height, width, dilation), len(weight))
        inputs, outputs = _tiles(_pad(x, dilation, dilation), 6, dilation), _tiles(y, 4, dilation)
        for band in _bands(inputs):
            products = torch.bmm(_transform(_INPUT, inputs[band]), filters.mT)
            outputs[band] = _transform_back(_OUTPUT, products, outputs[band].shape)
        # Detached, so that autograd lets the next layer work in place.
        return y[:, :height, :width].contiguous().detach()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None, None]:
        (x, weight), dilation = ctx.saved_tensors, ctx.dilation
        filters, padded = transform_filters(weight), _pad(x, dilation, dilation)
        grad_padded, grad_filters = torch.zeros_like(padded), filters.new_empty(filters.shape)
        inputs, grad_inputs = _tiles(padded, 6, dilation), _tiles(grad_padded, 6, dilation)
        grad_outputs = _tiles(_pad(grad, dilation, 0), 4, dilation)
        for number, band in enumerate(_bands(inputs)):
            grad_products = _transform(_OUTPUT.T, grad_outputs[band])
            grad_filters.baddbmm_(grad_products.mT, _transform(_INPUT, inputs[band]), beta=min(number, 1))
            grad_tiles = _transform_back(_INPUT.T, torch.bmm(grad_products, filters), inputs[band].shape)
            # Neighbouring tiles share two rows and two columns, so add them in parts that do not overlap.
            for rows in (slice(4), slice(4, 6)):
                for columns in (slice(4), slice(4, 6)):
                    grad_inputs[band][..., rows, columns, :].add_(grad_tiles[..., rows, columns, :])
        grad_weight = _transform_back(_FILTER.T, grad_filters, (len(weight), 3, 3, -1)).permute(0, 3, 1, 2)
        grad_x = grad_padded[:, dilation : dilation + x.shape[1], dilation : dilation + x.shape[2]]
        return grad_x, grad_weight, None, None
