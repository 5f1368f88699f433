"""How time and memory grow with the job: python benchmarks/scaling.py [blocks check evaluate training large onnx]"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measuring import Cost, extra_cost, processor, resident_megabytes, run_python, run_segkit
from PIL import Image

TINY = ("model.encoder=test_resnet", "model.pretrained=false", "train.steps=1", "train.crop=64", "data.zoom=1")


def show(what: str, cost: Cost) -> None:
    print(f"{what}: {cost.seconds:.1f} s, peak {cost.megabytes:,.0f} MB", flush=True)


def write_pairs(root: Path, count: int, size: tuple[int, int], classes: int = 11) -> Path:
    """Noisy JPEGs, and masks of patches. No two are alike, so the search for near copies has its full work."""
    rng = np.random.default_rng(count)
    for folder in ("images", "masks"):
        (root / folder).mkdir(parents=True)
    (root / "classes.txt").write_text("\n".join(f"c{index}" for index in range(classes)))
    noise = rng.integers(0, 40, (*size, 3), np.uint8)
    for index in range(count):
        patches = np.array(Image.fromarray(rng.integers(0, classes, (18, 24), np.uint8)).resize(size[::-1], 0))
        Image.fromarray(patches).save(root / f"masks/{index}.png")
        photo = rng.integers(0, 200, (classes, 3), np.uint8).take(patches, axis=0) + noise
        Image.fromarray(photo).save(root / f"images/{index}.jpg", quality=92)
    return root


def write_coco(root: Path, count: int, side: int = 1024, objects: int = 40) -> Path:
    """Smooth JPEGs, each with one large polygon and many small ones, as on a facade."""
    rng, annotations = np.random.default_rng(0), []
    (root / "images").mkdir(parents=True)
    for index in range(count):
        photo = Image.fromarray(rng.integers(0, 256, (32, 32, 3), np.uint8)).resize((side, side), Image.BICUBIC)
        photo.save(root / f"images/{index}.jpg", quality=90)
        for number in range(objects):
            angles = np.sort(rng.uniform(0, 2 * np.pi, 12))
            radius = side * (rng.uniform(0.02, 0.06) if number else 0.45)
            outline = rng.uniform(radius, side - radius, 2) + radius * np.stack([np.cos(angles), np.sin(angles)], 1)
            category = 2 + number % 3 if number else 1
            annotations.append({"image_id": index, "category_id": category, "segmentation": [outline.ravel().tolist()]})
    images = [{"id": index, "file_name": f"{index}.jpg", "height": side, "width": side} for index in range(count)]
    categories = [{"id": id, "name": name} for id, name in enumerate(("wall", "window", "door", "sign"), 1)]
    (root / "objects.json").write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": categories})
    )
    return root


def one_block(mode: str) -> None:
    import torch

    from segkit.attention import NonLocal, PositionAttention

    block = PositionAttention(512) if mode == "position" else NonLocal(512, mode)
    for parameter in block.parameters():
        torch.nn.init.normal_(parameter, std=0.02)
    x = torch.randn(1, 512, 128, 256, requires_grad=True)
    print("{:.1f} s, {:,.0f} MB extra".format(*extra_cost(lambda: block(x).sum().backward())))


def blocks(scratch: Path) -> None:
    for mode in ("position", "gaussian", "embedded_gaussian", "dot_product", "concatenation"):
        print(f"{mode}, forward and backward on 1x512x128x256:", run_python(__file__, "--block", mode).output, end="")


def check(scratch: Path) -> None:
    for count in (2_000, 20_000):
        data = write_pairs(scratch / f"{count}", count, (360, 480))
        show(f"check, {count:,} pairs of 480x360", run_segkit("check", "custom", "--data", data))
    data = write_coco(scratch / "coco", 598)
    show("check, 598 images of 1024x1024 with 40 polygons each", run_segkit("check", "custom", "--data", data))


def trained(scratch: Path, classes: int, *keys: str) -> Path:
    data, run = write_pairs(scratch / f"data-{classes}", 8, (96, 128), classes), scratch / f"run-{classes}"
    run_segkit("train", "demo", "data.format=custom", *TINY, *keys, "--data", data, "--out", run)
    return run


def evaluate(scratch: Path) -> None:
    run = trained(scratch, 19)
    for count in (200, 2_000):
        data = write_pairs(scratch / f"{count}", count, (96, 128), 19)
        cost = run_segkit("evaluate", run, "--data", data, "--json")
        show(f"evaluate, {json.loads(cost.output)['images']:,} images", cost)


def training(scratch: Path) -> None:
    keys = ("train.steps=3000", "train.batch_size=2", "train.crop=32", "train.validate_every=300")
    command = [sys.executable, "-m", "segkit", "train", "demo", *keys, "--out", str(scratch / "run")]
    log = scratch / "run/metrics.jsonl"
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        for step in (700, 1400, 2200, 2900):
            while process.poll() is None and not (log.exists() and log.read_text().count("\n") >= step):
                time.sleep(0.2)
            print(f"training, step {step:,}: {resident_megabytes(process=process.pid):,.0f} MB", flush=True)


def large(scratch: Path) -> None:
    for side in (5_000, 10_000):
        # In a process of its own: a child's peak memory starts from its parent's.
        draw = f"Image.effect_noise((500, 500), 60).convert('RGB').resize(({side}, {side})).save(sys.argv[1])"
        run_python("-c", f"import sys; from PIL import Image; {draw}", scratch / f"{side}.jpg")
    for classes, sides in ((4, (5_000, 10_000)), (150, (10_000,))):
        run = trained(scratch, classes, "model.head=danet")
        for side in sides:
            cost = run_segkit("predict", run, scratch / f"{side}.jpg", "--out", scratch / f"out-{classes}")
            show(f"predict, {side:,} x {side:,}, {classes} classes", cost)


def onnx(scratch: Path) -> None:
    Image.effect_noise((2048, 1024), 60).save(scratch / "frame.png")
    for head in ("danet", "nonlocal"):
        run = trained(scratch / head, 19, f"model.head={head}", "model.encoder=resnet50", "model.width=512")
        run_segkit("export", run, "--out", run / "m.onnx")
        cost = run_segkit("predict", run / "m.onnx", scratch / "frame.png", "--out", run / "out")
        show(f"predict from ONNX, {head} on ResNet-50, 1024x2048", cost)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--block"]:
        sys.exit(one_block(sys.argv[2]))
    print(processor())
    for part in (blocks, check, evaluate, training, large, onnx):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as folder:
                os.environ["SEGKIT_CACHE"] = f"{folder}/cache"
                part(Path(folder))
