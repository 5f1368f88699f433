"""What `convert` and the zoo do with files. tests/test_parity.py holds the comparison with mmsegmentation."""

import dataclasses
import hashlib
import io
import os
import random
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch
from generated import save, smooth_image

import segkit
from segkit.core.errors import InputError
from segkit.io.card import read_card
from segkit.models.published import catalogue, zoo
from segkit.models.published.inert_pickle import load_inert
from segkit.models.published.mmseg_config import parse_literals

NAME = "zoo/cityscapes/fcn_r50"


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


def test_torchscript_is_refused(tmp_path):
    """`torch.load` knows it by this member. torch 2.16 can no longer write such a file."""
    torch.save({}, tmp_path / "c.pth")
    with zipfile.ZipFile(tmp_path / "c.pth", "a") as archive:
        archive.writestr("c/constants.pkl", b"")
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


@pytest.fixture(scope="module")
def published_bytes():
    """A Cityscapes FCN under mmsegmentation's names, in torch's format before zip, with config text of no use."""
    model = segkit.build_model("test_resnet", "fcn", num_classes=19, width=512, aux=False)
    tensors = {
        name.replace("encoder", "backbone").replace("head", "decode_head"): tensor
        for name, tensor in model.state_dict().items()
        if name not in ("mean", "std")
    }
    checkpoint = {"meta": {"config": "model = dict(type='EncodeDecode')"}, "state_dict": tensors}
    torch.save(checkpoint, file := io.BytesIO(), _use_new_zipfile_serialization=False)
    return file.getvalue()


def list_in_zoo(monkeypatch, name, hashed, **changes):
    """Make `name` the only published model, in a file named after the hash of `hashed`. Returns that file's name."""
    file_name = f"model-{hashlib.sha256(hashed).hexdigest()[:8]}.pth"
    row = dataclasses.replace(catalogue.published()[name], path=file_name, **changes)
    for module in (catalogue, zoo):
        monkeypatch.setattr(module, "published", lambda: {name: row})
    return file_name


def test_a_published_model_is_checked_then_cached(cli, server, published_bytes, tmp_path, monkeypatch):
    served = server / list_in_zoo(monkeypatch, NAME, published_bytes, encoder="test_resnet")
    command = ("predict", NAME, save(tmp_path / "a.png", smooth_image(20, 20)), "--out", tmp_path)
    assert "could not be downloaded (HTTP Error 404" in cli(*command, status=2)
    for broken, refusal in [
        (published_bytes[:-1], "not a whole checkpoint"),
        (overwritten(published_bytes, random.Random(0).randbytes(4096)), "it is damaged"),
    ]:
        served.write_bytes(broken)
        assert refusal in cli(*command, status=2)
        assert not list((tmp_path / "cache").iterdir())
    served.write_bytes(published_bytes)
    cli(*command)
    assert cli.messages.count("Downloading http") == 1
    served.unlink()
    cli(*command, "--flip")
    assert "Downloading" not in cli.messages


def overwritten(content, patch):
    middle = len(content) // 2
    return content[:middle] + patch + content[middle + len(patch) :]


def test_a_file_named_after_another_hash_must_arrive_twice_alike(server, published_bytes, monkeypatch):
    served = server / list_in_zoo(monkeypatch, NAME, b"what it was made from", encoder="test_resnet")
    copies = iter([overwritten(published_bytes, bytes(4)), *[published_bytes] * 3])
    download = zoo._download
    monkeypatch.setattr(zoo, "_download", lambda *where: (served.write_bytes(next(copies)), download(*where)))
    with pytest.raises(InputError, match="two downloads of it differ"):
        zoo.fetch(NAME)
    assert zoo.fetch(NAME).is_file()


@pytest.mark.parametrize("known_by", ["name", "content"])
def test_a_file_fetched_by_hand_is_described_by_the_table(cli, published_bytes, tmp_path, monkeypatch, known_by):
    hashed = published_bytes if known_by == "content" else b""
    file_name = list_in_zoo(monkeypatch, "zoo/cityscapes/fcn_r50_769", hashed, encoder="test_resnet")
    path = tmp_path / (file_name if known_by == "name" else "renamed.pth")
    path.write_bytes(published_bytes)
    cli("convert", path, "--out", tmp_path / "m.safetensors")
    assert ("by its name alone" in cli.messages) == (known_by == "name")
    record = read_card(tmp_path / "m.safetensors").record
    assert record["model"]["align_corners"]
    assert (record["test"]["window"], record["test"]["stride"]) == ([769, 769], [513, 513])


def test_one_changed_byte_in_a_zip_checkpoint_is_noticed(tmp_path):
    torch.save(torch.zeros(10_000), path := tmp_path / "c.pth")
    path.write_bytes(overwritten(path.read_bytes(), b"\1"))
    with pytest.raises(InputError, match=r"not a whole checkpoint.*CRC"):
        load_inert(path)


def test_the_zoo_names_the_longest_schedule_plainly():
    models = {name: model.path for name, model in catalogue.published().items()}
    assert len(models) == 64
    assert "ccnet_r50-d8_512x1024_80k_cityscapes" in models["zoo/cityscapes/ccnet_r50"]
    assert "danet_r101-d8_512x512_160k_ade20k" in models["zoo/ade20k/danet_r101"]
    with pytest.raises(InputError, match="Did you mean 'zoo/cityscapes/ccnet_r50'"):
        zoo.fetch("zoo/cityscape/ccnet_r50")
