"""3x3 convolution by Winograd's F(4x4, 3x3) (Lavin and Gray, 2016): a quarter of the multiplications.

Each 6x6 tile d of the input and filter g give a 4x4 tile of output, A' [(G g G') * (B' d B)] A. The transforms
B' d B and G g G' take a tile and a filter to 36 "points" each. Summed over channels, their elementwise product is 36
matrix products. A dilation changes only the strides of the tiles.

Tensors here are [B,H,W,C]. The work goes in strips of tiles and groups of channels, in buffers that are used again,
because large temporaries cost page faults. For the same reason filters are transformed when needed, and not kept.
"""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any

import torch
from torch import Tensor

from segkit.core.interpolation import spans
from segkit.ops.cpu.memory import empty_map, scratch

TILES_A_STRIP = 512
CHANNELS_A_GROUP = 512


def _both_axes(rows: list[list[float]]) -> Tensor:
    """A transform along one axis of a tile, as one matrix for the whole flattened tile."""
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
_BIAS_POINT = 7
"""The point (1, 1), which the output transform adds once to each pixel of the tile."""

Strip = tuple[slice, slice]
"""Which images, and which of their rows of pixels."""


def tiled_size(height: int, width: int, dilation: int) -> tuple[int, int]:
    """The size rounded up to whole tiles."""
    step = 4 * dilation
    return math.ceil(height / step) * step, math.ceil(width / step) * step


def winograd_conv(x: Tensor, weight: Tensor, bias: Tensor | None, dilation: int) -> Tensor:
    """`conv2d` of x [B,C,H,W] with same-size padding. Only for float32: in bf16 the transforms lose too much."""
    return _Winograd.apply(x, weight, bias, dilation)


