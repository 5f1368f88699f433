"""Is it better to label the images that `segkit review` picks, or as many at random?

A model is trained on a few of a dataset's training images, and reviews the rest with their masks hidden. Its picks are
added with their masks, a new model is trained, and the test split scores it. Then the same with a random choice.
The datasets are laid out as for suite.py. Results are kept as they come: run the same command again to continue.
"""

import argparse
import shutil
from functools import partial
from pathlib import Path

import numpy as np
from spoilt_masks import measure_each, parser_for
from suite import kept, train_segkit

from segkit.review.ranking import open_subject, rank


def copy_into(folder: Path, files: list[Path]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        shutil.copyfile(file, folder / file.name)


def train_on(images: list[Path], dataset: Path, out: Path, arguments: argparse.Namespace) -> float:
    """The score of a model that has only these of the dataset's training images."""
    root = out / "data"
    copy_into(root, [dataset / "classes.txt"])
    copy_into(root / "train/images", images)
    copy_into(root / "train/masks", [dataset / "train/masks" / f"{image.stem}.png" for image in images])
    for part in ("test/images", "test/masks"):
        copy_into(root / part, list((dataset / part).iterdir()))
    overrides = [f"seed={arguments.seed}", *arguments.overrides]
    return kept(out / "score.json", partial(train_segkit, root, out / "run", overrides, arguments.precision))["score"]


def measure(dataset: Path, out: Path, arguments: argparse.Namespace) -> dict:
    images = sorted((dataset / "train/images").iterdir())
    shuffled = [images[index] for index in np.random.default_rng(arguments.seed).permutation(len(images))]
    first, pool = shuffled[: arguments.labels], shuffled[arguments.labels :]
    scores = {"start": train_on(first, dataset, out / "start", arguments)}

    copy_into(out / "pool", pool)
    subject = open_subject(out / "start/run", [f"data.unlabelled={out / 'pool'}"], None, "auto", arguments.precision)
    picked = [dataset / "train/images" / pick.sample.image.name for pick in rank(subject).picks[: arguments.added]]
    for name, added in {"review": picked, "random": pool[: arguments.added]}.items():
        scores[name] = train_on(first + added, dataset, out / name, arguments)
    return scores | {"picked": [image.stem for image in picked]}


def main(argv: list[str] | None = None) -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--labels", type=int, default=25, help="how many images are labelled at the start")
    parser.add_argument("--added", type=int, default=15)
    results = measure_each(parser.parse_intermixed_args(argv), measure)
    print("| Dataset | At the start | With review's picks | With random ones |", "|---|---|---|---|", sep="\n")
    for name, result in results.items():
        print(f"| {name} | {result['start']:.1f} | {result['review']:.1f} | {result['random']:.1f} |")


if __name__ == "__main__":
    main()
