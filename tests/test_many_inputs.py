"""Small images share a call of the network, and under torchrun each file goes to one process."""

import json

import numpy as np
import pytest
from generated import finish, save, smooth_image, start
from graphs import small_onnx
from PIL import Image

import segkit
from segkit.inference.networks.onnx import OnnxNetwork

SIZES = [(24, 32)] * 5 + [(30, 20)] * 2 + [(400, 400)] * 2


@pytest.fixture
def folder(tmp_path):
    for number, size in enumerate(SIZES):
        save(tmp_path / f"in/{number}.png", smooth_image(*size, seed=number))
    (tmp_path / "in/2-broken.png").write_bytes((tmp_path / "in/2.png").read_bytes()[:-60])
    return tmp_path / "in"


@pytest.fixture
def batch_sizes(monkeypatch):
    sizes, call = [], OnnxNetwork.__call__
    monkeypatch.setattr(OnnxNetwork, "__call__", lambda self, images: sizes.append(len(images)) or call(self, images))
    return sizes


def test_a_folder_goes_in_batches_and_each_image_gets_its_own_results(folder, tmp_path, cli, batch_sizes):
    path = small_onnx(tmp_path / "m.onnx")
    assert "2-broken.png" in cli("predict", path, folder, "--out", tmp_path / "out", "--confidence", status=2)
    assert batch_sizes == [5, 2, 1, 1]
    for number in range(len(SIZES)):
        alone = segkit.load(path).predict_with_confidence(folder / f"{number}.png")
        for kind, expected in zip(["masks", "confidence"], alone, strict=True):
            assert (np.asarray(Image.open(tmp_path / f"out/{kind}/{number}.png")) == expected).mean() > 0.999


@pytest.mark.parametrize("options", [{}, {"flip": True, "scales": [1, 1.5]}, {"window": 16}, {"threshold": 0.7}])
def test_a_list_gives_what_each_image_gives_alone(tmp_path, batch_sizes, options):
    model = segkit.load(small_onnx(tmp_path / "m.onnx", classes=2), **options)
    images = [smooth_image(*size, seed=number) for number, size in enumerate(SIZES[:7])]
    images[1] = np.zeros_like(images[1])
    masks = model.predict(iter(images))
    assert max(batch_sizes) >= 5
    for image, mask in zip(images, masks, strict=True):
        assert (mask == model.predict(image)).mean() > 0.999 or not image.any()


SPY = """
import os
from segkit.inference.outputs import Output

def write(self, *arguments, write=Output.write):
    with open(os.path.dirname(__file__) + "/written-" + os.environ["RANK"], "a") as log:
        print(self.path.name, file=log)
    return write(self, *arguments)

Output.write = write
"""


def test_two_processes_share_the_files_and_the_first_reports_on_all(folder, tmp_path, cli):
    path = small_onnx(tmp_path / "m.onnx")
    (spy := tmp_path / "spy.py").write_text(SPY)
    command = ["predict", path, folder, "--masks-only", "--areas", "json", "--out"]
    messages = finish(start(*command, tmp_path / "two", "--plugin", spy, processes=2), status=1)
    assert messages.count("9 of 10 images are in") == messages.count("2-broken.png cannot be read") == 1

    shares = [(tmp_path / f"written-{rank}").read_text().split() for rank in range(2)]
    assert sorted(shares[0] + shares[1]) == [f"{number}.png" for number in range(len(SIZES))]
    assert min(map(len, shares)) == 4
    cli(*command, tmp_path / "one", status=2)
    assert json.loads((tmp_path / "two/areas.json").read_text()) == json.loads(
        (tmp_path / "one/areas.json").read_text()
    )
