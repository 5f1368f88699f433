import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.xdist_group("pretend")
def test_the_commands_work_on_a_pretend_accelerator(tmp_path):
    tests = Path(__file__).parent
    options = ["-p", "pretend_device", "-q", "--tb=short", f"--basetemp={tmp_path}"]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(tests), *sys.path]), "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-m", "pytest", tests / "test_accelerators.py", *options]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "skipped" not in result.stdout.splitlines()[-1]
