"""Uses segkit where only requirements-light.txt is installed. `make test-light` runs it in such an environment."""

import subprocess
import sys
import tarfile
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image

import segkit
import segkit.serving

MOST_MEGABYTES = 400


def command(*arguments, status=0):
    finished = subprocess.run(
        [sys.executable, "-I", "-m", "segkit", *map(str, arguments)], capture_output=True, text=True
    )
    assert finished.returncode == status, finished.stderr
    return finished.stderr


assert not any(map(find_spec, ["torch", "onnx", "scipy", "matplotlib"]))
megabytes = sum(path.lstat().st_size for path in Path(sys.prefix).rglob("*")) / 1e6
print(f"The environment takes {megabytes:.0f} MB.")
assert megabytes < MOST_MEGABYTES

with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch)
    with tarfile.open(Path(__file__).with_name("format-1-detail.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    model, image = folder / "model.onnx", folder / "data/val/val0.png"
    probabilities = segkit.load(model).probabilities(image)
    np.testing.assert_allclose(probabilities[:, ::8, ::8], np.load(folder / "probabilities.npy"), atol=1e-5)

    command("predict", model, image, "--out", folder / "out", "--areas", "csv", "--confidence")
    assert np.array_equal(Image.open(folder / "out/masks/val0.png"), probabilities.argmax(0))
    assert (folder / "out/overlays/val0.jpg").is_file()
    command("predict", model, image, "--out", folder / "shrunk", "--rescale", 0.5)
    assert "pip install rasterio" in command(
        "predict", model, image, "--out", folder / "out", "--objects", "csv", status=2
    )
    assert "pip install ." in command("predict", folder / "run", image, "--out", folder / "out", status=2)
print("The light install works.")
