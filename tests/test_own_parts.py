"""A user's own block, model, loss and data."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from generated import TINY, blocks, finish, metrics, photo, save, smooth_image
from PIL import Image
from safetensors.torch import load_file
from torch import nn

import segkit
from segkit.core.errors import InputError, Interrupted
from segkit.models import blocks as block_names
from segkit.models import own

ON_CPU = {"device": "cpu", "precision": "fp32"}
EXAMPLE = Path(__file__).parents[1] / "examples/own_block.py"


class UNet(nn.Module):
    """Like most, it needs sides that halve evenly. It also has a `view`, which refuses channels-last memory."""

    def __init__(self, classes=3):
        super().__init__()
        self.encoder = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU())
        self.down, self.up = nn.Conv2d(16, 16, 2, 2), nn.ConvTranspose2d(16, 16, 2, 2)
        self.out = nn.Conv2d(32, classes, 1)

    def forward(self, x):
        x = self.encoder(x)
        x = x.view(len(x), -1).view(x.shape)
        return self.out(torch.cat([x, self.up(self.down(x).relu())], 1))


def pairs(count, seed, values=(0, 1, 2), size=(40, 56)):
    rng = np.random.default_rng(seed)
    masks = [blocks(rng, values, size) for _ in range(count)]
    return [(photo(mask, rng), mask) for mask in masks]


DATA = pairs(6, 0), pairs(3, 1)


def config(*overrides):
    keys = ("train.steps=6", "train.batch_size=2", "train.crop=32", "data.zoom=1", "augment.photometric=false")
    return segkit.load_config("custom", [*TINY, *keys, *overrides])


def focal(logits, masks):
    losses = F.cross_entropy(logits, masks, ignore_index=255, reduction="none")
    return ((1 - (-losses).exp()) * losses).mean()


def forget_everything(monkeypatch):
    """As a new process would."""
    monkeypatch.setattr(own, "_factories", {})
    monkeypatch.setattr(own, "_skeletons", {})
    monkeypatch.setattr(block_names, "_registered", {})


def test_all_three_parts_make_a_whole_run(tmp_path):
    module = UNet()
    schedule = config("train.steps=80", "train.lr=4e-3", "data.classes=sky,road,tree")
    run = segkit.train(schedule, tmp_path, model=module, loss=focal, data=DATA, **ON_CPU)
    stored = json.loads((run / "scores.json").read_text())
    assert stored["miou"] > 0.8
    assert "UNet, from the recipe" in (run / "report.html").read_text()
    torch.testing.assert_close(module.state_dict(), load_file(run / "last.safetensors"), atol=0, rtol=0)

    # The score, from the module alone.
    images, masks = (np.stack(part) for part in zip(*DATA[1], strict=True))
    padded = F.pad(torch.from_numpy(images).permute(0, 3, 1, 2).contiguous() / 255, (0, 8, 0, 24), mode="replicate")
    predicted = module(padded)[:, :, :40, :56].argmax(1).numpy()
    ious = [((predicted == k) & (masks == k)).sum() / ((predicted == k) | (masks == k)).sum() for k in range(3)]
    assert stored["miou"] == pytest.approx(np.mean(ious), abs=1e-3)
    for model in (module, run / "last.safetensors"):
        scores = segkit.evaluate(model, data=DATA[1], **ON_CPU)
        assert (scores["miou"], scores["classes"][1]["name"]) == (stored["miou"], "road")
    assert segkit.load(run).predict(images[0, :33, :7]).shape == (33, 7)


def test_a_stored_model_never_brings_its_code(cli, camvid, tmp_path, monkeypatch):
    module, image = UNet(11), save(tmp_path / "a.png", smooth_image(37, 50))
    recipe = segkit.load_config("camvid/ccnet_r18", [*TINY, f"data.root={camvid}"])
    run = segkit.train(recipe, tmp_path / "run", model=module, **ON_CPU)
    expected, miou = segkit.load(module, **ON_CPU).probabilities(image), segkit.evaluate(module, **ON_CPU)["miou"]
    forget_everything(monkeypatch)
    assert 'register_model("UNet"' in cli("predict", run, image, "--out", tmp_path / "out", status=2)
    assert "--plugin" in cli("train", run, "--resume", status=2)

    plugin = tmp_path / "plugin.py"
    plugin.write_text("import segkit, test_own_parts\nsegkit.register_model('UNet', test_own_parts.UNet)")
    assert json.loads(cli("evaluate", run, "--plugin", plugin, "--json", "--precision=fp32"))["miou"] == miou
    cli("export", run, "--plugin", plugin, "--out", tmp_path / "m.onnx")
    cli("train", "camvid/ccnet_r18", *TINY, "--data", camvid, "--init", run, "--out", tmp_path / "more")
    forget_everything(monkeypatch)
    np.testing.assert_allclose(segkit.load(tmp_path / "m.onnx").probabilities(image), expected, atol=1e-4)
    assert "is not a .py file" in cli("evaluate", run, "--plugin", tmp_path / "absent.py", status=2)


def test_a_stopped_run_resumes_exactly_and_only_with_its_parts(cli, tmp_path):
    def train(name, stop_at=None, data=DATA, classes=3):
        calls = iter(range(1, 100))

        def loss(logits, masks):
            if next(calls) == stop_at:
                signal.raise_signal(signal.SIGTERM)
            return focal(logits, masks)

        torch.manual_seed(0)
        parts = {"model": UNet(classes), "loss": loss, "data": data}
        return segkit.train(config(), tmp_path / name, resume=True, **parts, **ON_CPU)

    with pytest.raises(Interrupted):
        train("stopped", stop_at=3)
    assert "Give it to segkit.train as loss=" in cli("train", tmp_path / "stopped", "--resume", status=2)
    with pytest.raises(InputError, match="data has changed"):
        train("stopped", data=(pairs(6, 7), DATA[1]))
    with pytest.raises(InputError, match=r"loss\.function: loss in the run"):
        segkit.train(config(), tmp_path / "stopped", model=UNet(), data=DATA, resume=True, **ON_CPU)
    weights = [(train(name) / "last.safetensors").read_bytes() for name in ("stopped", "whole")]
    assert weights[0] == weights[1]
    assert "data=val_set" in cli("evaluate", tmp_path / "whole", status=2)


@pytest.mark.parametrize(
    "loss",
    [nn.CrossEntropyLoss(), F.cross_entropy, lambda x, y: F.cross_entropy(x, y, ignore_index=255)],
    ids=["module", "function", "lambda"],
)
def test_torchs_cross_entropy_as_an_own_loss_trains_as_segkits_does(tmp_path, loss):
    plain = config("train.crop=48", "loss.class_balance=0", "train.optimizer=sgd", "train.steps=3")  # it pads
    runs = [segkit.train(plain, tmp_path / str(n), data=DATA, loss=own, **ON_CPU) for n, own in enumerate((None, loss))]
    expected, actual = ([line["loss"] for line in metrics(run)] for run in runs)
    assert actual == pytest.approx(expected, rel=1e-4)


def test_a_binary_loss_gets_the_one_logit_and_learns_nothing_from_padding(tmp_path):
    """Its mean counts the padding, as segkit's does with loss.divisor=all."""
    keys = ("train.crop=64", "loss.class_balance=0", "loss.divisor=all", "train.optimizer=sgd", "train.lr=0.1")
    data, weights = (pairs(4, 0, (0, 1)), pairs(1, 1, (0, 1))), []
    for name, loss in (("segkit", None), ("own", nn.BCEWithLogitsLoss())):
        torch.manual_seed(0)
        segkit.train(config(*keys), tmp_path / name, model=(module := UNet(1)), loss=loss, data=data, **ON_CPU)
        weights.append(module.state_dict())
    torch.testing.assert_close(*weights)


