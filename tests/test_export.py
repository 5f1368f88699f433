import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from generated import HEADS, live_weights, smooth_image
from graphs import small_onnx
from segmentation_models_pytorch.decoders.pspnet.decoder import PSPBlock
from timm.layers import Conv2dSame
from timm.layers.pool2d_same import MaxPool2dSame

import segkit
from segkit.config import ModelConfig
from segkit.core.labels import LabelSpace
from segkit.core.spec import ModelSpec
from segkit.export import export_onnx
from segkit.export.check import check_whole_path, generated_images
from segkit.export.int8 import quantise
from segkit.inference.networks.onnx import import_onnxruntime
from segkit.models.baselines import replace_pyramid_pooling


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


def test_a_file_that_would_give_other_masks_than_predict_is_refused(tmp_path):
    path = small_onnx(tmp_path / "m.onnx", {"test": {"scales": [1.5]}})
    predictor = segkit.load(path)
    images = list(generated_images(predictor.spec))
    assert check_whole_path(onnx.load(path), predictor, images) > 0.995
    with pytest.raises(segkit.InputError, match="same class from ONNX as from `segkit predict` on only"):
        check_whole_path(onnx.load(path), segkit.load(path, scales=[1]), images)


class Endless(torch.nn.Conv2d):
    def forward(self, x):
        while torch.compiler.is_exporting():
            pass
        return super().forward(x)


def test_an_export_that_would_never_end_is_refused(tmp_path):
    with pytest.raises(segkit.InputError, match=r"not exported Endless in 0\.5 seconds.*--time-limit"):
        export_onnx(Endless(3, 2, 1), tmp_path / "m.onnx", time_limit=0.5)
    assert not (tmp_path / "m.onnx").exists()
    assert not torch.compiler.is_exporting()


class SamePadding(torch.nn.Sequential):
    """The layers of timm's `tf_` encoders, and PSPNet's pooling."""

    def __init__(self):
        strided = [Conv2dSame(3, 3, kernel_size, stride=2) for kernel_size in (3, 5, 1, 3)]
        pyramid = torch.nn.Sequential(PSPBlock(3, 3, pool_size=3))
        replace_pyramid_pooling(pyramid)
        super().__init__(*strided, MaxPool2dSame(3, 2), pyramid, torch.nn.Conv2d(3, 2, 1))


def test_same_padding_and_pyramid_pooling_export_for_any_size(tmp_path):
    assert export_onnx(SamePadding(), tmp_path / "m.onnx")["agreement"] > 0.999


class OtherInExport(torch.nn.Conv2d):
    def forward(self, x):
        return super().forward(x) + 0.1 * torch.compiler.is_exporting()


def test_a_file_that_differs_from_torch_is_not_kept(tmp_path):
    with pytest.raises(segkit.InputError, match="differs from torch"):
        export_onnx(OtherInExport(3, 2, 1), tmp_path / "m.onnx")
    assert not (tmp_path / "m.onnx").exists()


def test_int8_reports_what_evaluate_finds_and_cannot_saturate(demo, tmp_path):
    measured = export_onnx(demo, tmp_path / "m.onnx", int8=True)
    assert measured["own_images"] == 3
    assert measured["miou_int8"] == segkit.evaluate(tmp_path / "m.onnx")["miou"]
    assert measured["miou_fp32"] == pytest.approx(segkit.evaluate(demo, precision="fp32")["miou"], abs=1e-4)
    assert abs(measured["miou_int8"] - measured["miou_fp32"]) < 0.02
    tensors = map(onnx.numpy_helper.to_array, onnx.load(tmp_path / "m.onnx").graph.initializer)
    largest = [np.abs(tensor.astype(int)).max() for tensor in tensors if tensor.dtype == np.int8 and tensor.ndim == 4]
    assert len(largest) > 10
    assert max(largest) <= 64


def test_int8_keeps_a_transformers_small_activations_beside_its_huge_ones():
    rng = np.random.default_rng(0)
    shapes = {"stem": (8, 3, 3, 3), "widen": (8, 32), "narrow": (32, 8)}
    weights = {name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    weights["widen"][:, 0] *= 1000
    weights["narrow"][0] = 0
    network = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 18]>
        mlp (float[1,3,10,10] image) => (float[1,8,8,8] logits) {
            [stem] tokens = Conv(image, stem)
            [widen] hidden = MatMul(tokens, widen)
            [narrow] logits = MatMul(hidden, narrow)
        }""")
    network.graph.initializer.extend(onnx.numpy_helper.from_array(values, name) for name, values in weights.items())
    spec = ModelSpec(architecture=ModelConfig(encoder="vit_small_patch14_dinov2"), labels=LabelSpace.of(["a", "b"]))
    image = rng.random((1, 3, 10, 10), np.float32)
    quantised = quantise(network, spec, iter([image]))
    assert "MatMulInteger" in [node.op_type for node in quantised.graph.node]
    sessions = (import_onnxruntime().InferenceSession(graph.SerializeToString()) for graph in (network, quantised))
    expected, actual = (session.run(None, {"image": image})[0] for session in sessions)
    assert np.abs(actual - expected).mean() < 0.05 * expected.std()
