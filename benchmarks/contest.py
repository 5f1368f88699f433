"""Several sides doing one job in turns. Each has a process of its own, so none inherits another's heap."""

import ctypes
import gc
import multiprocessing
import os
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from measuring import reset_peak, resident_megabytes

from segkit.runtime.device import Hardware

Work = Callable[[], Any]


class Side(NamedTuple):
    name: str
    is_peer: bool
    hardware: Hardware
    triton: bool = False


class Result(NamedTuple):
    value: Any
    """Of the first turn, which is not timed."""
    seconds: float
    megabytes: float


def sides_for(hardware: Hardware) -> list[Side]:
    """mmsegmentation's defaults first. Without mixed precision, they are also its best."""
    full = Hardware(hardware.device, "fp32")
    sides = [Side("mmsegmentation", True, full), Side("segkit", False, hardware)]
    if hardware != full:
        sides += [Side(f"mmsegmentation in {hardware.precision}", True, hardware), Side("segkit in fp32", False, full)]
    if hardware.device.type == "cuda":
        sides.append(Side("segkit with Triton", False, hardware, triton=True))
    return sides


def new_process() -> ProcessPoolExecutor:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["preload"])
    return ProcessPoolExecutor(1, context, warnings.simplefilter, ("ignore",))


def in_turns(sides: Sequence[Side], prepare: Callable[[Side], Work], turns: int) -> list[Result]:
    """The median time, and by how much the work raised memory at its peak over what the prepared job held."""
    with ExitStack() as stack:
        processes = [stack.enter_context(new_process()) for _ in sides]
        for started in [process.submit(_start, prepare, side) for process, side in zip(processes, sides, strict=True)]:
            started.result()
        rounds = [[process.submit(_turn).result() for process in processes] for _ in range(1 + turns)]
        for process in processes:
            process.submit(_end).result()
    return [
        Result(own[0].value, sorted(turn.seconds for turn in own[1:])[(turns - 1) // 2], own[-1].megabytes)
        for own in zip(*rounds, strict=True)
    ]


@dataclass
class _Job:
    work: Work
    on_gpu: bool
    held: float


_jobs: list[_Job] = []


def _start(prepare: Callable[[Side], Work], side: Side) -> None:
    os.environ["SEGKIT_TRITON"] = str(int(side.triton))
    torch.backends.cudnn.benchmark = side.is_peer  # as its configs set it
    multiprocessing.set_start_method("fork", force=True)  # for loaders, as in a program of their own
    torch.manual_seed(0)
    work, on_gpu = prepare(side), side.hardware.device.type == "cuda"
    gc.collect()
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
    else:
        ctypes.CDLL(None).malloc_trim(0)  # or the work could hide in what the preparation freed
        reset_peak()
    _jobs.append(_Job(work, on_gpu, torch.cuda.memory_allocated() / 1e6 if on_gpu else resident_megabytes()))


def _end() -> None:
    """Dropping the work stops its loader processes, which this one would otherwise wait for."""
    _jobs.clear()
    gc.collect()


def _turn() -> Result:
    job, started = _jobs[0], time.perf_counter()
    value = job.work()
    if job.on_gpu:
        torch.cuda.synchronize()
    seconds = time.perf_counter() - started
    peak = torch.cuda.max_memory_allocated() / 1e6 if job.on_gpu else resident_megabytes("VmHWM")
    return Result(value, seconds, peak - job.held)
