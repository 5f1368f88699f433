"""Rectangular parts of a picture."""

from typing import NamedTuple


class Window(NamedTuple):
    """In pixels. `bottom` and `right` are just past its end."""

    top: int
    left: int
    bottom: int
    right: int

    def __str__(self) -> str:
        return f"x {self.left} to {self.right}, y {self.top} to {self.bottom}"

    @property
    def size(self) -> tuple[int, int]:
        return self.bottom - self.top, self.right - self.left

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)
