import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from generated import TINY, finish, live_weights, start

import segkit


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
    jobs = [start("evaluate", model, *keys, "--data", camvid, "--json", processes=count) for count in (1, 3)]
    one, three = (json.loads(finish(job)) for job in jobs)
    assert one == three
    assert one["images"] == 7
    assert 0 < one["pixel_accuracy"] < 1


def test_models_converted_for_several_gpus_learn_as_one_process_does():
    script = Path(__file__).with_name("sync_batch_norm.py")
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    process = subprocess.Popen([sys.executable, *launcher, script], env=os.environ | loopback, **pipes)
    assert finish(process).count("agrees") == 6
