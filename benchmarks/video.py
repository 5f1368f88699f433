"""The frame rate and memory of `segkit predict` on video: python benchmarks/video.py speed|memory MODEL VIDEO"""

import statistics
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import cv2
from measuring import processor, run_segkit

import segkit
from segkit.inference.batch import predict_folder
from segkit.inference.locate import locate_model
from segkit.io.frames import read_video

TURNS = 3


def speed(model: Path, video: Path, scratch: Path) -> None:
    """The model on frames in memory, in turn with all that the command does once the model is loaded."""
    predictor = segkit.load(model)
    frames = [frame.pixels for frame in read_video(video)]
    rescale = predictor.choose_rescale(frames[0])

    def alone(_: Path) -> None:
        for frame in frames:
            predictor.classes(frame, rescale)

    def overlay(out: Path) -> None:
        predict_folder(predictor, [model], [video], out, ["overlays"], False, None)

    def with_areas(out: Path) -> None:
        predict_folder(predictor, [model], [video], out, ["masks", "overlays"], True, "csv")

    predictor.classes(frames[0], rescale)
    rates: dict[str, list[float]] = {}
    for turn in range(TURNS):
        for work in (alone, overlay, with_areas):
            started = time.perf_counter()
            work(scratch / f"{work.__name__}{turn}")
            rates.setdefault(work.__name__, []).append(len(frames) / (time.perf_counter() - started))
    for name, measured in rates.items():
        shares = [rate / base for rate, base in zip(measured, rates["alone"], strict=True)]
        spread = f"{min(shares):.0%} to {max(shares):.0%}"
        print(f"{name}: {statistics.median(measured):.1f} frames/s, {statistics.median(shares):.0%} ({spread})")


def memory(model: Path, video: Path, scratch: Path) -> None:
    """The video, repeated to two lengths."""
    frames = [frame.pixels[..., ::-1].copy() for frame in read_video(video)]
    for count in (300, 3000):
        path = scratch / f"{count}.mp4"
        writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 30, frames[0].shape[1::-1])
        for frame in islice(cycle(frames), count):
            writer.write(frame)
        writer.release()
        cost = run_segkit("predict", model, path, "--out", scratch / str(count), "--areas", "csv")
        print(f"{count:,} frames: {cost.seconds:.0f} s, peak {cost.megabytes:,.0f} MB", flush=True)


if __name__ == "__main__":
    print(processor())
    with tempfile.TemporaryDirectory() as folder:
        job = {"speed": speed, "memory": memory}[sys.argv[1]]
        job(locate_model(sys.argv[2]), Path(sys.argv[3]), Path(folder))
