"""One function a command: from its arguments to the library, and from the result to the terminal."""

import json
import os
from argparse import Namespace
from pathlib import Path
from typing import Any

from segkit.config import Config, dump_config, load_config, override, shipped_recipes
from segkit.console import format_table, say


def train(arguments: Namespace) -> None:
    from segkit import training
    from segkit.evaluation.scores import format_scores
    from segkit.runs import Run

    continues_itself = arguments.resume and Run(Path(arguments.recipe)).config.is_file()
    out = arguments.out or (arguments.recipe if continues_itself else None)
    folder = training.train(_config(arguments), out, resume=arguments.resume, init=arguments.init, **_hardware(arguments))
    _show(format_scores(json.loads(Run(folder).scores.read_text())))
    say(f"Those are the scores of the last weights. The run is in {folder}")


def evaluate(arguments: Namespace) -> None:
    from segkit import evaluation

    options = _given(arguments, "data", "split", "submission", "scales", "flip", "window")
    _show_scores(evaluation.evaluate(arguments.model, arguments.overrides, **options, **_hardware(arguments)), arguments)


def score(arguments: Namespace) -> None:
    from segkit import evaluation

    options = _given(arguments, "data", "split")
    _show_scores(evaluation.score(arguments.recipe, arguments.predictions, arguments.overrides, **options), arguments)


def recipes(arguments: Namespace) -> None:
    if arguments.recipe:
        print(dump_config(load_config(arguments.recipe, arguments.overrides)), end="")
    else:
        rows = [[name, path.read_text().partition("\n")[0].lstrip("# ")] for name, path in shipped_recipes().items()]
        print(format_table(["Recipe", "What it is"], rows, text_columns=2))


def _config(arguments: Namespace) -> Config:
    config = load_config(arguments.recipe, arguments.overrides)
    return override(config, {"data.root": arguments.data}) if arguments.data else config


def _given(arguments: Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def _hardware(arguments: Namespace) -> dict[str, Any]:
    return _given(arguments, "device", "precision")


def _show(result: str) -> None:
    if os.environ.get("RANK", "0") == "0":
        print(result)


def _show_scores(scores: dict[str, Any], arguments: Namespace) -> None:
    from segkit.evaluation.scores import format_scores

    _show(json.dumps(scores) if arguments.json else format_scores(scores))
