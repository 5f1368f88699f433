"""Files of format version 1 keep opening.

format-1.tar.xz was written by segkit 0.1.0 and is never made again: generated data, a run stopped after step 2 of 4,
its ONNX export, and the probabilities that 0.1.0 gave. Each tensor repeats a few values, so that it compresses.
format-1-custom.tar.xz is such a run on a COCO folder with no validation split, overlapping objects and an unused
category, which 0.1.0 read otherwise than a new run would.
"""

import tarfile
from pathlib import Path

import numpy as np
import pytest
from generated import metrics
from safetensors.numpy import load_file

import segkit


@pytest.fixture
def stored(tmp_path):
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


@pytest.mark.parametrize("model", ["run", "run/last.safetensors", "model.onnx"])
def test_a_model_gives_what_it_gave(stored, model):
    actual = segkit.load(stored / model, precision="fp32").probabilities(stored / "data/val/val0.png")
    np.testing.assert_allclose(actual[:, ::8, ::8], np.load(stored / "probabilities.npy"), atol=1e-4)


def test_a_stopped_run_goes_on_as_it_would_have(stored, cli):
    cli("train", stored / "run", "--resume", "--data", stored / "data", "--device=cpu", "--precision=fp32")
    expected = np.load(stored / "continued.npz")
    # OpenCV's rounding of the crops varies with its build and the processor, and moves these losses by 0.2%. It moves
    # the bias by 2e-5, where losing the optimiser's state would move it by 3e-3.
    assert [line["loss"] for line in metrics(stored / "run")[2:]] == pytest.approx(expected["losses"], rel=5e-3)
    np.testing.assert_allclose(
        load_file(stored / "run/last.safetensors")["head.classifier.bias"], expected["bias"], atol=1e-4
    )
    assert (stored / "run/report.html").stat().st_size


@pytest.mark.parametrize("folder", ["images", "renamed"])
def test_a_run_on_a_custom_folder_keeps_its_table_and_its_held_out_images(tmp_path, cli, folder):
    with tarfile.open(Path(__file__).with_name("format-1-custom.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")

    def scored():
        return {row["name"]: row["pixels"] for row in segkit.evaluate(tmp_path / "run")["classes"]}

    (tmp_path / "data/images").rename(tmp_path / "data" / folder)
    assert scored() == {"background": 140, "things": 0, "tile": 8, "wall": 108}
    (tmp_path / "data" / folder).rename(tmp_path / "data/images")
    for _ in range(2):  # the second time, from what this release stored
        cli("train", tmp_path / "run", "--resume", "--device=cpu", "--precision=fp32")
        assert scored() == {"background": 140, "things": 0, "tile": 8, "wall": 108}
    assert [line["step"] for line in metrics(tmp_path / "run")] == [1, 2, 3, 4]
