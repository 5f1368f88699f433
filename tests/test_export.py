import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from generated import HEADS, live_weights, smooth_image

import segkit
from segkit.export import export_onnx


@pytest.mark.parametrize(
    ("head", "options"),
    [
        *((head, {"detail": head == "se"}) for head in HEADS),
        ("nonlocal", {"nonlocal_mode": "concatenation", "nonlocal_subsample": True}),
    ],
    ids=str,
)
def test_the_file_gives_torchs_masks_at_other_sizes(cli, tmp_path, head, options):
    weights, path = live_weights(tmp_path / "m.safetensors", head, **options), tmp_path / "out/m.onnx"
    cli("export", weights, "--out", path)
    assert list(path.parent.iterdir()) == [path]
    assert str(Path(segkit.__file__).parent).encode() not in path.read_bytes()
    exported, original = segkit.load(path), segkit.load(weights, precision="fp32")
    session = onnxruntime.InferenceSession(path)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == list("abcde")
    for size in [(1, 1), (7, 90), (133, 61), (256, 320)]:
        image = smooth_image(*size)
        expected = original.predict(image)
        logits = session.run(None, {"image": np.stack([image.transpose(2, 0, 1)] * 3).astype(np.float32) / 255})[0]
        assert (exported.predict(image) == expected).mean() >= 0.999
        assert (logits[2].argmax(0) == expected).mean() >= 0.999
    assert len(np.unique(expected)) > 1
    assert "already exists" in cli("export", weights, "--out", path, status=2)


def test_a_file_that_differs_from_torch_is_not_kept(cli, tmp_path, monkeypatch):
    weights, relu = live_weights(tmp_path / "m.safetensors", "fcn"), torch.nn.ReLU.forward
    monkeypatch.setattr(torch.nn.ReLU, "forward", lambda self, x: relu(self, x) + 0.1 * torch.compiler.is_exporting())
    assert "differs from torch" in cli("export", weights, "--out", tmp_path / "m.onnx", status=2)
    assert not (tmp_path / "m.onnx").exists()


def test_int8_reports_what_evaluate_finds_and_cannot_saturate(demo, tmp_path):
    import onnx

    measured = export_onnx(demo, tmp_path / "m.onnx", int8=True)
    assert measured["miou_int8"] == segkit.evaluate(tmp_path / "m.onnx")["miou"]
    assert measured["miou_fp32"] == pytest.approx(segkit.evaluate(demo, precision="fp32")["miou"], abs=1e-4)
    assert abs(measured["miou_int8"] - measured["miou_fp32"]) < 0.02
    tensors = map(onnx.numpy_helper.to_array, onnx.load(tmp_path / "m.onnx").graph.initializer)
    largest = [np.abs(tensor.astype(int)).max() for tensor in tensors if tensor.dtype == np.int8 and tensor.ndim == 4]
    assert len(largest) > 10
    assert max(largest) <= 64
