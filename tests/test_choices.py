"""A stop is a choice."""

import io
import shlex
from pathlib import Path

import numpy as np
import pytest
from generated import TINY
from PIL import Image
from scenes import COUNT, THREE, TWO, at_once, check, counts, pairs

import segkit
from segkit.data import offers
from segkit.data.choice import Choice, Reading


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def data(tmp_path):
    return pairs(tmp_path / "data", lambda n, mask: np.uint8([0, 1, 255])[mask])


def test_each_reading_has_its_table_its_sheet_and_keys_for_a_shell(cli, data):
    said = cli("check", "custom", "--data", data, status=2)
    assert said.count("Raw values") == 3
    lines = [line.strip().partition(": ") for line in said.splitlines()]
    typed = [shlex.split(rest) for word, _, rest in lines if word == "Keys"]
    assert [counts(at_once(data, *keys)) for keys in typed] == [THREE, THREE[:2], TWO]
    sheets = [Path(rest) for word, _, rest in lines if word == "Contact sheet"]
    assert len({Image.open(path).tobytes() for path in sheets}) == 3


def test_questions_that_follow_each_other_are_offered_together(data):
    pairs(data, label=None, numbers=[COUNT])
    readings = check(data)["readings"]
    assert len(readings) == 9
    assert counts(at_once(data, *readings[-1]["overrides"])) == TWO


def test_questions_that_undo_each_other_end_at_a_depth_however_long_their_words(monkeypatch):
    asked = []

    def ask_again(config, trained):
        asked.append(config.boxes)
        raise Choice("Which?", [Reading("long " * 500, {"boxes": "skip" if config.boxes == "fill" else "fill"})])

    monkeypatch.setattr(offers, "open_dataset", ask_again)
    first = Reading("Boxes are filled.", {"boxes": "fill"})
    tried = offers.try_readings(Choice("Which?", [first]), segkit.load_config("custom").data, None)
    assert (tried, len(asked)) == ([offers.Offer(first)], offers.MAX_DEPTH)


def test_on_a_terminal_a_number_picks_one_and_the_run_remembers_it(cli, data, tmp_path, monkeypatch):
    command = ("train", "custom", *TINY, "--data", data, "--out", tmp_path / "run", "--resume")
    with monkeypatch.context() as patch:
        patch.setattr("sys.stderr.isatty", lambda: True)
        patch.setattr("sys.stdin", Terminal("\n"))
        assert "No reading was chosen" in cli(*command, status=2)
        patch.setattr("sys.stdin", Terminal("7\n2\n"))
        cli(*command)
    assert segkit.load_config(tmp_path / "run").data.ignore == (255,)
    assert Image.open(tmp_path / "run/contact-sheet.jpg").width > 1000
    cli(*command)
    assert len(segkit.evaluate(tmp_path / "run")["classes"]) == 2


def test_in_python_the_error_lists_the_keys(data, tmp_path):
    with pytest.raises(segkit.InputError, match=r"255 marks what is unlabelled\.\n.*data\.ignore=\[255\]"):
        segkit.train(segkit.load_config("custom", [*TINY, f"data.root={data}"]), tmp_path / "run")
    assert not (tmp_path / "run").exists()
