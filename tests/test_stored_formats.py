"""Files of format version 1 keep opening, and those of a later segkit say so.

format-1.tar.xz was written by segkit 0.1.0 and is never made again: generated data, a run stopped after step 2 of 4,
its ONNX export, and the probabilities that 0.1.0 gave. Each tensor repeats a few values, so that it compresses.
format-1-detail.tar.xz is the same from commit 855b890, with model.detail, Muon and a zoom of 2.
format-1-custom.tar.xz is such a run on a COCO folder with no validation split, overlapping objects and an unused
category, which 0.1.0 read otherwise than a new run would.
"""

import json
import subprocess
import sys
import tarfile
from pathlib import Path

import cv2
import numpy as np
import pytest
from generated import live_weights, metrics, smooth_image
from PIL import Image
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import segkit


def unpack(name, folder):
    with tarfile.open(Path(__file__).with_name(f"{name}.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture
def stored(tmp_path):
    return unpack("format-1", tmp_path)


@pytest.mark.parametrize("archive", ["format-1", "format-1-detail"])
@pytest.mark.parametrize("model", ["run", "run/last.safetensors", "model.onnx"])
def test_a_model_gives_what_it_gave(tmp_path, archive, model):
    stored = unpack(archive, tmp_path)
    actual = segkit.load(stored / model, precision="fp32").probabilities(stored / "data/val/val0.png")
    np.testing.assert_allclose(actual[:, ::8, ::8], np.load(stored / "probabilities.npy"), atol=1e-5)
    assert segkit.evaluate(stored / model, data=stored / "data")["images"] == 1


def test_a_stopped_run_with_muon_goes_on_as_it_would_have_in_the_new_format(tmp_path, cli):
    run = unpack("format-1-detail", tmp_path) / "run"
    before = load_file(run / "last.safetensors")
    cli("train", run, "--resume", "--data", tmp_path / "data", "--device=cpu", "--precision=fp32")
    expected, after = dict(np.load(tmp_path / "continued.npz")), load_file(run / "last.safetensors")
    assert [line["loss"] for line in metrics(run)[2:]] == pytest.approx(expected.pop("losses"), rel=1e-3)
    for name, wanted in expected.items():  # one is AdamW's, and one Muon's
        assert np.linalg.norm(after[name] - wanted) < 0.03 * np.linalg.norm(before[name] - wanted)
    assert card_of(run / "last.safetensors")["version"] == 2
    assert (run / "config.yaml").read_text().startswith("# segkit run, format 2\n")


def card_of(path):
    with safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["segkit"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda card: card.update(version=3, spec="anything"), "format 3, from a later segkit. Upgrade"),
        (lambda card: card["spec"].update(stretch=[1, 99]), "stretch=.*Upgrade"),
        (lambda card: card["spec"]["architecture"].update(decoder="full"), "architecture.decoder=.*Upgrade"),
        (lambda card: card["spec"]["architecture"].update(output_stride=4), "output_stride=4.*Upgrade"),
        (lambda card: card["spec"].pop("labels"), "damaged"),
        (lambda card: card["spec"]["architecture"].update(pretrained=True), None),
        (lambda card: card["config"]["train"].update(optimizer="lion", teacher="x"), None),
    ],
)
def test_a_later_model_says_upgrade_unless_only_its_training_is_new(tmp_path, change, message):
    card = card_of(path := live_weights(tmp_path / "m.safetensors"))
    change(card)
    save_file(load_file(path), later := tmp_path / "later.safetensors", {"segkit": json.dumps(card)})
    if message:
        with pytest.raises(segkit.InputError, match=message):
            segkit.load(later)
    else:
        image = smooth_image(30, 40)
        assert np.array_equal(segkit.load(later).probabilities(image), segkit.load(path).probabilities(image))


@pytest.mark.parametrize(("old", "new"), [("format 1", "format 3"), ("\ntrain:\n", "\ntrain:\n  novelty: null\n")])
def test_a_later_run_says_upgrade_and_is_left_alone(stored, cli, old, new):
    config = stored / "run/config.yaml"
    config.write_text(text := config.read_text().replace(old, new))
    for command in (["train", "--resume"], ["evaluate"], ["report"], ["recipes"]):
        said = cli(command[0], stored / "run", *command[1:], status=2)
        assert "Upgrade segkit" in said and "unknown key" not in said
    assert config.read_text() == text


WITHOUT_TORCH = """
import sys
sys.modules.update(dict.fromkeys(["torch", "timm", "onnx", "scipy", "fcntl", "grp", "pwd", "resource", "termios"]))
import segkit.cli
model, image, out = sys.argv[1:]
assert segkit.cli.main(["predict", model, image, "--out", out, "--flip", "--confidence", "--areas", "csv"]) == 0
assert segkit.cli.main(["evaluate", model, "--data", image + "/.."]) == 0
segkit.load(model).predict(image + "/val0.png")._repr_png_()
"""


def test_an_onnx_file_predicts_without_torch_or_posix(stored):
    arguments = [stored / "model.onnx", stored / "data/val", stored / "out"]
    subprocess.run([sys.executable, "-c", WITHOUT_TORCH, *arguments], check=True)
    expected = segkit.load(stored / "run", precision="fp32", flip=True).predict(stored / "data/val/val0.png")
    assert (np.array(Image.open(stored / "out/masks/val0.png")) == expected).mean() > 0.999


def test_a_file_that_needs_a_missing_package_is_named_and_the_rest_are_written(stored, cli, monkeypatch):
    cv2.imwrite(str(stored / "data/val/deep.png"), smooth_image(30, 40).astype(np.uint16) * 257)
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    said = cli("predict", stored / "model.onnx", stored / "data/val", "--out", stored / "out", status=2)
    assert "deep.png needs imagecodecs" in said and "pip install imagecodecs" in said
    assert (stored / "out/masks/val0.png").exists()


QUICK_START = """
import sys, segkit.cli
assert segkit.cli.main() == 0
assert "timm" in sys.modules and not {"torch._dynamo", "huggingface_hub"} & set(sys.modules)
"""


def test_the_command_predicts_from_weights_without_importing_torchs_compiler(stored):
    arguments = [
        "predict",
        stored / "run",
        stored / "data/val",
        "--out",
        stored / "out",
        "--precision=fp32",
        "--device=cpu",
    ]
    subprocess.run([sys.executable, "-c", QUICK_START, *arguments], check=True)
    expected = segkit.load(stored / "run", precision="fp32").predict(stored / "data/val/val0.png")
    assert (np.array(Image.open(stored / "out/masks/val0.png")) == expected).mean() > 0.999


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
    unpack("format-1-custom", tmp_path)

    def scored():
        return {row["name"]: row["pixels"] for row in segkit.evaluate(tmp_path / "run")["classes"]}

    (tmp_path / "data/images").rename(tmp_path / "data" / folder)
    assert scored() == {"background": 140, "things": 0, "tile": 8, "wall": 108}
    (tmp_path / "data" / folder).rename(tmp_path / "data/images")
    for _ in range(2):  # the second time, from what this release stored
        cli("train", tmp_path / "run", "--resume", "--device=cpu", "--precision=fp32")
        assert scored() == {"background": 140, "things": 0, "tile": 8, "wall": 108}
    assert [line["step"] for line in metrics(tmp_path / "run")] == [1, 2, 3, 4]
