"""Small folders of generated scenes, and `segkit check` on them as a user would run it."""

import contextlib
import io
import json

import numpy as np
from generated import save

from segkit.cli import main

COUNT, SIDE = 8, 48
COLORS = np.array([(0, 0, 0), (255, 0, 0), (0, 0, 255)], np.uint8)
THREE = [COUNT * pixels for pixels in (1864, 240, 200)]
"""The pixels of the three classes in COUNT scenes."""
TWO = [THREE[0], THREE[1] + THREE[2]]


def boxes(number):
    """Class, left, top, right and bottom. The two lie apart, on either side, and one may touch the border."""
    rng = np.random.default_rng(number)
    (first, second), (upper, lower) = rng.integers(0, 26, 2).tolist(), rng.integers(0, 8, 2).tolist()
    return [(1, first, 2 + upper, first + 20, 14 + upper), (2, second, 27 + lower, second + 20, 37 + lower)]


def scene(number):
    rng = np.random.default_rng(number)
    photo, mask = rng.integers(30, 70, (SIDE, SIDE, 3), np.uint8), np.zeros((SIDE, SIDE), np.uint8)
    for label, left, top, right, bottom in boxes(number):
        mask[top:bottom, left:right] = label
    return photo + COLORS[mask] // 2, mask


def pairs(root, encode=lambda n, mask: mask, image="images/{n}.png", label="masks/{n}.png", numbers=None, **options):
    for n in range(COUNT) if numbers is None else numbers:
        photo, mask = scene(n)
        names = {"n": n, "kind": ("dent", "stain")[n % 2], "hash": f"{n * 0x9E3779B97F4A7C15A1B2C3D4E5 + 7:032x}"}
        if image:
            path = root / image.format(**names)
            save(path, photo, **({} if path.suffix else {"format": "PNG"}))
        if label:
            path = root / label.format(**names)
            save(path, encode(n, mask), **(options if path.suffix else {"format": "PNG"}))
    return root


def white(n, mask):
    return np.uint8(255) * (mask > 0)


def with_text(root, name, text):
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    (root / name).write_text(text if isinstance(text, str) else json.dumps(text))
    return root


def check(root, *keys):
    """The JSON, with the exit status and the messages."""
    out, messages = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(messages):
        status = main(["check", "custom", "--data", str(root), "--json", *keys])
    return json.loads(out.getvalue()) | {"status": status, "said": messages.getvalue()}


def counts(report):
    return sorted((row["pixels"] for row in report["classes"] if row["pixels"]), reverse=True)


def by_name(report):
    return {row["name"]: row["pixels"] for row in report["classes"]}


def at_once(root, *keys):
    report = check(root, *keys)
    assert report["status"] == 0, report["said"]
    return report


def offered(root, *keys):
    """What each reading gives when its keys are added. Every one must get past the stop."""
    report = check(root, *keys)
    assert report["status"] == 2, report["said"]
    return [at_once(root, *keys, *reading["overrides"]) for reading in report["readings"]]
