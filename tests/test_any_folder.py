"""For any layout, names, encoding and stray pixels, `check` gives the true counts, or offers a reading that does."""

import tempfile
from pathlib import Path

import numpy as np
from generated import save
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scenes import at_once, check, counts, scene, with_text

FOLDERS = [
    ("images/", "masks/"),
    ("{split}/raw/", "{split}/drawn/"),
    ("Set 1/img/{split}/", "Set 1/GT/{split}/"),
    ("{split}/", "{split}_lab/"),
    ("p{case}/", "p{case}/"),
    ("", ""),
]
IDS = ["{n}", "{n:04}", "tile_{case}_{n}", "Bild ü {n}", "{word}"]
AFFIXES = [
    ("{}", "{}"),
    ("{}", "{}_mask"),
    ("{}_sat", "{}_lab"),
    ("{}_0000", "{}"),
    ("im-{}", "gt-{}"),
    ("{}", "outline.{}"),
]
WORDS = ["ash", "birch", "cedar", "elm", "fir", "larch", "maple", "oak", "pine"]
HUES = np.array([(0, 0, 0), (250, 10, 10), (20, 200, 90)], np.uint8)


def own_palette(mask, rng):
    order = rng.permutation(3)
    image = Image.fromarray(np.argsort(order).astype(np.uint8)[mask])
    image.putpalette(HUES[order].tobytes())
    return image


ENCODINGS = {
    "numbers": lambda mask, rng: mask.copy(),
    "from one": lambda mask, rng: mask + 1,
    "spread": lambda mask, rng: np.uint8([0, 127, 255])[mask],
    "uneven": lambda mask, rng: np.uint8([0, 255, 76])[mask],
    "white": lambda mask, rng: np.uint8([0, 255, 1])[mask],
    "two ways": lambda mask, rng: np.uint8([0, 1, 2] if rng.random() < 0.5 else [0, 128, 255])[mask],
    "16 bits": lambda mask, rng: mask.astype(np.uint16) * 20_000,
    "grey as colour": lambda mask, rng: np.dstack([mask * 100] * 3),
    "colours": lambda mask, rng: HUES[mask],
    "palettes": own_palette,
    "layer": lambda mask, rng: np.uint8([(0, 0, 0, 0), (0, 0, 0, 255), (0, 90, 255, 255)])[mask],
}


@settings(max_examples=80)
@given(
    folders=st.sampled_from(FOLDERS),
    id=st.sampled_from(IDS),
    affixes=st.sampled_from(AFFIXES),
    extension=st.sampled_from([".jpg", ".JPEG", ".bmp", ".tif"]),
    encoding=st.sampled_from(list(ENCODINGS)),
    classes=st.integers(2, 3),
    images=st.integers(4, 9),
    strays=st.lists(st.tuples(st.integers(0, 3), st.integers(0, 255), st.integers(1, 5)), max_size=4),
    has_list=st.booleans(),
)
def test_it_never_passes_with_others(folders, id, affixes, extension, encoding, classes, images, strays, has_list):
    rng, truth = np.random.default_rng(images), np.zeros(classes, int)
    masks = [scene(n)[1].clip(0, classes - 1) for n in range(images)]
    encoded = [ENCODINGS[encoding](mask, rng) for mask in masks]
    in_use = {0, 1, 2, 3, 128, 255, *np.unique([np.asarray(raw) for raw in encoded]).tolist()}
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        for n, (mask, raw) in enumerate(zip(masks, encoded, strict=True)):
            # A stray that has a class's value is that class, for anyone.
            for place, (number, value, length) in enumerate(strays):
                if number == n and value not in in_use and isinstance(raw, np.ndarray):
                    raw[-1, 10 * place :][:length] = value if raw.shape[2:] != (4,) else (value, 7, 7, 255)
            fields = {"n": n, "case": n // 2, "word": WORDS[n], "split": "val" if n == 1 else "train"}
            image, label = (
                (folder + affix.format(id)).format(**fields) for folder, affix in zip(folders, affixes, strict=True)
            )
            save(root / (image + extension), scene(n)[0])
            save(root / f"{label}.png", raw)
            truth += np.bincount(mask.ravel())
        if has_list:
            with_text(root, "classes.txt", "\n".join(["background", "one", "two"][:classes]))

        report = check(root)
        if report["status"]:
            right = [own for own in report["readings"] if "classes" in own and counts(own) == truth.tolist()]
            assert right, report["said"]
            report = at_once(root, *right[0]["overrides"])
        assert (counts(report), report["ignored_pixels"]) == (truth.tolist(), 0), report["said"]