def test_an_ablation_takes_a_config_and_a_dict(tiny, tmp_path):
    segkit.ablate(
        tiny(), {"train.crop": [[32, 40]], "loss.ohem": [False, True], "train.steps": 1}, seeds=1, out=tmp_path
    )
    config = segkit.load_config(tmp_path / "loss.ohem=true/seed-0", "name=other")
    assert (config.train.crop, config.loss.ohem, config.name) == ((32, 40), True, "other")


def test_a_built_model_is_stored_by_its_keys_unless_it_was_changed(tmp_path, monkeypatch):
    def built():
        return segkit.build_model("test_resnet", "se", num_classes=3, width=8)

    plain, changed, layers = built(), built(), [type(layer) for layer in built().modules()]
    changed.head.after[0].dilation = changed.head.after[0].padding = (2, 2)
    for name, module in (("plain", plain), ("changed", changed)):
        segkit.train(config("train.steps=2"), tmp_path / name, model=module, data=DATA, **ON_CPU)
    assert [type(layer) for layer in plain.modules()] == layers
    assert all(parameter.is_contiguous() for parameter in plain.parameters())
    forget_everything(monkeypatch)
    assert segkit.load(tmp_path / "plain").spec.architecture.head == "se"
    with pytest.raises(InputError, match="'Segmenter'"):
        segkit.load(tmp_path / "changed")


