"""What a deployed model costs: python benchmarks/engines.py engines|start|folder IMAGE MODEL [MODEL ...]

engines  segkit's prediction from an ONNX file, beside bare ONNX Runtime and bare OpenVINO on the same file
start    the whole command for one image, beside `import torch`
folder   a folder of 64x64 images in batches, beside the same folder one image at a time
"""

import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path
from unittest import mock

import numpy as np
from measuring import processor, run_python, run_segkit
from PIL import Image

import segkit
from segkit.inference.batch import predict_folder
from segkit.inference.locate import locate_model
from segkit.inference.networks.onnx import import_onnxruntime
from segkit.inference.networks.openvino import import_openvino

ENGINES = ("onnxruntime", "openvino")
CALLS_AND_TURNS = {(64, 64): (30, 9), (360, 480): (2, 7), (1024, 2048): (1, 3)}
REST = 0.2
"""Seconds before each side's turn, in which the last side's threads stop spinning."""
SMALL_IMAGES = 256

Sides = dict[str, Callable[[], object]]


def median_seconds(sides: Sides, calls: int = 1, turns: int = 5) -> dict[str, float]:
    """The sides take turns. The first turn is not counted."""
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(turns + 1):
        for name, work in sides.items():
            time.sleep(REST)
            started = time.perf_counter()
            for _ in range(calls):
                work()
            seconds[name].append((time.perf_counter() - started) / calls)
    return {name: statistics.median(each[1:]) for name, each in seconds.items()}


def engines(photo: Path, model: Path, scratch: Path) -> None:
    """Every side takes bytes [H,W,3] and gives the full-size mask. The bare engines have their default settings."""
    session = import_onnxruntime().InferenceSession(model)
    request = import_openvino().Core().compile_model(model, "CPU").create_infer_request()
    ways = {
        "bare onnxruntime": lambda image: session.run(["mask"], {"image": as_floats(image)})[0][0],
        "bare openvino": lambda image: request.infer({"image": as_floats(image)})["mask"][0],
    }
    for engine in ENGINES:
        with mock.patch.dict(os.environ, SEGKIT_ENGINE=engine):
            # Left to itself, segkit might shrink the large image, and so do less than the others.
            ways[f"segkit on {engine}"] = segkit.load(model, device="cpu", rescale=1).predict
    print(f"{model.name}: segkit chooses {type(segkit.load(model).network).__name__}")

    for size, repeats in CALLS_AND_TURNS.items():
        image = np.asarray(Image.open(photo).convert("RGB").resize(size[::-1]))
        expected = ways["bare onnxruntime"](image)
        sides: Sides = {name: partial(way, image) for name, way in ways.items()}
        for name, seconds in median_seconds(sides, *repeats).items():
            same = (ways[name](image) == expected).mean()
            print(f"  {size[1]}x{size[0]} {name}: {1000 * seconds:,.1f} ms, {same:.2%} of pixels the same", flush=True)


def as_floats(image: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(image.transpose(2, 0, 1)[None], np.float32) / 255


def start(photo: Path, model: Path, scratch: Path) -> None:
    """A new process and a new output folder each time."""
    folders = (scratch / str(number) for number in count())

    def predict(engine: str) -> None:
        with mock.patch.dict(os.environ, SEGKIT_ENGINE=engine):
            run_segkit("predict", model, photo, "--out", next(folders))

    sides: Sides = {"import torch": partial(run_python, "-c", "import torch")}
    for engine in ENGINES if model.suffix == ".onnx" else ["auto"]:
        sides[f"predict {model.name}, {engine}"] = partial(predict, engine)
    measured = median_seconds(sides)
    for name, seconds in measured.items():
        print(f"{name}: {seconds:.2f} s, {seconds / measured['import torch']:.2f} times the import", flush=True)


def folder(photo: Path, model: Path, scratch: Path) -> None:
    """All that the command does once the model is loaded, for masks alone."""
    rng, whole = np.random.default_rng(0), Image.open(photo).convert("RGB")
    images = [scratch / f"{number}.png" for number in range(SMALL_IMAGES)]
    for path in images:
        left, top = (int(rng.integers(side - 64)) for side in whole.size)
        whole.crop((left, top, left + 64, top + 64)).save(path)
    predictor, model_file = segkit.load(model), locate_model(model)
    folders = (scratch / f"out{number}" for number in count())

    def in_batches() -> None:
        predict_folder(predictor, [], images, next(folders), ["masks"], False, None)

    def one_at_a_time() -> None:
        with mock.patch("segkit.inference.batching.MOST_IMAGES", 1):
            in_batches()

    batched, single = median_seconds({"batches": in_batches, "single": one_at_a_time}).values()
    rates = f"{SMALL_IMAGES / batched:,.0f} images/s in batches, {SMALL_IMAGES / single:,.0f} one at a time"
    print(f"{model_file}, {type(predictor.network).__name__}: {rates}, {single / batched:.2f}x", flush=True)


if __name__ == "__main__":
    print(processor())
    job = {"engines": engines, "start": start, "folder": folder}[sys.argv[1]]
    for name in sys.argv[3:]:
        with tempfile.TemporaryDirectory() as scratch_folder:
            job(Path(sys.argv[2]), Path(name), Path(scratch_folder))