def _strips(x: Tensor, dilation: int) -> Iterator[Strip]:
    """Several whole images at a time, or one image in strips of even height."""
    height, width = tiled_size(x.shape[1], x.shape[2], dilation)
    step = 4 * dilation  # the pixels that a row of interleaved tiles covers
    tiles_a_row = width * dilation // 4
    rows_that_fit = max(TILES_A_STRIP // tiles_a_row, 1)
    rows_an_image = height // step
    images_a_strip = max(rows_that_fit // rows_an_image, 1)
    strips_an_image = math.ceil(rows_an_image / rows_that_fit)
    rows_a_strip = math.ceil(rows_an_image / strips_an_image)
    return product(spans(len(x), images_a_strip), spans(height, rows_a_strip * step))


def _tiles(x: Tensor, side: int, dilation: int) -> Tensor:
    """A view [B, tile rows, dilation, tile columns, dilation, side, side, C] of tiles that start 4 samples apart."""
    batch, height, width, channels = x.shape
    image, row, column, channel = x.stride()
    step = 4 * dilation
    return x.as_strided(
        (batch, height // step, dilation, width // step, dilation, side, side, channels),
        (image, step * row, row, step * column, column, dilation * row, dilation * column, channel),
    )


def _read_tiles(x: Tensor, strip: Strip, side: int, dilation: int) -> Tensor:
    """The strip as [tiles, side * side, C]. Tiles of side 6 reach one sample further each way than those of side 4."""
    images, rows = strip
    border = dilation if side == 6 else 0
    first_row = rows.start - border
    window = x[images, max(first_row, 0) : rows.stop + border]
    batch, height, width, channels = window.shape
    padded_height = rows.stop - rows.start + 2 * border
    padded_width = tiled_size(height, width, dilation)[1] + 2 * border
    if (padded_height, padded_width) != (height, width):
        padded = scratch("map", batch, padded_height, padded_width, channels).zero_()
        top = max(-first_row, 0)
        padded[:, top : top + height, border : border + width] = window
        window = padded
    tiles = _tiles(window, side, dilation)
    return scratch("tiles", *tiles.shape).copy_(tiles).view(-1, side**2, channels)


def _write_tiles(tiles: Tensor, y: Tensor, strip: Strip, dilation: int) -> None:
    """Put [tiles, 16, C] in the strip, without what overhangs the map."""
    target = y[strip]
    batch, height, width, channels = target.shape
    size = tiled_size(height, width, dilation)
    whole = target if size == (height, width) else scratch("map", batch, *size, channels)
    places = _tiles(whole, 4, dilation)
    places.copy_(tiles.view(places.shape))
    if whole is not target:
        target.copy_(whole[:, :height, :width])


def _transform(matrix: Tensor, tiles: Tensor, buffer: str) -> Tensor:
    """`matrix` times each of [tiles, samples, C]. A small product a tile is twice as fast as one long one."""
    count, _, channels = tiles.shape
    return torch.bmm(matrix.expand(count, -1, -1), tiles, out=scratch(buffer, count, len(matrix), channels))


def _to_points(matrix: Tensor, tiles: Tensor, buffer: str) -> Tensor:
    """From [tiles, samples, C] to [36, tiles, C]."""
    return _transform(matrix, tiles, buffer).transpose(0, 1)


def _from_points(matrix: Tensor, points: Tensor) -> Tensor:
    return _transform(matrix, points.transpose(0, 1), "tiles")


def _multiply(left: Tensor, right: Tensor, accumulate: bool = False) -> Tensor:
    """The 36 matrix products. With `accumulate`, they are added to those of the call before."""
    products = scratch("products", 36, left.shape[1], right.shape[2])
    return products.baddbmm_(left, right, beta=int(accumulate))  # on a CPU, beta=0 ignores even NaN


def _channels_last(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1)


def _filters_as_tiles(weight: Tensor) -> Tensor:
    """[out,in,3,3] as [out,9,in]."""
    return _channels_last(weight).contiguous().flatten(1, 2)


class _Winograd(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, dilation: int) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.dilation = dilation
        result = empty_map(x, len(weight))
        filters = _filters_as_tiles(weight)
        x, y = _channels_last(x), _channels_last(result)
        for strip in _strips(y, dilation):
            for channels in spans(x.shape[3], CHANNELS_A_GROUP):
                input_tiles = _read_tiles(x[..., channels], strip, 6, dilation)
                input_points = _to_points(_INPUT, input_tiles, "left")
                filter_points = _to_points(_FILTER, filters[..., channels], "right")
                total = _multiply(input_points, filter_points.mT, accumulate=channels.start > 0)
            if bias is not None:
                total[_BIAS_POINT] += bias
            _write_tiles(_from_points(_OUTPUT, total), y, strip, dilation)
        return result

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor | None, None]:
        """The input's gradient is `grad` convolved with the flipped filters. The filters' uses the same tiles of it."""
        x, weight = ctx.saved_tensors
        dilation = ctx.dilation
        filters = _filters_as_tiles(weight)
        grad_filters = torch.zeros_like(filters)
        grad_input = empty_map(x)  # returned as it is: autograd would not add other gradients into a view of it
        x, grad, grad_x = _channels_last(x), _channels_last(grad), _channels_last(grad_input)
        for strip in _strips(grad, dilation):
            grad_points = _to_points(_INPUT, _read_tiles(grad, strip, 6, dilation), "left")
            for channels in spans(x.shape[3], CHANNELS_A_GROUP):
                filter_points = _to_points(_FLIPPED_FILTER, filters[..., channels], "right")
                grad_tiles = _from_points(_OUTPUT, _multiply(grad_points, filter_points))
                _write_tiles(grad_tiles, grad_x[..., channels], strip, dilation)

                input_tiles = _read_tiles(x[..., channels], strip, 4, dilation)
                input_points = _to_points(_OUTPUT.T, input_tiles, "right")
                grad_filters[..., channels] += _from_points(_FLIPPED_FILTER.T, _multiply(grad_points.mT, input_points))
        grad_weight = grad_filters.unflatten(1, (3, 3)).permute(0, 3, 1, 2)
        grad_bias = grad.sum((0, 1, 2)) if ctx.needs_input_grad[2] else None
        return grad_input, grad_weight, grad_bias, None
