"""The report's charts, as SVG."""

import io
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from rich.cells import set_cell_size

from segkit.views.report.summary import Summary

RUN_COLORS = ("#2f6db5", "#e07b26", "#2e9467", "#c2415d", "#7d5bbe", "#8a6d3b", "#1aa3b8", "#6b7280")
MOST_POINTS = 200
MOST_CLASSES = 30
LABEL_WIDTH = 22
MARKED_THRESHOLDS = {0.1: "v", 0.5: "o", 0.9: "^"}

STYLE = {
    "svg.fonttype": "none",  # the browser draws the text, in any script
    "text.parse_math": False,  # a class may be named "$x$"
    "font.size": 10.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa3af",
}


def run_color(index: int) -> str:
    return RUN_COLORS[index % len(RUN_COLORS)]


@mpl.rc_context(STYLE)  # type: ignore[arg-type]
def curve(runs: Sequence[Summary], key: str, label: str, factor: float = 1) -> bytes:
    figure = Figure((5, 3.1), layout="constrained")
    axes = figure.add_subplot(xlabel="step", ylabel=label)
    for index, run in enumerate(runs):
        points = run.series(key)
        if len(points) > MOST_POINTS:
            points = np.array([part.mean(0) for part in np.array_split(points, MOST_POINTS)])
        marker = "o" if len(points) < 30 else ""
        axes.plot(points[:, 0], factor * points[:, 1], color=run_color(index), marker=marker, linewidth=1.5)
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.grid(color="#e8ebef")
    return _svg(figure)


@mpl.rc_context(STYLE)  # type: ignore[arg-type]
def confusion(run: Summary) -> bytes:
    """Of many classes, those with the most wrong pixels."""
    shares = run.confusion_shares()
    rows = list(run.by_name().values())
    wrong = (1 - shares.diagonal()) * [row["pixels"] for row in rows]
    shown = np.sort(np.argsort(-wrong)[:MOST_CLASSES])
    shares = shares[np.ix_(shown, shown)]
    names = [tick_label(rows[index]["name"]) for index in shown]
    side = max(4.2, 1.8 + 0.33 * len(names))
    figure = Figure((side, side), layout="constrained")
    axes = figure.add_subplot(xlabel="predicted", ylabel="true")
    axes.imshow(shares, cmap="Blues", norm=PowerNorm(0.5, 0, 1), interpolation="none")
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), names)
    axes.spines[:].set_visible(False)
    for true, taken in np.argwhere(shares >= 0.005):
        color = "white" if shares[true, taken] > 0.35 else "#1f2937"
        axes.text(taken, true, f"{100 * shares[true, taken]:.0f}", ha="center", va="center", color=color, size=9)
    return _svg(figure)


@mpl.rc_context(STYLE)  # type: ignore[arg-type]
def precision_recall(curve: dict[str, Any]) -> bytes:
    """With a dot at a few thresholds."""
    thresholds = np.array(curve["thresholds"])
    recall, precision = (100 * np.array(curve[key], float) for key in ("recall", "precision"))
    figure = Figure((5, 3.6), layout="constrained")
    axes = figure.add_subplot(xlabel="recall", ylabel="precision", xlim=(0, 104), ylim=(0, 104))
    axes.plot(recall, precision, color=run_color(0), linewidth=1.5)
    for threshold, marker in MARKED_THRESHOLDS.items():
        nearest = np.abs(thresholds - threshold).argmin()
        axes.plot(recall[nearest], precision[nearest], marker, color="#1f2937", label=str(threshold))
    axes.legend(title="threshold", loc="lower left")
    axes.grid(color="#e8ebef")
    return _svg(figure)


def tick_label(name: str) -> str:
    """Cut by width and not by length, because a Chinese or Korean character is as wide as two letters."""
    return set_cell_size(" ".join(name.split()), LABEL_WIDTH).rstrip()


def _svg(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # only for measuring; the browser has the glyph
        figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return buffer.getvalue()
