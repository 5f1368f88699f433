"""Train `custom` on each dataset of a folder and score its test split, beside smp's U-Net with the same time.

Each dataset has classes.txt, and train/ and test/, each with images/ and masks/. The first class is the background,
and is left out of the mean. Results are kept as they come: run the same command again to continue.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from measuring import processor
from smp_unet import UNet, read_split

import segkit
from segkit.io.runs import Run
from segkit.runtime.device import Hardware

ENTRANTS = {"segkit": "segkit", "smp": "smp's U-Net, in the same time", "half": "segkit, in half the time"}


def mean_without_background(iou_by_class: list[float | None]) -> float:
    return 100 * statistics.mean(iou for iou in iou_by_class[1:] if iou is not None)


def train_segkit(dataset: Path, folder: Path, overrides: list[str], precision: str) -> dict:
    """The time is that of the whole run, with its check and validation, and any steps from before a restart."""
    run = Run(folder)
    earlier = max((record["seconds"] for record in run.read_metrics()), default=0)
    started = time.monotonic()
    config = segkit.load_config("custom", [f"data.root={dataset}", *overrides])
    segkit.train(config, folder, resume=True, precision=precision)
    seconds = earlier + time.monotonic() - started
    scores = segkit.evaluate(run.last, split="test", precision=precision)
    score = mean_without_background([row["iou"] for row in scores["classes"]])
    return {"score": score, "seconds": seconds, "steps": segkit.load_config(folder).train.steps}


def train_smp(dataset: Path, seconds: float, seed: int, hardware: Hardware, pretrained: bool) -> dict:
    classes = len((dataset / "classes.txt").read_text().strip().splitlines())
    unet = UNet(classes, str(hardware.device), hardware.precision == "bf16", seed, pretrained)
    steps = unet.train(read_split(dataset / "train"), seconds)
    score = mean_without_background(unet.iou_by_class(read_split(dataset / "test")))
    return {"score": score, "seconds": seconds, "steps": steps}


def kept(path: Path, measure: Callable[[], dict]) -> dict:
    if not path.exists():
        result = measure()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(result))
    return json.loads(path.read_text())


def contest(dataset: Path, out: Path, arguments: argparse.Namespace) -> dict[str, dict]:
    overrides = [f"seed={arguments.seed}", *arguments.overrides]
    precision = arguments.precision
    results = {"segkit": kept(out / "segkit.json", partial(train_segkit, dataset, out / "run", overrides, precision))}
    seconds = results["segkit"]["seconds"]
    if "smp" in arguments.entrants:
        pretrained = bool(segkit.load_config("custom", overrides).model.pretrained)
        measure = partial(train_smp, dataset, seconds, arguments.seed, Hardware.choose("auto", precision), pretrained)
        results["smp"] = kept(out / "smp.json", measure)
    if "half" in arguments.entrants:
        overrides.append(f"train.time={seconds / 2:.1f}s")
        results["half"] = kept(out / "half.json", partial(train_segkit, dataset, out / "half", overrides, precision))
    return results


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", type=Path, help="a folder of datasets")
    parser.add_argument("out", type=Path, help="gets the runs and the results; use another for other overrides")
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="for segkit's runs")
    parser.add_argument("--sets", nargs="+", metavar="NAME", help="default: all")
    parser.add_argument("--entrants", nargs="+", choices=ENTRANTS, default=[*ENTRANTS], help="segkit always runs")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--precision", default="auto", choices=["auto", "fp32", "bf16"])
    arguments = parser.parse_intermixed_args(argv)
    names = arguments.sets or sorted(path.parent.name for path in arguments.suite.glob("*/classes.txt"))
    rows = []
    for name in names:
        results = contest(arguments.suite / name, arguments.out / f"{name}-seed-{arguments.seed}", arguments)
        for entrant, result in results.items():
            figures = f"{result['score']:.1f} | {result['seconds']:,.0f} | {result['steps']:,}"
            rows.append(f"| {name} | {ENTRANTS[entrant]} | {figures} |")
    print(processor(), "| Dataset | Model | mIoU | Seconds | Steps |", "|---|---|---|---|---|", *rows, sep="\n")


if __name__ == "__main__":
    main()
