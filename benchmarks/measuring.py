"""Time and peak memory, each measured in a process of its own. Linux only."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    output: str


def processor() -> str:
    described = Path("/proc/cpuinfo").read_text()
    name, family = (re.findall(rf"{key}\s*: (.*)", described)[0] for key in ("model name", "cpu family"))
    kind = "with bf16" if "bf16" in described else "without bf16"
    return f"{name} (family {family}, {kind}), {len(os.sched_getaffinity(0))} cores"


def run_python(*arguments: object) -> Cost:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as messages:
        started = time.perf_counter()
        process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=output, stderr=messages)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        output.seek(0)
        messages.seek(0)
        if status:
            raise RuntimeError(messages.read())
        return Cost(seconds, usage.ru_maxrss / 1000 * 1.024, output.read())


def run_segkit(*arguments: object) -> Cost:
    return run_python("-m", "segkit", *arguments)


def resident_megabytes(key: str = "VmRSS", process: object = "self") -> float:
    return int(re.findall(rf"{key}:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[0]) / 1000 * 1.024


def reset_peak() -> None:
    Path("/proc/self/clear_refs").write_text("5")


def extra_cost(work: Callable[[], object]) -> tuple[float, float]:
    """The seconds that `work` takes, and the megabytes by which it raises this process's memory at its peak."""
    reset_peak()
    before, started = resident_megabytes(), time.perf_counter()
    work()
    return time.perf_counter() - started, resident_megabytes("VmHWM") - before
