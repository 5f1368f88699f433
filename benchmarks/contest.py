"""Several sides doing one job in turns. Each has a process of its own, so none inherits another's heap."""

import ctypes
import gc
import importlib
import multiprocessing
import os
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from measuring import reset_peak, resident_megabytes

from segkit.runtime.device import Hardware

Work = Callable[[], Any]


class Side(NamedTuple):
    name: str
    is_peer: bool
    hardware: Hardware
    triton: bool = False
    tuned: bool = False
    """With the two settings that cost a user nothing: channels last, and huge pages for torch's tensors."""


class Result(NamedTuple):
    value: Any
    """Of the first turn, which is not timed."""
    seconds: float
    megabytes: float


def sides_for(hardware: Hardware) -> list[Side]:
    """mmsegmentation's defaults, segkit's, and then mmsegmentation tuned, in segkit's precision."""
    full = Hardware(hardware.device, "fp32")
    sides = [
        Side("mmsegmentation", True, full),
        Side("segkit", False, hardware),
        Side(f"mmsegmentation tuned, in {hardware.precision}", True, hardware, tuned=True),
    ]
    if hardware != full:
        sides.append(Side("segkit in fp32", False, full))
    if hardware.device.type == "cuda":
        sides.append(Side("segkit with Triton", False, hardware, triton=True))
    return sides


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """For the jobs' files and segkit's cache. The sides' processes also learn where to find the jobs."""
    warnings.simplefilter("ignore")
    search_path = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(SEGKIT_CACHE=f"{folder}/cache", PYTHONPATH=search_path)
        yield Path(folder)


def new_process(huge_pages: bool = False) -> ProcessPoolExecutor:
    """torch reads its setting for huge pages once, so a process that is to have them cannot be a fork."""
    if not huge_pages:
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["preload"])
        return ProcessPoolExecutor(1, context, _set_up)
    return _spawned(THP_MEM_ALLOC_ENABLE="1")


@cache
def _gpu_process(side: Side) -> ProcessPoolExecutor:
    """CUDA does not survive a fork, and starting anew takes longer than a job. So a side keeps its process."""
    return _spawned(THP_MEM_ALLOC_ENABLE=str(int(side.tuned)))


def _spawned(**variables: str) -> ProcessPoolExecutor:
    process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _set_up)
    with patch.dict(os.environ, variables):
        process.submit(int)  # which starts it
    return process


def _set_up() -> None:
    warnings.simplefilter("ignore")
    importlib.import_module("preload")


def in_turns(sides: Sequence[Side], prepare: Callable[[Side], Work], turns: int, untimed: int = 1) -> list[Result]:
    """The median time, and by how much the work raised memory at its peak over what the prepared job held."""
    with ExitStack() as stack:
        processes = [
            _gpu_process(side) if side.hardware.device.type == "cuda" else stack.enter_context(new_process(side.tuned))
            for side in sides
        ]
        for process in processes:
            stack.callback(lambda process: process.submit(_end).result(), process)
        for started in [process.submit(_start, prepare, side) for process, side in zip(processes, sides, strict=True)]:
            started.result()
        rounds = [[process.submit(_turn).result() for process in processes] for _ in range(untimed + turns)]
    return [
        Result(own[0].value, sorted(turn.seconds for turn in own[untimed:])[(turns - 1) // 2], own[-1].megabytes)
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
    torch.cuda.empty_cache()


def _turn() -> Result:
    job, started = _jobs[0], time.perf_counter()
    value = job.work()
    if job.on_gpu:
        torch.cuda.synchronize()
    seconds = time.perf_counter() - started
    peak = torch.cuda.max_memory_allocated() / 1e6 if job.on_gpu else resident_megabytes("VmHWM")
    return Result(value, seconds, peak - job.held)
