"""Loading needs no shared memory and no `__main__` guard, and leaves no process behind."""

import shutil
import signal
import subprocess
import sys

import psutil
import pytest
from generated import TINY, wait_until

SCRIPT = """
import multiprocessing, sys, time
import segkit
from segkit.training.step import Learner

multiprocessing.set_start_method(sys.argv[1], force=True)
{more}
segkit.train(segkit.load_config("camvid/ccnet_r18", [*sys.argv[3:], "data.workers=2"]), sys.argv[2], device="cpu")
"""
STUCK = "Learner.step = lambda *_: (open(sys.argv[2] + '/stuck', 'w'), time.sleep(600))"
SMALL_SHARED_MEMORY = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=1m none /dev/shm && exec "$@"', "sh"]


def start_script(folder, data, method, *keys, more="", prefix=()):
    (folder / "script.py").write_text(SCRIPT.format(more=more))
    command = [*prefix, sys.executable, folder / "script.py", method, folder / "run", *TINY, f"data.root={data}", *keys]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)


def can_mount():
    probe = [*SMALL_SHARED_MEMORY, "true"]
    return bool(shutil.which("unshare")) and not subprocess.run(probe, capture_output=True).returncode


def test_an_unguarded_script_trains_under_spawn_with_batches_larger_than_shared_memory(camvid, tmp_path):
    prefix = SMALL_SHARED_MEMORY if can_mount() else ()
    process = start_script(tmp_path, camvid, "spawn", "train.crop=448", "train.steps=1", prefix=prefix)
    try:
        messages = process.communicate(timeout=90)[1]
    finally:
        process.kill()
    assert (process.returncode, (tmp_path / "run/scores.json").exists()) == (0, True), messages


def test_a_second_ctrl_c_ends_a_step_that_hangs_and_nothing_outlives_it(camvid, tmp_path):
    process = start_script(tmp_path, camvid, "forkserver", more=STUCK)
    try:
        wait_until((tmp_path / "run/stuck").exists, process)
        assert psutil.Process(process.pid).children() == []
        process.send_signal(signal.SIGINT)
        with pytest.raises(subprocess.TimeoutExpired):  # the first waits for the step, to save it
            process.wait(0.3)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == -signal.SIGINT
    finally:
        process.kill()
        process.communicate()
