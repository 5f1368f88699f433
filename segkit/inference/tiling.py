"""One look at an image: at one scale, mirrored or not, whole or in windows.

The windows' coarse logits lie side by side in a mosaic. Upsampling each, blending them where they overlap, resizing
to the image and mirroring back are all linear, and act on rows and columns apart. So the whole protocol is one matrix
along each axis of the mosaic, and any band of the result can be made from the few rows of windows under it.
"""

import math
from dataclasses import dataclass

import numpy as np

from segkit.core.errors import SegkitError
from segkit.core.interpolation import Axis, Taps, spans
from segkit.core.resize import Size
from segkit.inference.networks import Array, Network
from segkit.io.sources import MirroredSource, Source

PIXELS_A_BATCH = 1 << 18
COLUMNS_A_BLOCK = 128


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


class View:
    def __init__(
        self,
        network: Network,
        source: Source,
        windows: tuple[Windows, Windows],
        *,
        size: Size,
        mirrored: bool,
        align_corners: bool,
    ) -> None:
        """`source` is the image as the network should see it, but unmirrored; `size` is that of the result."""
        self.network, self.arrays = network, network.arrays
        self.down, self.across = windows
        self.source = MirroredSource(source) if mirrored else source
        self.strips = {0: self._strip(0)}
        _, self.strip_height, strip_width = self.strips[0].shape

        def taps(along: Windows, coarse_size: int, final_size: int) -> Taps:
            upsample = Taps.linear(coarse_size, along.size, align_corners)
            resize = Taps.linear(along.length, final_size, align_corners)
            return along.blend(upsample, coarse_size).then(resize)

        self.rows = taps(self.down, self.strip_height, size[0])
        columns = taps(self.across, strip_width // len(self.across.starts()), size[1])
        self.columns = Axis(columns.reversed() if mirrored else columns, self.arrays.from_numpy)

    def logits(self, band: slice) -> Array:
        """Rows `band` of the result, [K,rows,W]. Bands must come in order: the windows above are forgotten."""
        coarse, weights = self._coarse_rows(band)
        blocks = (self.columns.block(outputs) for outputs in spans(self.columns.size, COLUMNS_A_BLOCK))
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
        """One row of the mosaic, [K,h,windows*w]."""
        top = self.down.starts()[number]
        lefts = self.across.starts()
        rows = slice(top, top + self.down.size)
        batch_size = max(PIXELS_A_BATCH // (self.down.size * self.across.size), 1)
        logits: list[Array] = []
        for batch in spans(len(lefts), batch_size):
            windows = [self.source.read_window(rows, slice(left, left + self.across.size)) for left in lefts[batch]]
            logits.extend(self.network(np.stack(windows)))
        strip = self.arrays.concatenate(logits, 2)
        if not math.isfinite(strip.sum()):
            raise SegkitError("The model's output is not finite. Try --precision fp32; if that fails, it has diverged.")
        return strip
