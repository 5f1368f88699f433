import gc
import os

if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"  # before torch is imported: workers that compete for cores are far slower
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # some tests import ONNX Runtime themselves
os.environ.setdefault("SEGKIT_ENGINE", "onnxruntime")  # OpenVINO would compute in bf16 on some processors
gc.disable()  # importing torch and timm makes no garbage, and looking for it takes a third of their time

import pytest
import torch
from hypothesis import settings

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # before Triton is imported, which timm brings about

from generated import TINY, write_camvid

import segkit
from segkit.cli import main
from segkit.core.errors import InputError
from segkit.runtime.device import Hardware
from segkit.runtime.device_choice import present_devices

gc.freeze()
gc.enable()

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

collect_ignore = ["test_accelerators.py"] if present_devices() == ["cpu"] else []

SLOW_FIXTURES = ("demo", "undisturbed")
"""Each takes a training run to make, so all the tests that use it go to one worker."""


@pytest.hookimpl(tryfirst=True)  # before pytest-xdist reads the groups
def pytest_collection_modifyitems(items):
    for item in items:
        for name in SLOW_FIXTURES:
            if name in item.fixturenames:
                item.add_marker(pytest.mark.xdist_group(name))
                break


@pytest.fixture(scope="session", autouse=True)
def offline_with_own_cache(tmp_path_factory):
    os.environ.update(SEGKIT_CACHE=str(tmp_path_factory.mktemp("cache")), HF_HUB_OFFLINE="1")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=present_devices())
def hardware(request):
    """Each device that is present, in float32."""
    try:
        return Hardware.choose(request.param, "fp32")
    except InputError as refusal:
        pytest.skip(str(refusal))


@pytest.fixture
def cli(capsys):
    """Run a command, require its exit status, and return its output, or on failure its messages."""

    def run(*arguments, status=0):
        capsys.readouterr()
        actual = main([str(argument) for argument in arguments])
        out, run.messages = capsys.readouterr()
        assert actual == status, run.messages
        run.out = out
        return run.messages if status else out

    return run


@pytest.fixture(scope="session")
def camvid(tmp_path_factory):
    return write_camvid(tmp_path_factory.mktemp("camvid"))


@pytest.fixture(scope="session")
def tiny(camvid):
    """A config that trains in a moment, with further overrides."""
    return lambda *overrides: segkit.load_config(
        "camvid/ccnet_r18", [*TINY, "data.zoom=1", f"data.root={camvid}", *overrides]
    )


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The demo recipe's run, on half its schedule."""
    config = segkit.load_config("demo", ["train.steps=150"])
    return segkit.train(config, tmp_path_factory.mktemp("runs") / "demo", device="cpu", precision="fp32")
