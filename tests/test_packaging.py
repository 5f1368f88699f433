import configparser
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import torch

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_every_file_and_finds_its_recipes(tmp_path):
    source, litter = tmp_path / "source", shutil.ignore_patterns("__pycache__", ".*")
    for folder in ("segkit", "configs"):
        shutil.copytree(ROOT / folder, source / folder, ignore=litter)
    wanted = {path.relative_to(source).as_posix() for path in source.rglob("*") if path.is_file()}
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    build = "from setuptools.build_meta import build_wheel; build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        held = {name.replace("segkit/configs", "configs") for name in wheel.namelist() if ".dist-info" not in name}
        wheel.extractall(tmp_path / "site")
    assert held == wanted
    show = "import segkit.config as c; print(c.shipped_recipes()['demo'], c.load_config('ade20k/sca_r50').train.steps)"
    printed = subprocess.check_output([sys.executable, "-c", show], cwd=tmp_path / "site", text=True)
    assert printed.split() == [str(tmp_path / "site/segkit/configs/demo.yaml"), "160000"]


def test_the_lowest_onnxscript_has_the_module_that_torchs_exporter_imports():
    """torch does not declare it: onnxscript is no requirement of torch's, and has one module for each torch."""
    newest_module = {"0.5": (2, 9), "0.6": (2, 11)}  # in onnxscript/_framework_apis, read from the wheels
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    floor = re.search(r"onnxscript>=(\S+)", setup["options"]["install_requires"])[1]
    exporter = "".join(path.read_text("utf-8") for path in Path(torch.__file__).with_name("onnx").rglob("*.py"))
    imported = re.findall(r"onnxscript\._framework_apis\.torch_(\d+)_(\d+)", exporter)
    assert max((int(major), int(minor)) for major, minor in imported) <= newest_module[floor]


def test_the_light_install_asks_for_the_same_versions_as_the_full_one():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    light = re.findall(r"^[\w-]+>=[\d.]+", (ROOT / "requirements-light.txt").read_text(), re.MULTILINE)
    assert len(light) > 10
    assert set(light) <= set(setup["options"]["install_requires"].split())
