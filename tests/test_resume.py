"""Runs that are stopped, killed and continued, in real processes."""

import os
import random
import shutil
import signal
import socket
import time
from contextlib import suppress
from unittest.mock import patch

import psutil
import pytest
import torch
from generated import TINY, finish, metrics, save, smooth_image, start, wait_until
from torch.optim.optimizer import register_optimizer_step_post_hook

from segkit.models import fast_layers

SCHEDULE = ("train.steps=30", "train.batch_size=6", "train.checkpoint_every=3", "train.validate_every=10")


@pytest.fixture(scope="module")
def command(camvid):
    return ("train", "camvid/ccnet_r18", *TINY, *SCHEDULE, "--data", camvid, "--resume", "--out")


@pytest.fixture(scope="module")
def undisturbed(command, tmp_path_factory):
    finish(start(*command, run := tmp_path_factory.mktemp("undisturbed")))
    return run


def kill_tree(process):
    """torchrun's workers have sessions of their own, so a process group would miss them."""
    for member in reversed([parent := psutil.Process(process.pid), *parent.children(recursive=True)]):
        with suppress(psutil.NoSuchProcess):
            member.kill()
    process.communicate()


def steps_done(run):
    return (run / "metrics.jsonl").read_text().count("\n") if (run / "metrics.jsonl").exists() else 0


def assert_same_run(run, reference):
    for name in ("last.safetensors", "best.safetensors", "scores.json"):
        assert (run / name).read_bytes() == (reference / name).read_bytes()
    assert [{**line, "seconds": 0} for line in metrics(run)] == [{**line, "seconds": 0} for line in metrics(reference)]
    assert not list(run.rglob("*.partial"))


@pytest.mark.parametrize("processes", [1, 3])
def test_killed_at_random_and_during_a_save_it_ends_bit_identical(command, undisturbed, tmp_path, processes):
    run, rng = tmp_path / "run", random.Random(processes)
    if processes > 1:  # and with a teacher, whose BatchNorm statistics each process has apart
        for number in range(3):
            save(tmp_path / f"unlabelled/{number}.png", smooth_image(40, 56, number))
        command = (*command[:2], f"data.unlabelled={tmp_path}/unlabelled", "teacher.confidence=0.1", *command[2:])
        finish(start(*command, undisturbed := tmp_path / "reference", processes=processes))
    kills = [(0, 4), (2, 17)] if processes == 1 else [(0, 17)]  # starting three processes is slow
    for workers, after in kills:
        process = start(*command, run, f"data.workers={workers}", processes=processes)
        wait_until(lambda after=after: steps_done(run) >= after, process)
        if workers:
            time.sleep(rng.uniform(0, 0.2))
        else:
            wait_until(lambda: any(run.glob(".*.partial")), process)
        kill_tree(process)
        assert steps_done(run) < 30
    finish(start(*command, run, "data.workers=1", processes=processes))
    assert_same_run(run, undisturbed)


def test_signals_save_and_exit_and_a_second_trainer_is_refused(cli, command, undisturbed, tmp_path):
    for number, after in [(signal.SIGTERM, 4), (signal.SIGINT, 13)]:
        process = start(*command, tmp_path, "data.workers=2", "train.checkpoint_every=1000")
        wait_until(lambda after=after: steps_done(tmp_path) >= after, process)
        process.send_signal(signal.SIGSTOP)
        assert "Another trainer" in cli(*command, tmp_path, status=2)
        os.killpg(process.pid, number)  # as a terminal or a scheduler does: the workers get it too
        process.send_signal(signal.SIGCONT)
        said = finish(process, status=130)
        assert f"saved at step {steps_done(tmp_path) + 1}." in said
        assert "Traceback" not in said
    finish(start(*command, tmp_path))
    assert_same_run(tmp_path, undisturbed)


def test_a_resumed_run_is_also_bit_identical_on_the_fast_paths(cli, camvid, tmp_path):
    """The tiny model of the other tests is too narrow for them. This one has ResNet-50's bottlenecks, fewer of them."""
    keys = ("model.encoder=resnet14t", "model.width=32", "train.crop=128", "train.batch_size=4", "train.steps=3")
    options = ("--data", camvid, "--device=cpu", "--precision=fp32", "--resume", "--out")
    command = ("train", "camvid/ccnet_r18", *TINY, *keys, "data.zoom=1", *options)
    cli(*command, tmp_path / "undisturbed")

    def ctrl_c(optimizer, *_):
        if isinstance(optimizer, torch.optim.AdamW):  # once in a step: Muon's update follows
            signal.raise_signal(signal.SIGINT)

    for step in (1, 2):  # the first is at stride 16
        with (
            register_optimizer_step_post_hook(ctrl_c),
            patch.object(fast_layers, "winograd_conv", wraps=fast_layers.winograd_conv) as winograd,
            patch.object(fast_layers, "fold_batch_statistics", wraps=fast_layers.fold_batch_statistics) as bottleneck,
        ):
            assert f"saved at step {step}." in cli(*command, tmp_path / "resumed", status=130)
        assert winograd.called and bottleneck.called
    cli(*command, tmp_path / "resumed")
    assert_same_run(tmp_path / "resumed", tmp_path / "undisturbed")


def test_a_changed_config_or_changed_data_is_refused(cli, command, undisturbed, camvid, tmp_path):
    run, moved = shutil.copytree(undisturbed, tmp_path / "run"), shutil.copytree(camvid, tmp_path / "moved")
    assert "train.lr: 0.0004 in the run, 0.1 now" in cli(*command, run, "train.lr=0.1", status=2)
    cli(*command, run, "--data", moved)
    save(moved / "train/train0.png", smooth_image(40, 56))
    assert "has changed" in cli(*command, run, "--data", moved, status=2)
    (run / "resume.pt").write_bytes(b"PK")
    assert "resume.pt is damaged" in cli(*command, run, status=2)
    assert_same_run(run, undisturbed)


def test_two_nodes_train_together_and_outlive_the_loss_of_one(command, tmp_path):
    def nodes():
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        shared = ["--nnodes=2", "--nproc-per-node=1", "--master-addr=127.0.0.1", f"--master-port={port}"]
        return [start(*command, tmp_path, launcher=[*shared, f"--node-rank={rank}"]) for rank in (0, 1)]

    first, second = nodes()
    wait_until(lambda: steps_done(tmp_path) >= 5, first)
    kill_tree(second)
    assert "Lost contact with another process" in finish(first, status=1)
    assert ["mIoU" in finish(node) for node in nodes()] == [True, False]
    assert [line["step"] for line in metrics(tmp_path)] == list(range(1, 31))
