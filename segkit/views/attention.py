"""Attention maps, and their picture."""

import io
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np

PANELS_A_ROW = 3
RAMP_COLORS = 9


@dataclass(frozen=True)
class Attention:
    """Where a model looks from one pixel. In a notebook it shows as a picture."""

    maps: dict[str, np.ndarray]
    """Weights over the cells of the feature map, [h,w], or over channels, [C]."""
    image: np.ndarray
    """What the maps cover: the image, or of a very large one the tile around the pixel."""
    at: tuple[int, int]
    """The pixel's x and y in `image`."""
    caption: str = ""
    """How `image` was stretched, if it was."""

    def picture(self) -> bytes:
        """A PNG: the image, then each map laid over it, or as bars."""
        from matplotlib.figure import Figure

        height, width = self.image.shape[:2]
        rows = -(-(len(self.maps) + 1) // PANELS_A_ROW)
        columns = min(len(self.maps) + 1, PANELS_A_ROW)
        tall = 3.3 * min(max(height / width, 0.5), 1.5) + 0.4
        figure = Figure((4 * columns, tall * rows), layout="constrained")
        grey = cv2.cvtColor(self.image, cv2.COLOR_RGB2GRAY)
        for number, (name, weights) in enumerate([(f"pixel {self.at}", self.image), *self.maps.items()], 1):
            axes = figure.add_subplot(rows, columns, number, title=name)
            if weights.ndim == 1:
                axes.stairs(weights, fill=True, color="#3b6ea5")
                axes.set(xlabel="channel", ylabel="weight", xlim=(0, len(weights)))
                continue
            if weights.ndim == 3:
                axes.imshow(weights)
            else:
                axes.imshow(grey, cmap="gray", vmin=0, vmax=255)
                extent = (-0.5, width - 0.5, height - 0.5, -0.5)
                heat = axes.imshow(weights, alpha=0.8, extent=extent, interpolation="nearest", **_scale(name, weights))
                figure.colorbar(heat, shrink=0.8, format="%.2g")
            axes.plot(*self.at, "+", color="red", markersize=13, markeredgewidth=2)
            axes.set_axis_off()
        if self.caption:
            figure.supxlabel(self.caption, fontsize="small", color="dimgray")
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", dpi=100)
        return buffer.getvalue()

    def _repr_png_(self) -> bytes:
        return self.picture()


class HeatMap(NamedTuple):
    pixels: np.ndarray
    """uint8 RGBA, with a pixel for each cell."""
    low: float
    high: float
    ramp: list[list[int]]
    """Colours at even steps along the scale, from `low` to `high`."""


def heat_map(name: str, weights: np.ndarray) -> HeatMap:
    """One map over cells, in the colours that `Attention.picture` gives it."""
    from matplotlib.cm import ScalarMappable

    scale = ScalarMappable(**_scale(name, weights))
    pixels = scale.to_rgba(weights, bytes=True)
    ramp = scale.get_cmap()(np.linspace(0, 1, RAMP_COLORS), bytes=True)[:, :3]
    low, high = scale.get_clim()
    return HeatMap(pixels, float(low), float(high), ramp.tolist())


def _scale(name: str, weights: np.ndarray) -> dict[str, Any]:
    """Attention spans orders of magnitude, so its scale is logarithmic, and where it is exactly 0 nothing is drawn."""
    from matplotlib.colors import CenteredNorm, LogNorm

    if weights.min() < 0:
        return {"cmap": "coolwarm", "norm": CenteredNorm()}
    if "gate" in name or not weights.any():
        return {"cmap": "viridis"}
    return {"cmap": "viridis", "norm": LogNorm(max(weights[weights > 0].min(), weights.max() / 1e4), weights.max())}
