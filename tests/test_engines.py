"""Which engine runs an ONNX file, and that none reports to its maker."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from generated import smooth_image
from graphs import small_network, small_onnx
from test_stored_formats import unpack

import segkit
from segkit.export.int8 import quantise
from segkit.export.whole_path import with_whole_path
from segkit.inference.networks import engines
from segkit.inference.networks.onnx import CPU, CUDA, OnnxNetwork
from segkit.inference.networks.openvino import OpenVinoNetwork


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.delenv("SEGKIT_ENGINE")
    return small_onnx(tmp_path / "m.onnx", {"data": {"zoom": 1.2}})


def test_openvino_is_used_for_bf16_and_int8_unless_another_is_asked_for(model, monkeypatch):
    monkeypatch.setattr(engines.platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(engines, "has_bf16", lambda: True)
    assert type(segkit.load(model).network) is OpenVinoNetwork
    assert type(segkit.load(model, precision="fp32").network) is OnnxNetwork

    monkeypatch.setattr(engines, "has_bf16", lambda: False)
    assert type(segkit.load(model).network) is OnnxNetwork
    card = segkit.load(model).network.card
    crops = iter([np.random.default_rng(0).random((1, 3, 16, 16), np.float32)])
    onnx.save(with_whole_path(quantise(small_network(3, 5), card.spec, crops), card), model)
    assert type(segkit.load(model).network) is OpenVinoNetwork
    monkeypatch.setenv("SEGKIT_ENGINE", "onnxruntime")
    assert type(segkit.load(model).network) is OnnxNetwork

    monkeypatch.setattr(engines, "find_spec", lambda name: None)
    monkeypatch.setenv("SEGKIT_ENGINE", "auto")
    assert type(segkit.load(model).network) is OnnxNetwork
    for engine, message in [("openvino", "pip install openvino"), ("tensorrt", "one of auto, onnxruntime, openvino")]:
        monkeypatch.setenv("SEGKIT_ENGINE", engine)
        with pytest.raises(segkit.InputError, match=message):
            segkit.load(model)


def test_openvino_gives_what_onnx_runtime_gives_from_several_threads(model, monkeypatch):
    images = [smooth_image(40 + seed, 90 - seed, seed) for seed in range(12)]
    results = {}
    for engine in ("onnxruntime", "openvino"):
        monkeypatch.setenv("SEGKIT_ENGINE", engine)
        with ThreadPoolExecutor(4) as pool:
            results[engine] = list(pool.map(segkit.load(model, precision="fp32").probabilities, images))
    for actual, expected in zip(*results.values(), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_openvino_runs_a_released_file(tmp_path, monkeypatch):
    monkeypatch.setenv("SEGKIT_ENGINE", "openvino")
    stored = unpack("format-1-detail", tmp_path)
    actual = segkit.load(stored / "model.onnx", precision="fp32").probabilities(stored / "data/val/val0.png")
    np.testing.assert_allclose(actual[:, ::8, ::8], np.load(stored / "probabilities.npy"), atol=1e-5)


@pytest.mark.parametrize("content", [b"", b"not a model", slice(0, -200)], ids=["empty", "text", "cut off"])
def test_a_file_that_is_no_model_is_named(model, content):
    model.write_bytes(content if isinstance(content, bytes) else model.read_bytes()[content])
    with pytest.raises(segkit.InputError, match=r"m\.onnx (is not a whole ONNX file|was not written by segkit)"):
        segkit.load(model)


def test_neither_engine_starts_its_telemetry(model, tmp_path):
    """OpenVINO's client is replaced by one that only leaves a file. ONNX Runtime's would store an id in the home."""
    client, home = tmp_path / "site/openvino_telemetry", tmp_path / "home"
    client.mkdir(parents=True)
    home.mkdir()
    (client / "__init__.py").write_text(f"open({str(home / 'imported')!r}, 'w')\nraise ImportError")
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    environment |= {"HOME": str(home), "XDG_CACHE_HOME": str(home)}
    environment["PYTHONPATH"] = os.pathsep.join([str(client.parent), *sys.path])
    script = """
import os, sys, numpy, segkit

def stop_before_it_could_report(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"

sys.addaudithook(stop_before_it_could_report)
for os.environ["SEGKIT_ENGINE"] in ("openvino", "onnxruntime"):
    segkit.load(sys.argv[1]).predict(numpy.zeros((8, 8, 3), "uint8"))
"""
    subprocess.run([sys.executable, "-c", script, model], env=environment, check=True)
    assert not list(home.iterdir())
    subprocess.run([sys.executable, "-c", "import openvino"], env=environment, check=True)
    assert (home / "imported").exists()


def test_a_signal_does_not_crash_after_another_thread_has_dropped_an_openvino_model(model):
    script = """
import gc, signal, sys, threading, segkit
loaded = [segkit.load(sys.argv[1])]
other = threading.Thread(target=lambda: (loaded.clear(), gc.collect()))
other.start()
other.join()
signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
signal.raise_signal(signal.SIGTERM)
"""
    environment = os.environ | {"SEGKIT_ENGINE": "openvino"}
    assert subprocess.run([sys.executable, "-c", script, model], env=environment).returncode == 7


class PretendGpu:
    """ONNX Runtime's GPU package: it lists CUDA, and goes on with the CPU if that fails to start."""

    def __init__(self, monkeypatch, starts):
        self.asked = []
        real_session = onnxruntime.InferenceSession

        def session(model, options, providers):
            self.asked.append(providers)
            real = real_session(model, options, providers=[CPU])
            real.get_providers = lambda: [CUDA, CPU] if starts and providers != [CPU] else [CPU]
            return real

        monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CUDA, CPU])
        monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)
        monkeypatch.setattr(onnxruntime, "InferenceSession", session)


@pytest.mark.parametrize(
    ("device", "local_rank", "number"), [("auto", 0, 0), ("cuda:2", 0, 2), ("auto", 1, 1), ("cuda", 3, 3)]
)
def test_a_gpu_comes_first_and_each_process_takes_its_own(model, monkeypatch, device, local_rank, number):
    gpu = PretendGpu(monkeypatch, starts=True)
    monkeypatch.setenv("LOCAL_RANK", str(local_rank))
    assert segkit.load(model, device=device).network.device == f"cuda:{number}"
    ((provider, options), fallback) = gpu.asked[0]
    assert (provider, options["device_id"], fallback) == (CUDA, number, CPU)
    assert segkit.load(model, device="cpu").network.device == "cpu"


def test_a_gpu_that_cannot_be_used_is_never_passed_over_in_silence(model, monkeypatch, capsys):
    with pytest.raises(segkit.InputError, match="onnxruntime-gpu"):
        segkit.load(model, device="cuda")
    PretendGpu(monkeypatch, starts=False)
    with pytest.raises(segkit.InputError, match=r"could not start the GPU.*--device cpu"):
        segkit.load(model, device="cuda")
    assert segkit.load(model).network.device == "cpu"
    assert "could not start the GPU" in capsys.readouterr().err
    for options in [{"device": "mps"}, {"precision": "fp16"}]:
        with pytest.raises(segkit.InputError, match=f"--{next(iter(options))}"):
            segkit.load(model, **options)
