"""Every command's arguments."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from typing import Any

from segkit import __version__


def _listed(text: str) -> list[str]:
    """The config checks the items."""
    return text.split(",")


_ARGUMENTS: dict[str, dict[str, Any]] = {
    "recipe": {"metavar": "RECIPE", "help": "a YAML file, a run folder, or a name that `segkit recipes` lists"},
    "model": {"metavar": "MODEL", "help": "a run folder, a .safetensors or .onnx file, or zoo/cityscapes/ccnet_r50"},
    "overrides": {"metavar": "key=value", "nargs": "*", "default": [], "help": "changes to the config"},
    "--data": {"metavar": "ROOT", "help": "the dataset's folder"},
    "--split": {"metavar": "NAME", "help": "the split to score (default: validation)"},
    "--json": {"action": "store_true", "help": "print one JSON object"},
    "--scales": {"metavar": "S", "nargs": "+", "type": float, "help": "average over these multiples of the test size"},
    "--flip": {"action": "store_true", "default": None, "help": "average with the mirrored image"},
    "--window": {"metavar": ("H", "W"), "nargs": 2, "type": int, "help": "slide a window of this size"},
    "--threshold": {
        "metavar": "P",
        "type": float,
        "help": "of two classes, the probability above which a pixel is foreground (default: 0.5)",
    },
    "--per-image": {"metavar": "FILE.csv", "help": "also write each image's scores"},
    "--rescale": {
        "metavar": "HOW",
        "help": "for images of another size than the training images: auto (default), fit (the same scene in more "
        "pixels: resize to the training size), 1 (more ground at the same scale), or any factor",
    },
    "--bands": {
        "metavar": "N,N,...",
        "type": _listed,
        "help": "which of the images' bands are the model's, counting from 1",
    },
    "--value-range": {
        "metavar": "LOW,HIGH",
        "type": _listed,
        "help": "the values that are black and white, for images of another depth than the model learnt",
    },
    "--device": {"default": "auto", "help": "auto (default), cpu, mps, cuda or cuda:N"},
    "--precision": {"default": "auto", "choices": ["auto", "fp32", "bf16", "fp16"], "help": "default: the fastest"},
    "--plugin": {
        "metavar": "FILE.py",
        "action": "append",
        "default": [],
        "help": "run this file of yours first, for the blocks and models that it registers",
    },
}
_RUNS_A_MODEL = ("--device", "--precision", "--plugin")
_FITTING = ("--rescale", "--bands", "--value-range")
_PROTOCOL = ("--scales", "--flip", "--window", "--threshold", *_FITTING)


def parse(argv: Sequence[str]) -> Namespace:
    parser = ArgumentParser("segkit", description="Semantic segmentation with attention.")
    parser.add_argument("--version", action="version", version=f"segkit {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)

    def command(name: str, summary: str, *shared: str) -> Any:
        subparser = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        subparser.set_defaults(command=name)
        for argument in shared:
            subparser.add_argument(argument, **_ARGUMENTS[argument])
        return subparser.add_argument

    add = command("train", "train a model", "recipe", "overrides", "--data", *_RUNS_A_MODEL)
    add("--out", metavar="DIR", help="the run's folder (default: a new one under runs/)")
    add("--resume", action="store_true", help="continue the run in that folder, or start it if it has no checkpoint")
    add("--time", metavar="10m", help="take as many steps as fit in this time on this machine")
    add("--init", metavar="MODEL", help="start from this model's weights")
    add("--teacher", metavar="MODEL", help="also learn from this model's predictions")
    add("--folds", metavar="K", type=int, help="cross-validate: train K runs, each holding out another part")

    add = command("ablate", "train variants over several seeds, and compare them", "recipe", "--data", *_RUNS_A_MODEL)
    add("overrides", metavar="key=a,b,c", nargs="+", help="values to compare; a single value holds for all")
    add("--seeds", metavar="N", type=int, default=3, help="runs of each variant (default: 3)")
    add("--out", metavar="DIR", help="the folder of the runs; give it again to continue")

    shared = ("model", "overrides", "--data", "--split", *_PROTOCOL, "--json", "--per-image", *_RUNS_A_MODEL)
    add = command("evaluate", "score a model on a split", *shared)
    add("--submission", metavar="DIR", help="also write the files that the benchmark's server takes")

    add = command("score", "score saved masks", "recipe", "overrides", "--data", "--split", "--json", "--per-image")
    add("--predictions", metavar="DIR", required=True, help="class-index PNGs named after the images")

    add = command("predict", "segment images and videos", "model", *_PROTOCOL, *_RUNS_A_MODEL)
    add("inputs", metavar="INPUT", nargs="+", help="images, videos, or folders of them; or camera:N")
    add("--out", metavar="DIR", required=True, help="gets masks/ and overlays/; finished inputs are not redone")
    add("--masks-only", action="store_true", help="write no overlays")
    add("--frame-masks", action="store_true", help="also write a video's masks, as a stack in masks/")
    add("--color", action="store_true", help="also write RGB masks to colors/")
    add("--raw-ids", action="store_true", help="also write the dataset's own values to ids/")
    add("--confidence", action="store_true", help="also write each pixel's probability, 0 to 255, to confidence/")
    add("--areas", choices=["csv", "json"], help="also write the pixels of each class in each image or frame")
    add("--objects", choices=["csv", "json"], help="also write each region's class, area, box, centre and confidence")
    add("--shapes", choices=["geojson", "coco", "labelme", "yolo"], help="also write the regions' outlines to shapes/")
    add("--min-area", metavar="N", type=int, help="remove objects of fewer pixels")

    add = command(
        "check", "read every file of a dataset, and report all problems", "recipe", "overrides", "--data", "--json"
    )
    add("--sheet", metavar="FILE.jpg", help="also write a contact sheet of augmented samples with their masks")

    add = command("attention", "show where a model looks from one pixel", "model", *_FITTING, *_RUNS_A_MODEL)
    add("image", metavar="IMAGE")
    add("--at", metavar=("X", "Y"), nargs=2, type=int, required=True, help="the pixel, from the top left")
    add("--out", metavar="DIR", required=True)

    summary = "find labels that are probably wrong, and images worth labelling next"
    add = command("review", summary, "model", "overrides", "--data", *_RUNS_A_MODEL)
    add("--out", metavar="DIR", required=True, help="gets review.html, review.json and drafts/")
    add("--drafts", metavar="N", type=int, help="how many of the images to label next get a draft")

    add = command("serve", "try a model in the browser, or call it over HTTP", "model", *_PROTOCOL, *_RUNS_A_MODEL)
    add("--host", help="the address to listen on (default: 127.0.0.1, which only this machine can reach)")
    add("--port", metavar="N", type=int, help="default: 8000")

    add = command("export", "write one ONNX file, checked against predict", "model", "--data", "--plugin")
    add("--out", metavar="FILE.onnx", required=True)
    add("--int8", action="store_true", help="quantise, calibrating on the training split")
    add("--time-limit", metavar="SECONDS", type=float, help="when to give up on torch's exporter (default: 45)")

    add = command("convert", "convert a checkpoint of mmsegmentation's", "--plugin")
    add("checkpoint", metavar="MMSEG_CHECKPOINT")
    add("--out", metavar="FILE.safetensors", required=True)

    add = command("report", "write one HTML page about one run, or several side by side")
    add("runs", metavar="RUN", nargs="+")
    add("--out", metavar="FILE.html", help="default: report.html in the run's folder, or here for several")

    add = command("recipes", "list the shipped recipes, or print one resolved")
    add("recipe", nargs="?", **_ARGUMENTS["recipe"])
    add("overrides", **_ARGUMENTS["overrides"])

    if argv and argv[0] in commands.choices:  # only a parser without subcommands lets overrides follow options
        return commands.choices[argv[0]].parse_intermixed_args(argv[1:])
    return parser.parse_args(argv)
