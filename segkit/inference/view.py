"""One look at an image: at one scale, mirrored or not, whole or in windows.

The windows' coarse logits lie side by side in a mosaic. Upsampling each, blending them where they overlap, resizing
to the image and mirroring back are all linear, and act on rows and columns apart. So the whole protocol is one matrix
along each axis of the mosaic, and any band of the result can be made from the few rows of windows under it.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from segkit.core.errors import SegkitError
from segkit.core.interpolation import Axis, Taps, spans

PIXELS_A_BATCH = 1 << 18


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
        starts, index = self.starts(), np.arange(self.size)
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
        network: Callable[[np.ndarray], Tensor],
        pixels: np.ndarray,
        windows: tuple[Windows, Windows],
        *,
        size: tuple[int, int],
        mirrored: bool,
        align_corners: bool,
    ) -> None:
        """`pixels` is the image as the network should see it, but unmirrored; `size` is that of the result."""
        self.network, self.windows = network, windows
        self.pixels = pixels[:, ::-1] if mirrored else pixels
        self.strips = {0: self._strip(0)}
        _, self.strip_height, width = self.strips[0].shape
        coarse_sizes = self.strip_height, width // len(windows[1].starts())
        rows, columns = (
            along.blend(Taps.linear(coarse, along.size, align_corners), coarse).then(
                Taps.linear(along.length, final, align_corners)
            )
            for along, coarse, final in zip(windows, coarse_sizes, size, strict=True)
        )
        device = self.strips[0].device
        convert = lambda m: torch.from_numpy(m).float().to(device)  # noqa: E731
        self.rows, self.columns = Axis(rows, convert), Axis(columns.reversed() if mirrored else columns, convert)

    def logits(self, band: slice) -> Tensor:
        """Rows `band` of the result, [K,rows,W]. Bands must come in order: the windows above are forgotten."""
        source, weights = self.rows.block(band)
        needed = range(source.start // self.strip_height, (source.stop - 1) // self.strip_height + 1)
        self.strips = {number: strip for number, strip in self.strips.items() if number >= needed.start}
        parts, part_weights = [], []
        for number in needed:
            if number not in self.strips:
                self.strips[number] = self._strip(number)
            # Of each strip only a few rows lie under the band.
            top = number * self.strip_height - source.start
            own = weights[max(top, 0) : top + self.strip_height]
            used = own.any(1).nonzero()[:, 0] if len(needed) > 1 else torch.arange(len(own), device=own.device)
            parts.append(self.strips[number].index_select(1, used + max(-top, 0)))
            part_weights.append(own[used])
        x = torch.cat(parts, 1)
        blocks = map(self.columns.block, spans(self.columns.size, 128))
        return torch.cat(part_weights).T @ torch.cat([x[..., s] @ m for s, m in blocks], -1)

    def _strip(self, number: int) -> Tensor:
        """One row of the mosaic, [K,h,windows*w]."""
        down, across = self.windows
        top = down.starts()[number]
        crops = [self.pixels[top : top + down.size, left : left + across.size] for left in across.starts()]
        together = max(PIXELS_A_BATCH // (down.size * across.size), 1)
        batches = (self.network(np.stack(crops[i : i + together])) for i in range(0, len(crops), together))
        strip = torch.cat([logits.contiguous() for batch in batches for logits in batch], 2)
        if not strip.sum().isfinite():
            raise SegkitError("The model's output is not finite. Try --precision fp32; if that fails, it has diverged.")
        return strip
