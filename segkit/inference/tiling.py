"""One look at an image: at one scale, mirrored or not, whole or in windows.

The windows' coarse logits lie side by side in a mosaic. Upsampling each, blending them where they overlap, resizing
to the image and mirroring back are all linear, and act on rows and columns apart. So the whole protocol is one matrix
along each axis of the mosaic, and any band of the result can be made from the few rows of windows under it.
A View covers one panel of the result's columns, so that those rows stay short however wide the image is.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from segkit.core.errors import SegkitError
from segkit.core.interpolation import Axis, Taps, spans
from segkit.core.resize import Size
from segkit.inference.networks import Array, Arrays, Network
from segkit.io.sources import MirroredSource, Source, first_pixel

PIXELS_A_BATCH = 1 << 18
AXES_KEPT = 32
"""On a GPU, making an image's matrices takes as long as the network. The next image often has the same size."""
ELEMENTS_A_STRIP = 1 << 25
"""The pixel values and logits of one row of windows. Up to three such rows are held."""
FEWEST_WINDOWS_A_PANEL = 4
PANEL_MULTIPLE = 256
"""So that no tile of a written file lies in two panels."""


@dataclass(frozen=True)
class Windows:
    """The windows along one axis. The last moves back to end at the border."""

    length: int
    size: int
    stride: int
    tapered: bool = False
    """Weigh a window less toward its edges, where it sees less, so that no seam shows."""

    def starts(self) -> list[int]:
        return [*range(0, self.length - self.size, self.stride), self.length - self.size]

    def over(self, pixels: slice) -> slice:
        """The numbers of the windows that hold any of these pixels."""
        starts = self.starts()
        return slice(bisect_right(starts, pixels.start - self.size), bisect_left(starts, pixels.stop))

    def blend(self, upsample: Taps, coarse_size: int) -> Taps:
        """From this axis of the mosaic to the same axis of the network's input."""
        starts = self.starts()
        index = np.arange(self.size)
        weight = np.minimum(index + 1, self.size - index) if self.tapered else 1
        # Windows that overlap need taps of their own; those far enough apart take turns.
        layers = min(len(starts), -(-self.size // self.stride) + 1)
        sources, weights = np.zeros((layers, 2, self.length), np.int64), np.zeros((layers, 2, self.length))
        for number, start in enumerate(starts):
            sources[number % layers, :, start : start + self.size] = upsample.sources + number * coarse_size
            weights[number % layers, :, start : start + self.size] = upsample.weights * weight
        return Taps(sources.reshape(-1, self.length), (weights / weights.sum((0, 1))).reshape(-1, self.length))


Input = tuple[list[Source], tuple[Windows, Windows]]
"""Images at the size at which the network sees them, and their windows down and across."""


@dataclass(frozen=True)
class _Line:
    """One axis of a View: its windows, and the part from `start` to `stop` of a result that is `size` long."""

    windows: Windows
    size: int
    start: int
    stop: int
    mirrored: bool
    align_corners: bool

    def resize(self) -> Taps:
        """From the network's input to this part of the result."""
        taps = Taps.linear(self.windows.length, self.size, self.align_corners)
        return (taps.reversed() if self.mirrored else taps).only(slice(self.start, self.stop))


@lru_cache(AXES_KEPT)
def _window_numbers(line: _Line) -> slice:
    return line.windows.over(line.resize().inputs())


@lru_cache(AXES_KEPT)
def _axis(line: _Line, coarse_size: int, arrays: Arrays) -> Axis:
    """From the coarse logits of the line's windows, side by side, to the result."""
    upsample = Taps.linear(coarse_size, line.windows.size, line.align_corners)
    taps = line.windows.blend(upsample, coarse_size).then(line.resize())
    skipped = _window_numbers(line).start * coarse_size
    return Axis(Taps(taps.sources - skipped, taps.weights), arrays.from_numpy)


def panels(network: Network, inputs: list[Input], width: int, classes: int, views: int) -> list[slice]:
    """The columns of the result, in as few parts as memory allows: the windows on a border between two run twice."""
    (source, *_), (down, across) = max(inputs, key=lambda one: one[0][0].shape[1])
    count = len(across.starts())
    if count <= 2 * FEWEST_WINDOWS_A_PANEL:
        return [slice(0, width)]
    pixels = down.size * across.size
    values = pixels * len(first_pixel(source))
    if count * (values + views * classes * pixels) <= ELEMENTS_A_STRIP:
        return [slice(0, width)]
    # Most networks give far fewer logits than one for each pixel and class. Only running one tells.
    logits = network(np.stack([source.read_window(slice(0, down.size), slice(0, across.size))]))
    windows_a_panel = max(ELEMENTS_A_STRIP // (values + views * math.prod(logits.shape)), FEWEST_WINDOWS_A_PANEL)
    panel_count = math.ceil(count / windows_a_panel)
    return list(spans(width, PANEL_MULTIPLE * math.ceil(width / panel_count / PANEL_MULTIPLE)))


class View:
    def __init__(
        self,
        network: Network,
        sources: Sequence[Source],
        windows: tuple[Windows, Windows],
        *,
        size: Size,
        panel: slice,
        mirrored: bool,
        align_corners: bool,
    ) -> None:
        """`sources` are images of one size as the network should see them, but unmirrored. `size` is that of the
        result, and `panel` the columns of it to make."""
        self.network, self.arrays = network, network.arrays
        self.down, self.across = windows
        self.sources = [MirroredSource(source) if mirrored else source for source in sources]
        rows = _Line(self.down, size[0], 0, size[0], False, align_corners)
        left, right, _ = panel.indices(size[1])
        columns = _Line(self.across, size[1], left, right, mirrored, align_corners)
        self.tops = self.down.starts()[_window_numbers(rows)]
        self.lefts = self.across.starts()[_window_numbers(columns)]
        self.blank_logits: dict[bytes, Array] = {}
        self.strips = {0: self._strip(0)}
        _, self.strip_height, strip_width = self.strips[0].shape
        self.rows = _axis(rows, self.strip_height, self.arrays).taps
        self.columns = _axis(columns, strip_width // len(self.lefts), self.arrays)
        self.columns_a_block = self.arrays.columns_a_block * max(size[1] // self.across.length, 1)

    def logits(self, band: slice) -> Array:
        """Rows `band` of the result, [images*K,rows,panel]. Bands must come in order: those above are forgotten."""
        coarse, weights = self._coarse_rows(band)
        blocks = (self.columns.block(outputs) for outputs in spans(self.columns.size, self.columns_a_block))
        parts = [self.arrays.matmul(coarse[..., inputs], matrix) for inputs, matrix in blocks]
        return self.arrays.matmul(self.arrays.from_numpy(weights.T), self.arrays.concatenate(parts, -1))

    def _coarse_rows(self, band: slice) -> tuple[Array, np.ndarray]:
        """The rows of the mosaic that lie under the band, and their weights in its rows. Each strip has only a few."""
        inputs, weights = self.rows.block(band)
        rows = inputs.start + np.flatnonzero(weights.any(1))
        strip_numbers = rows // self.strip_height
        self.strips = {number: strip for number, strip in self.strips.items() if number >= strip_numbers[0]}
        parts, part_weights = [], []
        for number in np.unique(strip_numbers).tolist():
            if number not in self.strips:
                self.strips[number] = self._strip(number)
            used = rows[strip_numbers == number]
            first = int(used[0])
            end = int(used[-1]) + 1
            top = number * self.strip_height
            parts.append(self.strips[number][:, first - top : end - top])
            part_weights.append(weights[first - inputs.start : end - inputs.start])
        return self.arrays.concatenate(parts, 1), np.concatenate(part_weights)

    def _strip(self, number: int) -> Array:
        """One row of the mosaic, [images*K,h,windows*w]."""
        windows = [window for source in self.sources for window in self._read_windows(source, self.tops[number])]
        batch_size = max(PIXELS_A_BATCH // (self.down.size * self.across.size), 1)
        logits = [part for batch in spans(len(windows), batch_size) for part in self._run(windows[batch])]
        by_image = [self.arrays.concatenate(logits[own], 2) for own in spans(len(logits), len(self.lefts))]
        strip = self.arrays.concatenate(by_image, 0)
        if not math.isfinite(strip.sum()):
            raise SegkitError("The model's output is not finite. Try --precision fp32; if that fails, it has diverged.")
        return strip

    def _read_windows(self, source: Source, top: int) -> list[np.ndarray]:
        """In one read, since many files are compressed in whole rows."""
        first, width = self.lefts[0], self.across.size
        pixels = source.read_window(slice(top, top + self.down.size), slice(first, self.lefts[-1] + width))
        return [pixels[:, left - first : left - first + width] for left in self.lefts]

    def _run(self, windows: list[np.ndarray]) -> Array:
        """Half of a scene can be nodata. Its windows are all alike, so the network sees them once."""
        batch = np.stack(windows)
        color = batch[0, 0, 0]
        if not ((batch[:, -1] == color).all() and (batch == color).all()):  # the first test is the quick one
            return self.network(batch)
        if color.tobytes() not in self.blank_logits:
            self.blank_logits = {color.tobytes(): self.network(batch[:1])[0]}
        return [self.blank_logits[color.tobytes()]] * len(windows)
