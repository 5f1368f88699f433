"""segkit and mmsegmentation in turns, on the same weights and inputs. docs/measurements.md has the method."""

import argparse
import math
import statistics
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import model_jobs
import numpy as np
import part_jobs
import peer
import torch
from contest import Result, Side, Work, in_turns, scratch_folder, sides_for
from floor import floor_seconds, flops_a_second
from inputs import Size, Twins, cityscapes_like
from measuring import processor

import segkit
from segkit.runtime.cuda_graphs import CALLS_BEFORE_RECORDING
from segkit.runtime.device import Hardware

GPU_TURNS = 15
MIXED_TOLERANCE = 0.02
MIXED_MARGIN = 1.25
"""Random weights leave the classes nearly tied, so 16 bits move many pixels: this many times the peer's may move."""


class Row(NamedTuple):
    title: str
    prepare: Callable[[Side], Work]
    tolerance: float | None
    """In float32: the share of a result's entries, or of its one value, that may differ. None where it is random."""
    floor: float | None = None
    turns: int = 3
    shows_memory: bool = True
    has_fp32: bool = True
    """Whether segkit's side can work in float32."""


@dataclass(frozen=True)
class Table:
    """Each method yields the rows of one part."""

    scratch: Path
    hardware: Hardware
    quick: bool

    def _size(self, height: int, width: int) -> tuple[Size, str]:
        size = (height // 8, width // 8) if self.quick else (height, width)
        return size, "{}x{}".format(*size)

    def _twins(self, head: str = "ccnet", classes: int = 19) -> Twins:
        return Twins(self.scratch, head, classes).write()

    def _floor(self, twins: Twins, batch: int, size: Size, backward: bool = False) -> float:
        with torch.device("meta"):
            model = segkit.build_model("resnet50c", twins.head, num_classes=twins.classes)
        return floor_seconds(model, (batch, 3, *size), self.hardware, backward)

    def _predict(self, twins: Twins, height: int, width: int, turns: int = 3) -> Row:
        size, text = self._size(height, width)
        title = f"predict, {twins.head}, {text}" + f", {twins.classes} classes" * (twins.classes != 19)
        return Row(title, partial(model_jobs.predict, twins, size), 1e-3, self._floor(twins, 1, size), turns)

    def predict(self) -> Iterator[Row]:
        return (self._predict(self._twins(head), 512, 1024) for head in peer.HEADS)

    def large(self) -> Iterator[Row]:
        return (self._predict(self._twins(head), 1024, 2048, turns=1) for head in peer.HEADS)

    def odd(self) -> Iterator[Row]:
        yield self._predict(self._twins(), 225, 301)
        yield self._predict(self._twins(classes=150), 513, 683)

    def int8(self) -> Iterator[Row]:
        (size, text), twins = self._size(512, 1024), self._twins()
        onnx = model_jobs.write_int8(twins, cityscapes_like(self.scratch, size, 4))
        job = partial(model_jobs.predict, twins, size, onnx=onnx)
        yield Row(f"predict, segkit in int8, ccnet, {text}", job, None, has_fp32=False)

    def commands(self) -> Iterator[Row]:
        (size, text), twins = self._size(512, 1024), self._twins()
        job = partial(model_jobs.evaluate, twins, cityscapes_like(self.scratch, size, 4), size)
        yield Row(f"evaluate, from weights and 4 files of {text}", job, 5e-3, turns=1)
        job = partial(model_jobs.command_line, twins, size)
        yield Row(f"the command line, start to end, one file of {text}", job, 1e-3, turns=1, shows_memory=False)

    def step(self) -> Iterator[Row]:
        (size, text), twins = self._size(512, 512), self._twins()
        floor = self._floor(twins, 2, size, backward=True)
        yield Row(f"a training step, ccnet, 2 x {text}", partial(model_jobs.step, twins, size), 1e-4, floor)

    def training(self) -> Iterator[Row]:
        (size, text), on_gpu = self._size(1024, 2048), self.hardware.device.type == "cuda"
        data, batch, steps = cityscapes_like(self.scratch, size, 16), *((8, 50) if on_gpu else (2, 2))
        for compiled in (False, True)[: 1 + on_gpu]:
            job = partial(model_jobs.train_from_files, self._twins(), data, size, batch, steps, compiled)
            yield Row(
                f"training on {batch * steps} files of {text}" + ", segkit compiled" * compiled, job, None, turns=1
            )

    def blocks(self) -> Iterator[Row]:
        size, text = self._size(64, 128)
        for head, name in (("ccnet", "criss-cross"), ("nonlocal", "non-local"), ("danet", "position attention")):
            twins = self._twins(head)
            floor = floor_seconds(part_jobs.our_block(twins), (2, 512, *size), self.hardware, backward=True)
            yield Row(f"{name}, with backward, 2x512x{text}", partial(part_jobs.block, twins, size), 1e-3, floor)

    def loss(self) -> Iterator[Row]:
        size, text = self._size(512, 512)
        for classes in (150, 19):
            job = partial(part_jobs.loss, classes, size)
            yield Row(f"upsampling and loss, with backward, 4x{classes}x{text}", job, 1e-4, turns=5)

    def samples(self) -> Iterator[Row]:
        size, text = self._size(1024, 2048)
        job = partial(part_jobs.samples, cityscapes_like(self.scratch, size, 16), size, 32)
        yield Row(f"32 training samples from files of {text}, after the first pass", job, None)

    def confusion(self) -> Iterator[Row]:
        size, text = self._size(1024, 2048)
        yield Row(f"counting a {text} frame", partial(part_jobs.confusion, size), 0, turns=11, shows_memory=False)


PARTS = [name for name in vars(Table) if callable(getattr(Table, name)) and not name.startswith("_")]


def require_agreement(row: Row, sides: list[Side], results: list[Result]) -> None:
    if row.tolerance is None:
        return
    expected = np.asarray(results[0].value, float)
    differences = {
        side: np.mean(expected != result.value) if expected.ndim else abs(result.value / expected - 1)
        for side, result in zip(sides, results, strict=True)
    }
    theirs = max((difference for side, difference in differences.items() if side.is_peer), default=0)
    for side, difference in differences.items():
        # On a GPU, mmsegmentation's float32 is really TF32, which keeps no more bits than fp16.
        is_exact = side.hardware == Hardware(torch.device("cpu"), "fp32") or not row.tolerance
        if not difference <= (row.tolerance if is_exact else max(MIXED_TOLERANCE, MIXED_MARGIN * theirs)):
            raise ValueError(f"{row.title}: {side.name} differs from {sides[0].name} by {difference:.2g}")


def ratios(sides: list[Side], seconds: list[float]) -> dict[str, float]:
    """In the order of `sides_for`."""
    found = {"Ratio": seconds[0] / seconds[1], "To its best": min(seconds[0], seconds[2]) / seconds[1]}
    if sides[1].hardware != sides[0].hardware:
        found["Both in fp32"] = seconds[0] / seconds[3]
    return found


def show(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def measure(table: Table, row: Row, sides: list[Side]) -> list[Result]:
    turns, untimed = 1 if table.quick else row.turns, 1
    if table.hardware.device.type == "cuda" and row.turns > 1:  # these last milliseconds there
        turns, untimed = GPU_TURNS, 2 + CALLS_BEFORE_RECORDING
    results = in_turns(sides, row.prepare, turns, untimed)
    require_agreement(row, sides, results)
    return results


def run(table: Table, parts: list[str]) -> int:
    """Returns how many rows failed. They do not stop the others."""
    sides, device, by_part = sides_for(table.hardware), table.hardware.device, defaultdict(list)
    failures = 0
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else processor()
    print(f"{name}, torch {torch.__version__}, {flops_a_second(table.hardware) / 1e9:,.0f} GFLOP/s on {table.hardware}")
    header = [
        *(f"{side.name} (s)" for side in sides),
        *ratios(sides, [1] * len(sides)),
        "Over the floor",
        "Its MB",
        "segkit's",
    ]
    show("Work", *header)
    show(*["---"] * (1 + len(header)))
    for part in parts:
        for row in getattr(table, part)():
            try:
                results = measure(table, row, sides)
            except Exception:
                traceback.print_exc()
                failures += 1
                continue
            seconds = [result.seconds for result in results]
            if not row.has_fp32 and len(seconds) > 3:
                seconds[3] = math.nan
            by_part[part].append(ratios(sides, seconds))
            show(
                row.title,
                *(f"{value:.3g}" * math.isfinite(value) for value in seconds),
                *(f"{value:.1f}x" * math.isfinite(value) for value in ratios(sides, seconds).values()),
                f"{seconds[1] / row.floor:.1f}x" if row.floor else "",
                *(f"{result.megabytes:,.0f}" * row.shows_memory for result in results[:2]),
            )
    if found := by_part["predict"] + by_part["large"]:
        means = (f"{statistics.geometric_mean(row[key] for row in found):.2f}x" for key in found[0])
        show("predict, geometric mean over the heads", *[""] * len(sides), *means, "", "", "")
    return failures


def usual_parts(hardware: Hardware) -> list[str]:
    """int8 is meant for a CPU with VNNI. On a CPU, training from files only repeats the step."""
    on_cpu, flags = hardware.device.type == "cpu", torch.cpu.get_capabilities()
    left_out = {"int8": not (on_cpu and any(has for flag, has in flags.items() if "vnni" in flag)), "training": on_cpu}
    return [part for part in PARTS if not left_out.get(part)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"some of: {' '.join(PARTS)}")
    parser.add_argument("--quick", action="store_true", help="an eighth of each side, one turn: a check, not a figure")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="auto")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {', '.join(unknown)}; choose among {', '.join(PARTS)}")
    chosen = Hardware.choose(arguments.device, arguments.precision)
    with scratch_folder() as folder:
        failed = run(Table(folder, chosen, arguments.quick), arguments.parts or usual_parts(chosen))
    raise SystemExit(int(failed > 0))
