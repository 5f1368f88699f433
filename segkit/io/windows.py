"""Rectangular parts of a picture."""

import math
from itertools import pairwise
from typing import NamedTuple

from segkit.core.resize import Size


class Window(NamedTuple):
    """In pixels. `bottom` and `right` are just past its end."""

    top: int
    left: int
    bottom: int
    right: int

    def __str__(self) -> str:
        return f"x {self.left} to {self.right}, y {self.top} to {self.bottom}"

    @classmethod
    def whole(cls, size: Size) -> "Window":
        return cls(0, 0, *size)

    @property
    def size(self) -> Size:
        return max(self.bottom - self.top, 0), max(self.right - self.left, 0)

    @property
    def area(self) -> int:
        return math.prod(self.size)

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def grown(self, margin: int) -> "Window":
        return Window(self.top - margin, self.left - margin, self.bottom + margin, self.right + margin)

    def within(self, outer: "Window") -> "Window":
        """The same pixels, counted from the corner of a window that holds them."""
        top, left = self.top - outer.top, self.left - outer.left
        return Window(top, left, top + self.size[0], left + self.size[1])

    def shared_with(self, other: "Window") -> "Window":
        """Its area is 0 if they do not overlap."""
        top, left = max(self.top, other.top), max(self.left, other.left)
        return Window(top, left, min(self.bottom, other.bottom), min(self.right, other.right))


def cut_into_windows(size: Size, longest_side: int) -> list[Window]:
    """The fewest windows of equal size that cover a picture, row by row."""
    counts = [math.ceil(side / longest_side) for side in size]
    rows, columns = ([side * n // count for n in range(count + 1)] for side, count in zip(size, counts, strict=True))
    return [Window(top, left, bottom, right) for top, bottom in pairwise(rows) for left, right in pairwise(columns)]