def test_the_models_of_other_libraries_train_and_open_again(tmp_path):
    import segmentation_models_pytorch as smp
    from torchvision.models.segmentation.fcn import FCN, FCNHead

    class Backbone(nn.Conv2d):
        def forward(self, x):
            return dict.fromkeys(("out", "aux"), super().forward(x))

    of_smp = smp.Unet("tu-test_resnet", encoder_weights=None, decoder_channels=[8] * 5, classes=3)
    of_torchvision = FCN(Backbone(3, 16, 3, 2), FCNHead(16, 3), FCNHead(16, 3))
    before = of_torchvision.aux_classifier[0].weight.clone()
    for number, module in enumerate((of_smp, of_torchvision)):
        run = segkit.train(config("train.steps=2"), tmp_path / str(number), model=module, data=DATA, **ON_CPU)
        np.testing.assert_array_equal(*(segkit.load(own, **ON_CPU).probabilities(IMAGE) for own in (run, module)))
    assert not torch.equal(of_torchvision.aux_classifier[0].weight, before)


class Tensors(torch.utils.data.Dataset):
    def __len__(self):
        return 3

    def __getitem__(self, index):
        image, mask = DATA[1][index]
        return {"image": torch.from_numpy(image).permute(2, 0, 1) / 255, "mask": torch.from_numpy(mask).long()[None]}


def test_datasets_in_every_usual_form_score_the_same(tmp_path):
    module, items = UNet(), DATA[1]
    files = [(save(tmp_path / f"{n}.png", x), str(save(tmp_path / f"m{n}.png", y))) for n, (x, y) in enumerate(items)]
    forms = [items, Tensors(), files, [(Image.fromarray(x), Image.fromarray(y), "a name") for x, y in items]]
    confusions = [segkit.evaluate(module, data=form, **ON_CPU)["confusion"] for form in forms]
    assert confusions[1:] == confusions[:-1]
    assert np.sum(confusions[0], 1).tolist() == np.bincount(np.ravel([mask for _, mask in items])).tolist()
    unlabelled = [(image, np.where(mask == 2, -100, mask.astype(int))) for image, mask in items]
    assert segkit.evaluate(module, data=unlabelled, **ON_CPU)["confusion"] == [*confusions[0][:2], [0, 0, 0]]


def test_one_output_is_a_sigmoid_and_white_is_a_class(tmp_path):
    module, (image, mask) = nn.Conv2d(3, 1, 1), pairs(1, 0, (0, 255))[0]
    expected = module(torch.from_numpy(image).permute(2, 0, 1) / 255).sigmoid()[0].detach()
    np.testing.assert_allclose(segkit.load(module, **ON_CPU).probabilities(image)[1], expected, atol=1e-6)
    segkit.export_onnx(module, tmp_path / "m.onnx")
    np.testing.assert_allclose(segkit.load(tmp_path / "m.onnx").probabilities(image)[1], expected, atol=1e-6)
    assert (
        segkit.evaluate(module, data=[(image, save(tmp_path / "a.png", np.dstack([mask] * 3)))])["classes"][1]["pixels"]
        == (mask == 255).sum()
    )


def test_255_means_to_a_trained_model_what_it_meant_in_training(tmp_path):
    black_and_white = pairs(2, 1, (0, 255))
    white = sum((mask == 255).sum() for _, mask in black_and_white)
    for number, (values, expected) in enumerate({(0, 255): white, (0, 1, 255): 0}.items()):
        run = segkit.train(config("train.steps=1"), tmp_path / str(number), data=(pairs(4, 0, values),) * 2, **ON_CPU)
        assert segkit.evaluate(run, data=black_and_white)["classes"][1]["pixels"] == expected
        assert segkit.evaluate(run, "data.ignore=0", data=pairs(1, 0, (0, 1)))["classes"][0]["pixels"] == 0


