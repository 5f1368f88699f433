"""Spoil a tenth of a dataset's masks, train on them, and count how many `segkit review` puts in its first sixth.

The datasets are laid out as for suite.py. A tenth of train/ and a tenth of test/ are spoilt, in turn by each of:

- shifted: by 5% to 10% of the image's sides, in any direction;
- mirrored: left to right;
- emptied: all background;
- swapped: its largest class other than the background trades places with another, at random. Where there is only one
  such class, that is the background.

Results are kept as they come: run the same command again to continue.
"""

import argparse
import json
import shutil
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from suite import kept

import segkit
from segkit.review.ranking import open_subject, rank

KINDS = ("shifted", "mirrored", "emptied", "swapped")


def spoil(mask: np.ndarray, kind: str, classes: int, rng: np.random.Generator) -> np.ndarray:
    if kind == "mirrored":
        return mask[:, ::-1]
    if kind == "emptied":
        return np.zeros_like(mask)
    if kind == "shifted":
        angle, length = rng.uniform(0, 2 * np.pi), rng.uniform(0.05, 0.1)
        down, across = np.multiply(mask.shape, (length * np.sin(angle), length * np.cos(angle))).round().astype(int)
        return np.asarray(Image.fromarray(mask).rotate(0, translate=(across, down)))
    largest = 1 + np.bincount(mask.ravel(), minlength=256)[1:classes].argmax()
    other = rng.choice([index for index in range(1, classes) if index != largest] or [0])
    table = np.arange(256, dtype=np.uint8)
    table[[largest, other]] = other, largest
    return table[mask]


def spoilt_copy(dataset: Path, root: Path, seed: int) -> dict[str, str]:
    """Returns the kind of each spoilt mask, by its stem."""
    rng = np.random.default_rng(seed)
    classes = len((dataset / "classes.txt").read_text().split())
    root.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(dataset / "classes.txt", root / "classes.txt")
    kinds: dict[str, str] = {}
    for split in ("train", "test"):
        for part in ("images", "masks"):
            (root / split / part).mkdir(parents=True, exist_ok=True)
            for file in (dataset / split / part).iterdir():
                shutil.copyfile(file, root / split / part / file.name)
        paths = sorted((root / split / "masks").iterdir())
        for index in rng.choice(len(paths), max(round(len(paths) / 10), 1), replace=False):
            path = paths[index]
            kinds[path.stem] = KINDS[(seed + len(kinds)) % len(KINDS)]
            Image.fromarray(spoil(np.asarray(Image.open(path)), kinds[path.stem], classes, rng)).save(path)
    return kinds


def count_found(order: Sequence[str], kinds: dict[str, str]) -> dict:
    """`order` holds the stems of the masks, the most suspect first."""
    places = {stem: place for place, stem in enumerate(order, 1) if stem in kinds}
    return {
        "images": len(order),
        "spoilt": len(places),
        "found": sum(place <= len(order) / 6 for place in places.values()),
        "places": {kind: [place for stem, place in places.items() if kinds[stem] == kind] for kind in KINDS},
    }


def measure(dataset: Path, out: Path, arguments: argparse.Namespace) -> dict:
    kinds = spoilt_copy(dataset, out / "data", arguments.seed)
    config = segkit.load_config("custom", [f"data.root={out / 'data'}", f"seed={arguments.seed}", *arguments.overrides])
    run = segkit.train(config, out / "run", resume=True, precision=arguments.precision)
    subject = open_subject(run, (), None, "auto", arguments.precision)
    rankings = rank(subject)
    order = [suspect.sample.image.stem for suspect in rankings.suspects]
    trained_on = {path.stem for path in (dataset / "train" / "masks").iterdir()}
    if arguments.evidence:
        rows = [
            {"kind": kinds.get(one.sample.image.stem), "is_learnt": one.is_learnt, **evidence._asdict()}
            for one, evidence in zip(subject.labelled, rankings.evidence, strict=True)
        ]
        out.with_name(f"{out.name}-evidence.json").write_text(json.dumps(rows, default=np.ndarray.tolist))
    return {
        "all": count_found(order, kinds),
        "trained_on": count_found([stem for stem in order if stem in trained_on], kinds),
    }


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suite", type=Path, help="a folder of datasets")
    parser.add_argument("out", type=Path, help="gets SET-seed-N.json, and the data and runs in SET-seed-N/")
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="for every training")
    parser.add_argument("--sets", nargs="+", metavar="NAME", help="default: all")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--precision", default="auto", choices=["auto", "fp32", "bf16"])
    return parser


def measure_each(arguments: argparse.Namespace, measure: Callable[..., dict]) -> dict[str, dict]:
    names = arguments.sets or sorted(path.parent.name for path in arguments.suite.glob("*/classes.txt"))
    results = {}
    for name in names:
        out = arguments.out.absolute() / f"{name}-seed-{arguments.seed}"
        results[name] = kept(
            out.with_name(f"{out.name}.json"), partial(measure, arguments.suite / name, out, arguments)
        )
    return results


def main(argv: list[str] | None = None) -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--evidence", action="store_true", help="keep what the ranking reads, as JSON")
    results = measure_each(parser.parse_intermixed_args(argv), measure)
    print("| Dataset | Found, of all spoilt | Among the training images alone |", "|---|---|---|", sep="\n")
    for name, result in results.items():
        print(f"| {name} |", *(f"{counts['found']} of {counts['spoilt']} |" for counts in result.values()))


if __name__ == "__main__":
    main()
