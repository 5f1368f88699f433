"""What each of the CPU's fast paths gains, in the two main jobs of versus.py. docs/speed.md has the method."""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import model_jobs
import torch
import torch.nn.functional as F
from contest import Result, Side, Work, in_turns, scratch_folder
from inputs import Twins
from measuring import processor
from torch import Tensor
from versus import Row, require_agreement, show

from segkit.models import acceleration, folding
from segkit.runtime.device import Hardware
from segkit.training import losses


def _whole_cross_entropy(logits: Tensor, target: Tensor, weights: Tensor, align_corners: bool = False) -> Tensor:
    upsampled = F.interpolate(logits, target.shape[1:], mode="bilinear", align_corners=align_corners)
    return (weights * F.cross_entropy(upsampled, target.long(), ignore_index=255, reduction="none")).sum()


WINOGRAD, FOLDING, FUSION = "Winograd", "BatchNorm folding", "fused bottlenecks"
LOSS = "loss in patches"
OFF_SWITCHES: dict[str, tuple[Any, str, Any]] = {
    WINOGRAD: (acceleration, "winograd_layer", lambda layer: layer),
    FOLDING: (folding, "_convolution_norm_pairs", lambda parent: []),
    FUSION: (acceleration, "fused_stage", lambda layer: layer),
    LOSS: (losses, "upsampled_cross_entropy", _whole_cross_entropy),
}
"""For each path: a module, a name in it, and the value that turns the path off."""


class Comparison(NamedTuple):
    """`path` on and off, with the paths of `base` on in both."""

    path: str
    base: frozenset[str]

    @property
    def with_path(self) -> frozenset[str]:
        return self.base | {self.path}


def alone(paths: list[str]) -> list[Comparison]:
    """Each of the model's paths by itself, except that at inference fusion works only on top of folding."""
    under_fusion = frozenset(paths) & {FOLDING}
    return [Comparison(path, under_fusion if path == FUSION else frozenset()) for path in paths if path != LOSS]


def as_the_last(paths: list[str]) -> list[Comparison]:
    """Each path on top of all the others. Winograd's gain is known from `alone`, and is the slowest to time."""
    comparisons = []
    for path in paths:
        left_out = {path, FUSION} if path == FOLDING else {path}  # at inference, fusion needs folding
        if path != WINOGRAD:
            comparisons.append(Comparison(path, frozenset(paths) - left_out))
    return comparisons


def _prepare(job: Callable[[Side], Work], variants: dict[str, frozenset[str]], side: Side) -> Work:
    """Runs in the side's own process."""
    for path, (module, name, value) in OFF_SWITCHES.items():
        getattr(module, name)  # a switch that has been renamed must not go unnoticed
        if path not in variants[side.name]:
            setattr(module, name, value)
    return job(side)


def compare(row: Row, comparisons: list[Comparison], huge_pages: bool) -> None:
    needed = dict.fromkeys(paths for one in comparisons for paths in (one.base, one.with_path))
    variants = {", ".join(sorted(paths)) or "plain": paths for paths in needed}
    hardware = Hardware.choose("cpu", "fp32")
    sides = [Side(name, False, hardware, tuned=huge_pages) for name in variants]
    results = in_turns(sides, partial(_prepare, row.prepare, variants), row.turns)
    require_agreement(row, sides, results)
    by_paths: dict[frozenset[str], Result] = dict(zip(needed, results, strict=True))
    for one in comparisons:
        off, on = by_paths[one.base], by_paths[one.with_path]
        show(
            row.title,
            one.path,
            ", ".join(sorted(one.base)) or "nothing",
            "yes" if huge_pages else "no",
            f"{off.seconds:.2f} to {on.seconds:.2f} ({on.seconds / off.seconds - 1:+.0%})",
            f"{off.megabytes:,.0f} to {on.megabytes:,.0f} ({on.megabytes / max(off.megabytes, 1) - 1:+.0%})",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--job", choices=["predict", "step"], help="only this one")
    parser.add_argument("--table", choices=["alone", "library"], help="only this one")
    parser.add_argument("--quick", action="store_true", help="a quarter of each side, one turn: a check, not a figure")
    arguments = parser.parse_args()
    side, turns = (128, 1) if arguments.quick else (512, 3)
    print(f"{processor()}, torch {torch.__version__}")
    header = ["Work", "Path", "On top of", "THP_MEM_ALLOC_ENABLE", "Seconds", "MB"]
    show(*header)
    show(*["---"] * len(header))
    with scratch_folder() as folder:
        twins = Twins(folder, "ccnet").write()
        predict = Row("predict", partial(model_jobs.predict, twins, (side, 2 * side)), 1e-3, turns=turns)
        step = Row("step", partial(model_jobs.step, twins, (side, side)), 1e-4, turns=turns)
        for row, paths in ((predict, [WINOGRAD, FOLDING, FUSION]), (step, [WINOGRAD, FUSION, LOSS])):
            if arguments.job not in (None, row.title):
                continue
            if arguments.table != "library":
                compare(row, alone(paths), huge_pages=True)
            if arguments.table != "alone":
                compare(row, as_the_last(paths), huge_pages=False)


if __name__ == "__main__":
    main()
