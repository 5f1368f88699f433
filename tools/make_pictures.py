"""Make the pictures in docs/pictures again, by following docs/tutorial.md.

    python tools/make_pictures.py WORK

The tutorial's commands run in the new folder WORK, which takes some minutes and downloads pretrained weights. Copy what
they print into the tutorial. Given the same WORK again, this only redraws the pictures. Two of them need Chromium.
"""

import argparse
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw
from playwright.sync_api import Page, sync_playwright

import segkit
from segkit.core.labels import LabelSpace
from segkit.data.strays import encode_with_strays
from segkit.io.images import read_image
from segkit.io.masks import read_mask
from segkit.views.drawing import legend
from segkit.views.fonts import font_for

ROOT = Path(__file__).resolve().parents[1]
PICTURES = ROOT / "docs/pictures"
RUN = "runs/villages"


def follow_tutorial(work: Path) -> None:
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text("utf-8"), re.DOTALL)
    for line in "".join(blocks).splitlines():
        print(f"$ {line}", flush=True)
        program, *arguments = shlex.split(line, comments=True)
        if program == "cd":
            work /= arguments[0]
        elif program == "segkit":
            subprocess.run([sys.executable, "-m", "segkit", *arguments], cwd=work, check=True)
        else:
            script, *options = arguments
            subprocess.run([sys.executable, ROOT / script, *options], cwd=work, check=True)


def side_by_side(panels: dict[str, np.ndarray], labels: LabelSpace | None = None) -> np.ndarray:
    """Each panel under its title, and perhaps a legend below them all."""
    columns = []
    for title, panel in panels.items():
        framed = Image.fromarray(np.pad(panel, ((26, 2), (3, 3), (0, 0)), constant_values=255))
        ImageDraw.Draw(framed).text((3, 4), title, "black", font_for(title, 15))
        columns.append(np.asarray(framed))
    row = np.hstack(columns)
    return np.vstack([row, legend(labels, range(len(labels)), row.shape[1])]) if labels else row


def strays_picture() -> np.ndarray:
    """An enlarged mask with an anti-aliased edge and two specks, under each value of `data.strays`."""
    labels = LabelSpace.of(
        ["background", "grey", "white"], [(0, 0, 0), (128, 128, 128), (255, 255, 255)], (0, 128, 255)
    )
    raw = np.zeros((29, 29), np.uint8)
    raw[23:] = 128
    cv2.circle(raw, (12, 9), 6, 255, cv2.FILLED, cv2.LINE_AA)
    raw[3, 25], raw[26, 5] = 200, 20
    panels = {"The mask": np.dstack([raw] * 3)}
    for how in ("nearest", "surrounding", "ignore"):
        classes = encode_with_strays(raw, labels, how)
        panels[how] = np.where(
            classes[..., None] < len(labels), labels.paint(classes), np.array([235, 60, 50], np.uint8)
        )
    return side_by_side({title: panel.repeat(8, 0).repeat(8, 1) for title, panel in panels.items()})


@contextmanager
def in_browser(url: str, height: int) -> Iterator[Page]:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1000, "height": height})
        page.goto(url)
        yield page


def report_picture(work: Path) -> np.ndarray:
    with in_browser((work / RUN / "report.html").as_uri(), height=892) as page:
        return read_image(page.screenshot())


def serving_picture(work: Path) -> np.ndarray:
    command = [sys.executable, "-m", "segkit", "serve", RUN, "--port", "0"]
    with subprocess.Popen(command, cwd=work, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr
            (url,) = re.findall(r"http://\S+", server.stderr.readline())
            with in_browser(url, height=660) as page:
                page.wait_for_selector("#legend li")
                page.set_input_files("#file", work / "new-photos/a.jpg")
                page.hover("#frame")
                return read_image(page.screenshot())
        finally:
            server.terminate()


def save(name: str, pixels: np.ndarray, max_width: int = 1000) -> None:
    picture = Image.fromarray(pixels)
    picture.thumbnail((max_width, picture.height))
    if name.endswith(".png"):
        picture.quantize(128, Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE).save(PICTURES / name, optimize=True)
    else:
        picture.save(PICTURES / name, quality=85, subsampling=0, optimize=True)


def draw_pictures(work: Path) -> None:
    model = segkit.load(work / RUN / "validated.safetensors")  # which has not learnt from the image shown
    labels = model.labels
    name = Path((work / RUN / "held-out.txt").read_text().splitlines()[0]).name
    image = read_image(work / f"villages/images/{name}.jpg")
    mask_file = work / f"villages/masks/{name}.png"
    truth = labels.paint(labels.encode(read_mask(mask_file), mask_file))
    panels = {"Image": image, "Truth": truth, "Prediction": labels.paint(model.predict(image))}
    save("segmentation.jpg", side_by_side(panels, labels))

    overlays = {f"overlays/{path.name}": read_image(path) for path in sorted(work.glob("out/overlays/*.jpg"))}
    save("overlays.jpg", side_by_side(overlays))
    save("augmented.jpg", read_image(work / "sheet.jpg"), max_width=800)
    save("attention.jpg", read_image(next(work.glob("out/attention/*.png"))))
    save("report.png", report_picture(work))
    save("serving.jpg", serving_picture(work))
    save("strays.png", strays_picture())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Make the pictures in docs/pictures again.")
    parser.add_argument("work", metavar="WORK", type=Path, help="a new folder for the tutorial's files")
    work = parser.parse_args().work.resolve()
    if not work.exists():
        work.mkdir(parents=True)
        follow_tutorial(work)
    draw_pictures(work / "runs/tutorial")
