"""Sliding windows as ONNX nodes, for any size of image. They compute what `inference/tiling.py` does."""

from dataclasses import dataclass

import numpy as np

from segkit.export.builder import Value


@dataclass(frozen=True)
class GraphWindows:
    """The windows along one axis, as `tiling.Windows`. The length and the size are known only when the graph runs."""

    length: Value
    size: Value
    starts: Value
    tapered: bool

    @classmethod
    def of(cls, length: Value, size: Value, stride: int, tapered: bool) -> "GraphWindows":
        graph = length.graph
        size = graph.Min(size, length)
        last = length - size
        return cls(length, size, graph.Min(graph.Range(0, last + stride, stride), last), tapered)

    def pixels(self) -> Value:
        """[windows,size]: the rows or columns of the image that each window holds."""
        return self.starts.unsqueeze(1) + _count_to(self.size)

    def matrix(self, coarse_size: Value, result_size: Value, align_corners: bool) -> Value:
        """[1,1,windows*coarse,result]: it upsamples each window, blends them all, and resizes them to the result."""
        graph = self.length.graph
        index = _count_to(coarse_size)
        identity = graph.Equal(index.unsqueeze(1), index).cast(np.float32).unsqueeze(0, 1)
        upsample = resize(identity, coarse_size, self.size, align_corners).reshape(coarse_size, self.size)

        offsets = _count_to(self.length) - self.starts.unsqueeze(1)  # [windows,length]: each pixel's place in each
        depth = graph.Relu(graph.Min(offsets + 1, self.size - offsets).cast(np.float32))  # 0 outside the window
        weights = depth if self.tapered else graph.Min(depth, 1.0)
        shares = weights / graph.ReduceSum(weights, [0])

        placed = graph.Gather(upsample, graph.Min(graph.Max(offsets, 0), self.size - 1), axis=1)
        blend = (placed * shares).transpose(1, 0, 2).reshape(1, 1, -1, self.length)
        return resize(blend, blend.side(2), result_size, align_corners)


def cut(images: Value, bands: int, down: GraphWindows, across: GraphWindows) -> Value:
    """Images [B,bands,H,W] as one batch of all their windows."""
    graph = images.graph
    strips = graph.Gather(images, down.pixels(), axis=2)
    windows = graph.Gather(strips, across.pixels(), axis=4)  # [B,bands,rows,height,columns,width]
    return windows.transpose(0, 2, 4, 1, 3, 5).reshape(-1, bands, down.size, across.size)


def join(logits: Value, down: GraphWindows, across: GraphWindows, like: Value, align_corners: bool) -> Value:
    """The windows' coarse logits as those of whole images, of the size that the images `like` have."""
    classes, height, width = (logits.side(axis) for axis in (1, 2, 3))
    rows, columns = down.starts.side(0), across.starts.side(0)
    grid = logits.reshape(-1, rows, columns, classes, height, width)
    mosaic = grid.transpose(0, 3, 1, 4, 2, 5).reshape(-1, classes, rows * height, columns * width)
    vertical = down.matrix(height, like.side(2), align_corners).transpose(0, 1, 3, 2)
    horizontal = across.matrix(width, like.side(3), align_corners)
    return vertical @ (mosaic @ horizontal)


def resize(images: Value, height: Value, width: Value, align_corners: bool = False) -> Value:
    """Bilinear, along the last two of four axes."""
    graph = images.graph
    sizes = graph.vector(images.side(0), images.side(1), height, width)
    coordinates = "align_corners" if align_corners else "half_pixel"
    return graph.Resize(images, None, None, sizes, mode="linear", coordinate_transformation_mode=coordinates)


def _count_to(stop: Value) -> Value:
    return stop.graph.Range(0, stop, 1)
