"""3x3 convolution by Winograd's F(4x4, 3x3) (Lavin and Gray, 2016): a quarter of the multiplications.

Each 6x6 tile d of the input and filter g give a 4x4 tile of output, A' [(G g G') * (B' d B)] A. Summed over
channels, the elementwise product is 36 matrix products. A dilation changes only the strides of the tiles.
Tensors here are [B,H,W,C]. The work goes in bands of tiles and pieces of channels, because large temporaries cost
page faults. For the same reason filters are transformed as they are needed, and never kept.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import torch
from torch import Tensor

from segkit.core.interpolation import spans
from segkit.ops.layout import fresh_map
from segkit.ops.memory import fresh, scratch

TILES_A_BAND = 512
CHANNELS_A_PIECE = 512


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
_FLIPPED_FILTER = _FILTER.flip(1)
_EVERY_OUTPUT = 7
"""The point (1, 1), which the output transform adds once to each pixel of the tile."""

Band = tuple[slice, slice]
"""Images, and rows of pixels."""


def tiled_size(height: int, width: int, dilation: int) -> tuple[int, int]:
    """The size rounded up to whole tiles."""
    return height + -height % (4 * dilation), width + -width % (4 * dilation)


def winograd_conv(parts: Sequence[Tensor], weight: Tensor, bias: Tensor | None, dilation: int) -> Tensor:
    """`conv2d` with same-size padding, in float32, of the channels of all `parts`, each [B,C,H,W]."""
    return _Winograd.apply(dilation, weight, bias, *parts)


def _bands(x: Tensor, dilation: int) -> Iterator[Band]:
    """Several whole images, or rows of tiles of one, in bands of even size."""
    (height, width), step = tiled_size(x.shape[1], x.shape[2], dilation), 4 * dilation
    tile_rows, most = height // step, max(TILES_A_BAND * 4 // (width * dilation), 1)
    rows = math.ceil(tile_rows / math.ceil(tile_rows / most))
    return product(spans(len(x), max(most // tile_rows, 1)), spans(height, rows * step))


def _pieces(parts: Sequence[Tensor]) -> Iterator[tuple[int, slice, slice]]:
    """A few channels at a time: their part, their place in it, and their place among all the inputs."""
    offset = 0
    for number, part in enumerate(parts):
        for own in spans(part.shape[3], CHANNELS_A_PIECE):
            yield number, own, slice(offset + own.start, offset + own.stop)
        offset += part.shape[3]


def _tiles(x: Tensor, side: int, dilation: int) -> Tensor:
    """A view [B, tile rows, dilation, tile columns, dilation, side, side, C] of tiles that start 4 samples apart."""
    batch, height, width, channels = x.shape
    image, row, column, channel = x.stride()
    step = 4 * dilation
    return x.as_strided(
        (batch, height // step, dilation, width // step, dilation, side, side, channels),
        (image, step * row, row, step * column, column, dilation * row, dilation * column, channel),
    )


def _read(x: Tensor, band: Band, side: int, dilation: int) -> Tensor:
    """The band as [tiles, side * side, C]. Tiles of side 6 reach one sample further each way."""
    (images, rows), border = band, dilation * (side == 6)
    first, window = rows.start - border, x[images, max(rows.start - border, 0) : rows.stop + border]
    batch, height, width, channels = window.shape
    size = rows.stop - rows.start + 2 * border, tiled_size(height, width, dilation)[1] + 2 * border
    if size != (height, width):
        padded, top = scratch("map", batch, *size, channels).zero_(), max(-first, 0)
        padded[:, top : top + height, border : border + width] = window
        window = padded
    tiles = _tiles(window, side, dilation)
    return scratch("tiles", *tiles.shape).copy_(tiles).view(-1, side**2, channels)


def _write(tiles: Tensor, y: Tensor, band: Band, dilation: int) -> None:
    """Put [tiles, 16, C] in the band, without what overhangs the map."""
    target = y[band]
    batch, height, width, channels = target.shape
    size = tiled_size(height, width, dilation)
    whole = target if size == (height, width) else scratch("map", batch, *size, channels)
    places = _tiles(whole, 4, dilation)
    places.copy_(tiles.view(places.shape))
    if whole is not target:
        target.copy_(whole[:, :height, :width])


def _transform(matrix: Tensor, tiles: Tensor, into: str) -> Tensor:
    """`matrix` times each of [tiles, samples, C]. A small product a tile is twice as fast as one long one."""
    count, _, channels = tiles.shape
    return torch.bmm(matrix.expand(count, -1, -1), tiles, out=scratch(into, count, len(matrix), channels))


def _to_points(matrix: Tensor, tiles: Tensor, into: str) -> Tensor:
    """From [tiles, samples, C] to [36, tiles, C]."""
    return _transform(matrix, tiles, into).transpose(0, 1)


def _from_points(matrix: Tensor, points: Tensor) -> Tensor:
    return _transform(matrix, points.transpose(0, 1), "tiles")


def _multiply(left: Tensor, right: Tensor, adding: bool = False) -> Tensor:
    """The 36 products, or with `adding` their sum with the last ones."""
    return scratch("products", 36, left.shape[1], right.shape[2]).baddbmm_(left, right, beta=int(adding))


def _channels_last(maps: Sequence[Tensor]) -> list[Tensor]:
    return [x.permute(0, 2, 3, 1) for x in maps]


def _as_tiles(weight: Tensor) -> Tensor:
    """[out,in,3,3] as [out,9,in]."""
    return weight.permute(0, 2, 3, 1).contiguous().flatten(1, 2)


class _Winograd(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, dilation: int, weight: Tensor, bias: Tensor | None, *maps: Tensor) -> Tensor:
        ctx.save_for_backward(weight, *maps)
        ctx.dilation = dilation
        filters, result = _as_tiles(weight), fresh_map(maps[0], len(weight))
        y, *parts = _channels_last([result, *maps])
        for band in _bands(y, dilation):
            for number, own, channels in _pieces(parts):
                inputs = _to_points(_INPUT, _read(parts[number][..., own], band, 6, dilation), "inputs")
                points = _to_points(_FILTER, filters[..., channels], "others")
                total = _multiply(inputs, points.mT, adding=channels.start > 0)
            if bias is not None:
                total[_EVERY_OUTPUT] += bias
            _write(_from_points(_OUTPUT, total), y, band, dilation)
        return result

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        """The inputs' gradient is `grad` convolved with the flipped filters. The filters' uses the same tiles of it."""
        (weight, *maps), dilation = ctx.saved_tensors, ctx.dilation
        filters, grad_maps = _as_tiles(weight), [fresh_map(x) for x in maps]  # no views: autograd sums those anew
        (grad, *parts), grad_parts = _channels_last([grad, *maps]), _channels_last(grad_maps)
        grad_filters = fresh(filters, *filters.shape).zero_()
        for band in _bands(grad, dilation):
            grads = _to_points(_INPUT, _read(grad, band, 6, dilation), "inputs")
            for number, own, channels in _pieces(parts):
                products = _multiply(grads, _to_points(_FLIPPED_FILTER, filters[..., channels], "others"))
                _write(_from_points(_OUTPUT, products), grad_parts[number][..., own], band, dilation)
                inputs = _to_points(_OUTPUT.T, _read(parts[number][..., own], band, 4, dilation), "others")
                grad_filters[..., channels] += _from_points(_FLIPPED_FILTER.T, _multiply(grads.mT, inputs))
        grad_bias = grad.sum((0, 1, 2)) if ctx.needs_input_grad[2] else None
        return None, grad_filters.unflatten(1, (3, 3)).permute(0, 3, 1, 2), grad_bias, *grad_maps
