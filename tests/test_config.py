import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from generated import save
from hypothesis import given
from hypothesis import strategies as st

from segkit import load_config
from segkit.config import Config, dump_config, flatten, override, shipped_recipes
from segkit.config.recipes import parse_config
from segkit.config.typed_yaml import read_yaml
from segkit.core.errors import InputError


def aliases(levels, copies):
    """YAML in which each list holds several copies of the one before."""
    lines = [f"a{level + 1}: &a{level + 1} [{', '.join([f'*a{level}'] * copies)}]" for level in range(levels)]
    return "\n".join(["a0: &a0 [x]", *lines])


def test_the_order_is_defaults_bases_file_overrides(tmp_path):
    (tmp_path / "a.yaml").write_text("base: cityscapes/danet_r101\nseed: 1\ntrain: {steps: 5, lr: 0.5}")
    (tmp_path / "b.yaml").write_text("base: a.yaml\ntrain.steps: 6\nloss:\n  # ohem: true\nseed: 2")
    config = load_config(tmp_path / "b.yaml", ["seed=3"])
    assert (config.seed, config.train.steps, config.train.lr, config.train.momentum) == (3, 6, 0.5, 0.9)
    assert (config.model.encoder, config.train.crop, config.loss.divisor) == ("resnet101c", (512, 1024), "all")


def test_yaml_as_people_type_it(tmp_path):
    text = "\ufefftrain:\r\n  lr: 1e-4\r\n  freeze_bn: yes\r\n"
    text += "data:\r\n  root: ~/photos\r\n  classes: [no, null, on, 007, 1.10]\r\n"
    (tmp_path / "c.yaml").write_bytes(text.encode())
    config = load_config(tmp_path / "c.yaml")
    assert (config.train.lr, config.train.freeze_bn, config.data.root) == (1e-4, True, Path.home() / "photos")
    assert config.data.classes == ("no", "null", "on", "007", "1.10")


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *((f"train.crop={form}", (64, 96)) for form in ("[64,96]", "64,96", "64x96", "[64, 96]")),
        ("train.crop=64", (64, 64)),
        ("train.steps=1e3", 1000),
        ("model.output_stride=16", 16),
        ("model.pretrained=False", False),
        ("model.pretrained=w.pth", Path("w.pth").absolute()),
        ("data.root=[old] set #2", Path("[old] set #2").absolute()),
        ("data.classes=no,null,true", ("no", "null", "true")),
        ("data.classes=[no,null,true]", ("no", "null", "true")),
        ("data.ignore=255,Void", (255, "Void")),
        ("model.head=DANet", "danet"),
    ],
)
def test_overrides_as_people_type_them(text, value):
    assert flatten(load_config("custom", [text]))[text.partition("=")[0]] == value


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("trian: {steps: 3}", "unknown key 'trian.steps'. Did you mean 'train.steps'?"),
        ("train: {batchsize: 3}", "Did you mean 'train.batch_size'?"),
        ("steps: 3", "Did you mean 'train.steps'?"),
        ("train: {steps: 0}", "train.steps cannot be 0"),
        ("train: {lr: .nan}", "train.lr cannot be"),
        ("model: ccnet", "'model' is a section"),
        ("seed: 1\nseed: 2", "line 2: the key 'seed' is repeated"),
        ("seed: [", "line 1"),
        ("base: bad.yaml", "its own base"),
        ("test: {window: 64, stride: 65}", "skip pixels"),
        ("seed: !!python/object/apply:os.getcwd []", "constructor"),
        ("just words", "no 'key: value' lines"),
        ("seed: !!int x", "line 1: the value is not a valid int"),
        ("seed: &a [*a]", "recursive"),
        pytest.param("seed: " + "9" * 5000, "line 1: the value is not a valid int", id="digits"),
        pytest.param("seed: " + "[" * 5000, "line 1: it is nested over 20 levels", id="brackets"),
        pytest.param("? " + "a." * 5000 + "a\n: 1", "over 10 dots", id="dots"),
        pytest.param(aliases(30, 1), "nested over 20 levels", id="deep aliases"),
        pytest.param(aliases(9, 9), "aliases (*name) repeat over 200,000 characters", id="many aliases"),
    ],
)
def test_a_bad_recipe_names_the_file_and_key(cli, tmp_path, text, message):
    (tmp_path / "bad.yaml").write_text(text)
    said = cli("train", tmp_path / "bad.yaml", "--out", tmp_path / "run", status=2)
    assert message in said
    assert "bad.yaml" in said
    assert not (tmp_path / "run").exists()


def test_ordinary_aliases_work():
    tree = read_yaml("train: {crop: &size [64, 96]}\ntest: {window: *size, tile: *size}", "")
    assert tree == {"train": {"crop": [64, 96]}, "test": {"window": [64, 96], "tile": [64, 96]}}


@pytest.mark.parametrize("text", ["seed=" + "[" * 5000, "a." * 5000 + "a=1"], ids=["brackets", "dots"])
def test_an_override_has_the_same_limits(cli, text):
    assert " over " in cli("recipes", "demo", text, status=2)


def test_a_mistyped_recipe_gets_the_nearest(cli):
    assert "Did you mean 'camvid/ccnet_r18'?" in cli("recipes", "camvid/ccnet18", status=2)


def test_every_shipped_recipe_is_what_its_name_says_and_prints_as_itself(cli):
    assert len(shipped_recipes()) == 8 + 7 * 5
    for name in shipped_recipes():
        config = load_config(name)
        assert name in cli("recipes")
        assert flatten(parse_config(read_yaml(cli("recipes", name), name), name)) == flatten(config)
        if "/" in name:
            depth = config.model.encoder.removeprefix("resnet").split(".")[0].rstrip("c")
            encoder = "dinov2" if "dinov2" in config.model.encoder else f"r{depth}"
            assert name.removesuffix("_fast") == f"{config.data.format}/{config.model.head}_{encoder}"


@given(st.lists(st.sampled_from(["no", "null", "~", "1e3", "1", "#f00", "a: b"]) | st.text(min_size=1), min_size=1))
def test_any_class_names_survive_being_written(names):
    config = override(Config(), {"data.classes": names})
    assert parse_config(read_yaml(dump_config(config), ""), "").data.classes == tuple(names)


def test_every_key_is_in_the_manual():
    manual = "".join(path.read_text() for path in Path(__file__).parents[1].glob("docs/*.md"))
    assert [key for key in flatten(Config()) if f"`{key}`" not in manual] == []


@pytest.mark.parametrize(
    "line", ["--help", "train --help", "recipes demo", "check custom", "score camvid/fcn_r18 --predictions ."]
)
def test_what_runs_no_model_needs_no_torch(camvid, tmp_path, line):
    for image in (camvid / "val").iterdir():
        save(tmp_path / image.name, np.zeros((40, 56), np.uint8))
    command = [sys.executable, "-X", "importtime", "-m", "segkit", *line.split()]
    command += ["--data", camvid] if line.startswith(("check", "score")) else []
    imports = subprocess.run(command, capture_output=True, text=True, check=True, cwd=tmp_path).stderr
    assert "segkit.cli" in imports
    assert " torch" not in imports


def test_bases_that_repeat_each_other_are_read_once_and_a_long_chain_is_refused(tmp_path):
    for number in range(60):
        (tmp_path / f"{number}.yaml").write_text(f"base: [{number + 1}.yaml, {number + 1}.yaml]")
    (tmp_path / "60.yaml").write_text("seed: 7")
    assert load_config(tmp_path / "20.yaml").seed == 7
    with pytest.raises(InputError, match="bases over 50 deep"):
        load_config(tmp_path / "0.yaml")
