"""Check segkit on a GPU and time it there, offline and in under ten minutes. docs/devices.md describes the parts."""

import argparse
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from measuring import processor

from segkit.core.errors import InputError
from segkit.runtime.device import Hardware

ROOT = Path(__file__).parents[1]
DEMO_MIOU = 0.7
"""What the tests ask of the demo in float32, on half its schedule."""
CHECKS_SHARE = 0.45
"""Of the time limit. A check that hangs must leave time for the timings."""
TIMINGS = ("predict", "step", "blocks", "loss", "training")
"""Parts of versus.py. The last compiles models, which is the most likely to run out of time."""


class Finished(NamedTuple):
    status: int | None
    """None if it was stopped at the deadline."""
    output: str
    messages: str


@dataclass
class Result:
    part: str
    outcome: str
    seconds: int
    detail: str
    table: list[str]


Part = Callable[[], tuple[Finished, str]]
"""Returns how its process ended, and what it found, in one line."""


def run_python(arguments: list[object], deadline: float, **variables: str) -> Finished:
    """In a session of its own, so that at the deadline the processes that it started are stopped with it."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as messages:
        command = [sys.executable, "-u", *map(str, arguments)]
        environment = os.environ | variables
        process = subprocess.Popen(
            command, stdout=output, stderr=messages, cwd=ROOT, env=environment, start_new_session=True
        )
        try:
            status = process.wait(deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            status = None
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        output.seek(0)
        messages.seek(0)
        return Finished(status, output.read(), messages.read())


def files_with_device_tests() -> list[str]:
    """Merely collecting the other files would need the packages of `.[dev]`. The kernels are a part of their own."""
    files = sorted(set(ROOT.glob("tests/test_*.py")) - {ROOT / "tests/test_kernels.py"})
    return [str(file) for file in files if re.search(r"mark\.device|on_every_device", file.read_text())]


def last_line(text: str) -> str:
    return (text.strip().splitlines() or [""])[-1]


@dataclass(frozen=True)
class Parts:
    hardware: Hardware
    quick: bool
    scratch: Path

    def tests(self, selection: list[str], deadline: float) -> tuple[Finished, str]:
        options = [
            "-q",
            "-rfE",
            "--tb=short",
            "-p",
            "no:cacheprovider",
            "--basetemp",
            tempfile.mkdtemp(dir=self.scratch),
        ]
        finished = run_python(["-m", "pytest", *selection, *options], deadline, OMP_NUM_THREADS="1")
        summaries = [line for line in finished.output.splitlines() if " passed" in line or " failed" in line]
        if finished.status == 0 and not summaries:
            return finished._replace(status=1), "every test was skipped"
        return finished, last_line("\n".join(summaries))

    def device_tests(self, deadline: float) -> tuple[Finished, str]:
        if self.quick:
            return self.tests(["-m", "device", "tests/test_device.py"], deadline)
        return self.tests(["-m", "device", "--numprocesses=8", *files_with_device_tests()], deadline)

    def triton_kernels(self, deadline: float) -> tuple[Finished, str]:
        return self.tests(["tests/test_kernels.py", "-k", "shape0" if self.quick else "not compiles"], deadline)

    def demo(self, precision: str, deadline: float) -> tuple[Finished, str]:
        folder = self.scratch / precision
        shorter = ["train.steps=2", "train.batch_size=2", "train.crop=32", "model.width=8", "test.fit=32"] * self.quick
        options = ["--out", folder, "--device", self.hardware.device, "--precision", precision]
        finished = run_python(["-m", "segkit", "train", "demo", *shorter, *options], deadline, OMP_NUM_THREADS="1")
        if finished.status != 0:
            return finished, ""
        steps = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
        skipped = sum(step["loss"] is None for step in steps)
        miou = steps[-1]["miou"]
        if not self.quick and miou < DEMO_MIOU:
            finished = finished._replace(status=1)
        return finished, f"mIoU {100 * miou:.1f} after {len(steps)} steps, {skipped} of them skipped"

    def timings(self, deadline: float) -> tuple[Finished, str]:
        """In one run, because its processes take half a minute to start."""
        parts = ["loss", "--quick"] if self.quick else TIMINGS
        return run_python([ROOT / "benchmarks/versus.py", *parts, "--device", self.hardware.device], deadline), ""


class Record:
    """results.json, log.txt and results.md, which are brought up to date after each part."""

    def __init__(self, folder: Path, title: str) -> None:
        self.folder, self.title = folder, title
        self.results: list[Result] = []
        self._lock = threading.Lock()

    def run(self, name: str, part: Part) -> None:
        started = time.monotonic()
        finished, detail = part()
        outcome = {0: "passed", None: "out of time"}.get(finished.status, "FAILED")
        if outcome == "FAILED":
            detail = detail or last_line(finished.messages)
        table = [line for line in finished.output.splitlines() if line.startswith("| ")]
        result = Result(name, outcome, round(time.monotonic() - started), detail, table)
        with self._lock:
            print(f"{name}: {outcome}. {detail}", file=sys.stderr, flush=True)
            self.results.append(result)
            with (self.folder / "log.txt").open("a") as log:
                log.write(f"===== {name}: {outcome}\n{finished.output}\n{finished.messages}\n")
            record = {"machine": self.title, "parts": [asdict(result) for result in self.results]}
            (self.folder / "results.json").write_text(json.dumps(record, indent=1))
            (self.folder / "results.md").write_text(self.markdown())

    def markdown(self) -> str:
        lines = [self.title, "", "| Part | Outcome | Seconds | Found |", "|---|---|---|---|"]
        for result in self.results:
            lines.append(f"| {result.part} | {result.outcome} | {result.seconds} | {result.detail.replace('|', '/')} |")
        timed = [row for result in self.results if result.part == "timings" for row in result.table]
        return "\n".join([*lines, "", *timed, ""])


def describe(hardware: Hardware, quick: bool) -> str:
    gpu = f"{torch.cuda.get_device_name(hardware.device)}, " if hardware.device.type == "cuda" else ""
    title = f"{gpu}{processor()}; torch {torch.__version__}; timings on {hardware}."
    return title + " Quick mode: these figures mean nothing." * quick


def check(parts: Parts, record: Record, seconds: float) -> None:
    """The checks share the GPU, since they are not timed. Then the timings have it alone."""
    started = time.monotonic()
    checks = {"device tests": parts.device_tests, "Triton kernels": parts.triton_kernels}
    for precision in ("bf16", "fp16") if parts.quick else ("fp32", "bf16", "fp16"):
        checks[f"the demo in {precision}"] = partial(parts.demo, precision)
    deadline = started + CHECKS_SHARE * seconds
    with ThreadPoolExecutor(len(checks)) as pool:
        list(pool.map(record.run, checks, (partial(part, deadline) for part in checks.values())))
    record.run("timings", partial(parts.timings, started + seconds))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="a folder for the results (default: a new one under runs/)")
    parser.add_argument("--device", help="default: cuda, or with --quick the CPU")
    parser.add_argument("--quick", action="store_true", help="a little of each kind of part, to see that this works")
    parser.add_argument("--minutes", type=float, default=9, help="stop whatever still runs then (default: 9)")
    arguments = parser.parse_args()
    try:
        hardware = Hardware.choose(arguments.device or ("cpu" if arguments.quick else "cuda"))
    except InputError as error:
        parser.error(f"{error} With no GPU, give --quick.")
    folder = arguments.out or ROOT / "runs" / time.strftime("gpu-check-%Y%m%d-%H%M%S")
    if any((folder / name).exists() for name in ("results.md", "results.json", "log.txt")):
        parser.error(f"{folder} already holds results. Give another --out.")
    folder.mkdir(parents=True, exist_ok=True)

    record = Record(folder, describe(hardware, arguments.quick))
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(SEGKIT_CACHE=f"{scratch}/cache", HF_HUB_OFFLINE="1")
        check(Parts(hardware, arguments.quick, Path(scratch)), record, 60 * arguments.minutes)
    print(record.markdown())
    print(f"Saved in {folder}, with each part's output in log.txt.", file=sys.stderr)
    return int(any(result.outcome != "passed" for result in record.results))


if __name__ == "__main__":
    raise SystemExit(main())
