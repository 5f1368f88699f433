"""Train camvid/ccnet_r18 on one of CamVid's drives, and score it on the two that it has never seen."""

import argparse
from pathlib import Path

from measuring import processor

import segkit
from segkit.data.dataset import open_dataset
from segkit.io.runs import Run

TRAINED_ON, OTHERS = "0016E5", ("0006R0", "0001TP")


def link(camvid: Path, split: str, drive: str, root: Path, as_split: str) -> None:
    for sample in open_dataset(segkit.load_config("camvid/ccnet_r18", {"data.root": camvid}).data).samples(split):
        if sample.mask and sample.image.name.startswith(drive):
            for file, folder in ((sample.image, root / as_split), (sample.mask, root / f"{as_split}annot")):
                folder.mkdir(parents=True, exist_ok=True)
                (folder / file.name).symlink_to(file)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("camvid", type=Path)
    parser.add_argument("out", type=Path, help="a new folder, for links to the drives and for the run")
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    arguments = parser.parse_args()
    out = arguments.out
    for split in ("train", "val"):
        link(arguments.camvid, split, TRAINED_ON, out / TRAINED_ON, split)
    for drive in OTHERS:
        link(arguments.camvid, "train", drive, out / drive, "val")
    keys = [f"data.root={out / TRAINED_ON}", "train.validate_every=1000000", *arguments.overrides]
    run = Run(segkit.train(segkit.load_config("camvid/ccnet_r18", keys), out / "run"))
    *_, last = run.read_metrics()
    print(f"{processor()}\n{last['step']:,} steps in {last['seconds']:,.0f} s\nvalidation: {100 * last['miou']:.1f}")
    for drive in OTHERS:
        print(f"{drive}: {100 * segkit.evaluate(run.last, data=out / drive)['miou']:.1f}")