def test_an_untrained_module_is_scored_on_a_folder(camvid, tiny):
    assert segkit.evaluate(UNet(11), tiny())["classes"][0]["name"].lower() == "sky"
    with pytest.raises(InputError, match="outputs for 3 classes, and the data has 11"):
        segkit.evaluate(UNet(3), ["data.format=camvid"], data=camvid)


IMAGE, MASK = DATA[0][0]


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"model": UNet}, "Give an instance"),
        ({"model": UNet(2)}, "outputs for 2 classes, and the data has 3"),
        ({"model": nn.Flatten()}, r"shape \[1, \d+\]"),
        ({"model": nn.Conv2d(1, 3, 1)}, "takes 1 band, and the images have 8-bit RGB"),
        ({"model": nn.Linear(5, 3)}, "must take float32"),
        ({"model": nn.Sequential(UNet(), nn.Softmax2d())}, "returns logits"),
        ({"model": nn.Sequential(UNet(1), nn.Sigmoid()).requires_grad_(False)}, "returns logits"),
        ({"model": UNet().requires_grad_(False)}, "no parameter to train"),
        ({"data": ([(IMAGE, IMAGE)], DATA[1])}, "Colour masks"),
        ({"loss": nn.CrossEntropyLoss}, "an instance of a loss"),
        ({"loss": lambda x, y: focal(x, y).detach()}, "do not call"),
        ({"data": DATA[0]}, "takes a pair"),
        ({"data": (torch.utils.data.DataLoader(DATA[0]), DATA[1])}, r"its `\.dataset`"),
        ({"data": (DATA[0], [])}, "'val' set is empty"),
        ({"data": ([(IMAGE / 50 - 2, MASK)], DATA[1])}, r"val\[0\].*No rule converts"),
        ({"data": ([(IMAGE, MASK / 255)], DATA[1])}, "ToTensor"),
        ({"data": ([(IMAGE, MASK[:9])], DATA[1])}, "its mask is 56x9"),
        ({"data": ([(IMAGE, MASK.astype(int) + 300)], DATA[1])}, "value 300"),
    ],
)
def test_a_part_that_cannot_work_is_refused_with_a_remedy(tmp_path, parts, message):
    with pytest.raises(InputError, match=message):
        segkit.train(config(), tmp_path / "run", **{"data": DATA, **parts}, **ON_CPU)
    assert not (tmp_path / "run").exists()


SCRIPT = """
import sys, torch, segkit, test_own_parts as t
torch.manual_seed(0)
keys = ("train.freeze_bn=true", "train.optimizer=sgd", "train.lr=0.1", "train.steps=3")
segkit.train(t.config(*keys), sys.argv[1], model=t.UNet(), loss=t.focal, data=t.DATA, **t.ON_CPU)
"""


def test_two_processes_learn_what_one_does(tmp_path, monkeypatch):
    (script := tmp_path / "train.py").write_text(SCRIPT)
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    paths = [str(Path(__file__).parent), str(Path(segkit.__file__).parents[1])]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), "GLOO_SOCKET_IFNAME": loopback}
    command = [sys.executable, *launcher, script, tmp_path / "two"]
    job = subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)
    monkeypatch.setattr(sys, "argv", ["", tmp_path / "one"])
    exec(SCRIPT, {})
    finish(job)
    torch.testing.assert_close(*(load_file(tmp_path / name / "last.safetensors") for name in ("one", "two")))


def test_the_example_compares_its_block_and_exports_it(cli, tmp_path, monkeypatch, capsys):
    import own_block

    assert len(EXAMPLE.read_text().splitlines()) < 40
    segkit.register_block("context", own_block.GlobalContext)
    own_block.main(str(tmp_path), steps=3, seeds=1)
    assert {"model.head=ccnet", "model.head=context"} <= set(capsys.readouterr().out.split())

    forget_everything(monkeypatch)
    run, image = tmp_path / "model.head=context/seed-0", save(tmp_path / "a.png", smooth_image(50, 70))
    exported = segkit.load(tmp_path / "context.onnx").probabilities(image)
    assert "--plugin" in cli("predict", run, image, "--out", tmp_path / "out", status=2)
    cli("predict", run, image, "--out", tmp_path / "out", "--plugin", EXAMPLE)
    np.testing.assert_allclose(segkit.load(run, **ON_CPU).probabilities(image), exported, atol=1e-4)
