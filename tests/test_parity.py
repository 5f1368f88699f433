"""Against mmsegmentation itself, on checkpoints that it wrote. `make parity` installs it and runs these."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import peer
import pytest
import torch
import yaml
from generated import save, smooth_image
from PIL import Image
from test_convert import list_in_zoo, server  # noqa: F401

import segkit
from segkit.config import differences, parse_config
from segkit.models.published import catalogue, zoo
from segkit.models.published.mmseg_config import parse_literals, translate
from segkit.models.weights import load_weights

pytestmark = [pytest.mark.parity, pytest.mark.filterwarnings("ignore")]

ADE20K = "4xb4-160k_ade20k-512x512"
WINDOWED = "4xb2-80k_cityscapes-769x769"


@pytest.fixture(autouse=True)
def mmsegmentation():
    peer.activate()


def converted(cli, settings, folder):
    theirs = peer.build(settings)
    cli("convert", peer.save(theirs, settings, folder / "c.pth"), "--out", folder / "m.safetensors")
    return theirs, folder / "m.safetensors"


def through_pipeline(model, pipeline, image_path):
    from mmcv.transforms import Compose
    from mmengine.dataset import pseudo_collate

    with torch.no_grad():
        batch = pseudo_collate([Compose(pipeline)({"img_path": str(image_path)})])
        return model.test_step(batch)[0]


def plain_pipeline(*steps):
    return [{"type": "LoadImageFromFile"}, *steps, {"type": "PackSegInputs"}]


def assert_same_mask(ours, theirs):
    mask = theirs.pred_sem_seg.data.squeeze().numpy()
    assert len(np.unique(mask)) > 3
    assert (ours == mask).mean() >= 0.999


@pytest.mark.parametrize(
    ("head", "options"),
    [
        *((head, {}) for head in peer.HEADS),
        ("ccnet", {"recurrence": 1, "align_corners": True}),
        *(("nonlocal", {"mode": mode}) for mode in ("gaussian", "dot_product", "concatenation")),
        ("nonlocal", {"use_scale": False}),
    ],
    ids=str,
)
def test_logits_and_masks(cli, tmp_path, head, options):
    settings, image = peer.config(head), smooth_image(*((259, 301) if not options else (97, 131)))
    settings.model.decode_head.update(options)
    theirs, path = converted(cli, settings, tmp_path)
    result = through_pipeline(theirs, plain_pipeline(), save(tmp_path / "a.png", image))
    predictor = segkit.load(path, device="cpu", precision="fp32")
    assert_same_mask(predictor.predict(image), result)
    with torch.no_grad():
        for model in (load_weights(path)[0], predictor.network.model):
            logits = model(torch.from_numpy(image).permute(2, 0, 1)[None] / 255)[0]
            assert (logits - result.seg_logits.data).abs().max() < 1e-4 * result.seg_logits.data.abs().max()


def test_windows_come_from_the_checkpoint(cli, tmp_path):
    settings, image = peer.config("ccnet", WINDOWED), save(tmp_path / "a.png", smooth_image(96, 192))
    settings.model.test_cfg.update(crop_size=(65, 65), stride=(43, 43))
    settings.test_pipeline[1].scale = (193, 97)
    theirs, path = converted(cli, settings, tmp_path)
    result = through_pipeline(theirs, plain_pipeline(settings.test_pipeline[1]), image)
    assert_same_mask(segkit.load(path, precision="fp32").predict(image), result)


@pytest.mark.parametrize("window", [None, (64, 80)])
def test_scales_and_flip(cli, tmp_path, window):
    from mmseg.models import SegTTAModel

    settings, image = peer.config("danet", ADE20K), save(tmp_path / "a.png", smooth_image(75, 101))
    settings.test_pipeline[1].scale = (256, 64)
    theirs, path = converted(cli, settings, tmp_path)
    if window:
        theirs.test_cfg.update(mode="slide", crop_size=window, stride=(43, 53))
    scales = [0.5, 0.75, 1.0, 1.25, 1.5, 1.75]
    views = [
        [{"type": "Resize", "scale": (int(256 * scale), int(64 * scale)), "keep_ratio": True} for scale in scales],
        [{"type": "RandomFlip", "prob": prob, "direction": "horizontal"} for prob in (0.0, 1.0)],
        [{"type": "PackSegInputs"}],
    ]
    result = through_pipeline(
        SegTTAModel(theirs), [{"type": "LoadImageFromFile"}, {"type": "TestTimeAug", "transforms": views}], image
    )
    options = ("--scales", *scales, "--flip", *(("--window", *window) if window else ()), "--precision=fp32")
    cli("predict", path, image, "--out", tmp_path / "out", *options)
    assert_same_mask(np.array(Image.open(tmp_path / "out/masks/a.png")), result)


def test_a_checkpoint_of_version_0_by_its_config_and_from_the_zoo(cli, server, tmp_path, monkeypatch):  # noqa: F811
    """0.x does not install, so its file is rebuilt: the same tensors, its own meta, and torch's format before zip."""
    from mmengine import Config

    settings, image = peer.config("ccnet"), save(tmp_path / "a.png", smooth_image(65, 97))
    theirs = peer.build(settings)
    old = {
        "model": {key: value for key, value in settings.model.items() if key not in ("data_preprocessor", "test_cfg")},
        "test_cfg": {"mode": "whole"},
        "dataset_type": "CityscapesDataset",
        "img_norm_cfg": {"mean": [123.675, 116.28, 103.53], "std": [58.395, 57.12, 57.375], "to_rgb": True},
        "test_pipeline": [{"type": "LoadImageFromFile"}, {"type": "MultiScaleFlipAug", "img_scale": (2048, 1024)}],
    }
    checkpoint = {"meta": {"config": Config(old).pretty_text}, "state_dict": theirs.state_dict()}
    torch.save(checkpoint, path := server / "c.pth", _use_new_zipfile_serialization=False)
    cli("convert", path, "--out", own := tmp_path / "own.safetensors")
    path.rename(server / list_in_zoo(monkeypatch, published := "zoo/cityscapes/ccnet_r50", path.read_bytes()))
    expected = through_pipeline(theirs, plain_pipeline(), image)
    for model in (own, published):
        assert_same_mask(np.asarray(segkit.load(model, precision="fp32").predict(image)), expected)


def test_the_zoos_table_says_what_mmsegmentations_configs_say():
    from mmengine import Config

    folder = peer.FOLDER / "mmseg/.mim"
    lists = (yaml.safe_load((folder / "configs" / name / "metafile.yaml").read_text()) for name in peer.HEADS.values())
    listed = {entry["Weights"]: entry for one in lists for entry in one["Models"]}
    assert len(catalogue.published()) == 64
    for model in catalogue.published().values():
        entry = listed[f"{zoo.HOME}/{model.path}"]
        settings = Config.fromfile(folder / entry["Config"]).to_dict()
        literals = parse_literals("\n".join(f"{key} = {value!r}" for key, value in settings.items()))
        theirs = parse_config(translate(literals, model.name) | {"name": model.name}, model.name)
        assert differences(parse_config(model.config_tree(), model.name), theirs) == {}
        assert float(model.miou) == entry["Results"]["Metrics"]["mIoU"]


def test_the_benchmark_runs_and_finds_that_training_steps_agree():
    script = Path(peer.__file__).with_name("versus.py")
    command = [sys.executable, script, "--quick", "--precision=fp32", "step", "loss", "samples", "confusion"]
    table = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert table.count("x |") >= 5
