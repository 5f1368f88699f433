import json

import pytest
import torch
from generated import TINY, finish, live_model, live_weights, start

import segkit
from segkit.training.step import share_batch_norm


def test_processes_and_accumulation_give_the_single_process_gradient(camvid, tmp_path):
    """After one step of SGD, the momentum is the gradient. Ignored pixels and padding differ from image to image."""
    keys = ("train.steps=1", "train.batch_size=4", "train.crop=56", "train.freeze_bn=true", "model.dropout=0")
    keys += ("train.optimizer=sgd", "train.weight_decay=0", "model.head=danet")
    command = ("train", "camvid/ccnet_r18", *TINY, *keys, f"data.root={camvid}")
    together = start(*command, "train.accumulate=2", "--out", tmp_path / "processes", processes=2)
    for parts in (1, 4):
        config = segkit.load_config(command[1], [*command[2:], f"train.accumulate={parts}"])
        segkit.train(config, tmp_path / str(parts), device="cpu", precision="fp32")
    finish(together)

    def gradient(name):
        state = torch.load(tmp_path / name / "resume.pt")
        buffers = [item["momentum_buffer"].flatten() for item in state["learner"]["optimizer"]["state"].values()]
        return torch.cat(buffers), state["record"]["loss"]

    expected, loss = gradient("1")
    for actual, own_loss in map(gradient, ("4", "processes")):
        assert (actual - expected).norm() < 1e-5 * expected.norm()
        assert own_loss == pytest.approx(loss, rel=1e-5)


def test_evaluation_is_the_same_on_any_number_of_processes(camvid, tmp_path):
    model = live_weights(tmp_path / "m.safetensors", classes=8)
    keys = ("data.values=0,1,2,3,4,5,6,7", "data.classes=a,b,c,d,e,f,g,h", "data.ignore=8,9,10,11")
    jobs = [start("evaluate", model, *keys, "--data", camvid, "--json", processes=count) for count in (1, 2, 3)]
    one, two, three = (json.loads(finish(job)) for job in jobs)
    assert one == two == three
    assert one["images"] == 7
    assert 0 < one["pixel_accuracy"] < 1


@pytest.mark.parametrize("encoder", ["test_resnet", "test_efficientnet", "mobilenetv3_small_050", "regnetx_002"])
def test_a_model_converted_for_several_gpus_computes_the_same(encoder):
    model, _ = live_model("fcn", encoder=encoder)
    images = torch.rand(2, 3, 64, 64)
    with torch.no_grad():
        expected, names = model(images), list(model.state_dict())
        share_batch_norm(model)
        assert not any(isinstance(layer, torch.nn.BatchNorm2d) for layer in model.modules())
        torch.testing.assert_close(model(images), expected)
    assert list(model.state_dict()) == names
