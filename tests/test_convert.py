"""What `convert` and the zoo do with files. tests/test_parity.py holds the comparison with mmsegmentation."""

import hashlib
import os
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch
from generated import live_model, save, smooth_image

from segkit.core.errors import InputError
from segkit.models.published import zoo
from segkit.models.published.inert_pickle import load_inert
from segkit.models.published.mmseg_config import parse_literals


class Payload:
    def __init__(self, folder):
        self.folder = folder

    def __reduce__(self):
        return os.mkdir, (str(self.folder),)


@pytest.mark.parametrize("as_zip", [True, False])
def test_a_pickle_that_would_run_code_does_not(tmp_path, as_zip):
    path, proof = tmp_path / "c.pth", tmp_path / "ran"
    torch.save({"hub": Payload(proof), "w": torch.arange(3)}, path, _use_new_zipfile_serialization=as_zip)
    assert load_inert(path)["w"].tolist() == [0, 1, 2]
    assert not proof.exists()
    torch.load(path, weights_only=False)
    assert proof.exists()


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_torchscript_is_refused(tmp_path):
    torch.jit.save(torch.jit.trace(torch.nn.ReLU(), torch.zeros(1)), tmp_path / "c.pth")
    with pytest.raises(InputError, match="TorchScript"):
        load_inert(tmp_path / "c.pth")


def test_config_text_is_parsed_and_not_run(tmp_path):
    text = f"import os\nos.mkdir('{tmp_path}/a')\nb = os.mkdir('{tmp_path}/b')\n"
    text += "model = dict(x=dict(y=[1, -2]), z={'k': None})"
    assert parse_literals(text) == {"b": None, "model": {"x": {"y": (1, -2)}, "z": {"k": None}}}
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("head", "backbone", "named"), [("PSPHead", "ResNetV1c", "PSPHead"), ("FCNHead", "HRNet", "HRNet")]
)
def test_an_unsupported_model_is_refused_by_name(cli, tmp_path, head, backbone, named):
    text = f"model = dict(type='EncoderDecoder', backbone=dict(type='{backbone}'), decode_head=dict(type='{head}'))"
    torch.save({"meta": {"config": text}, "state_dict": {}}, tmp_path / "c.pth")
    assert f"is {named}, which" in cli("convert", tmp_path / "c.pth", "--out", tmp_path / "m.safetensors", status=2)
    assert not (tmp_path / "m.safetensors").exists()


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A folder served on loopback as the zoo."""
    (folder := tmp_path / "server").mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as http:
        threading.Thread(target=http.serve_forever, daemon=True).start()
        monkeypatch.setenv("SEGKIT_ZOO_URL", f"http://127.0.0.1:{http.server_port}")
        monkeypatch.setenv("SEGKIT_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield folder
        http.shutdown()


def test_a_published_model_is_checked_then_cached(cli, server, tmp_path, monkeypatch):
    content = os.urandom(3 << 20)
    served = server / f"model-{hashlib.sha256(content).hexdigest()[:8]}.pth"
    monkeypatch.setattr(zoo, "published", lambda: {"zoo/cityscapes/ccnet_r50": served.name})
    monkeypatch.setattr(zoo, "convert_checkpoint", lambda path: live_model() if path.read_bytes() == content else None)
    command = ("predict", "zoo/cityscapes/ccnet_r50", save(tmp_path / "a.png", smooth_image(20, 20)), "--out", tmp_path)
    assert "could not be downloaded (HTTP Error 404" in cli(*command, status=2)
    served.write_bytes(content[:-1])
    assert "cut short or changed" in cli(*command, status=2)
    assert not list((tmp_path / "cache").iterdir())
    served.write_bytes(content)
    cli(*command)
    served.unlink()
    cli(*command, "--flip")
    assert "Downloading" not in cli.messages


def test_the_zoo_names_the_longest_schedule_plainly():
    models = zoo.published()
    assert len(models) == 64
    assert "ccnet_r50-d8_512x1024_80k_cityscapes" in models["zoo/cityscapes/ccnet_r50"]
    assert "danet_r101-d8_512x512_160k_ade20k" in models["zoo/ade20k/danet_r101"]
    with pytest.raises(InputError, match="Did you mean 'zoo/cityscapes/ccnet_r50'"):
        zoo.fetch("zoo/cityscape/ccnet_r50")
