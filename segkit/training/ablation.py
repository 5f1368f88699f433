"""Variants times seeds, ending in one table: a gain means little until it stands clear of the spread."""

import itertools
import json
import os
import re
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from segkit.config import Config, load_config, override
from segkit.core.errors import InputError
from segkit.evaluation.scores import mean_and_std
from segkit.io.files import digest, write_atomically
from segkit.io.runs import Run
from segkit.io.tables import as_csv, as_markdown
from segkit.models.own import check_model
from segkit.runtime import distributed
from segkit.runtime.console import duration, format_table, say
from segkit.training.resume import continued_config
from segkit.training.series import series_of_runs
from segkit.training.start import train

MAX_RUNS = 10_000
_MARKER = ".ablation"
_HEADER = ("Variant", "mIoU", "Std", "Min", "Max", "Seeds", "Parameters (M)", "Training time")


@dataclass(frozen=True)
class Row:
    variant: str
    mious: list[float]
    """In percent, of each seed's last weights: the best were picked on the split that is scored."""
    parameters: int
    seconds: float

    def values(self) -> list[object]:
        scores = *mean_and_std(self.mious), min(self.mious), max(self.mious)
        return [self.variant, *scores, len(self.mious), self.parameters, self.seconds]

    def texts(self) -> list[str]:
        scores = ["-" if score is None else f"{score:.2f}" for score in self.values()[1:5]]
        return [self.variant, *scores, str(len(self.mious)), f"{self.parameters / 1e6:.2f}", duration(self.seconds)]


def ablate(
    recipe: str | os.PathLike[str] | Config,
    choices: Sequence[str] | Mapping[str, Sequence[object]],
    *,
    seeds: int = 3,
    data: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    device: str = "auto",
    precision: str = "auto",
) -> str:
    """Train every combination of some keys' values with several seeds, and compare them. Call it again to continue.

    Args:
        recipe: As for `load_config`, or a config.
        choices: Such as `["model.head=fcn,ccnet", "train.steps=500"]`. A single value holds for all variants.
            Or `{"model.head": ["fcn", "ccnet"]}`.
        seeds: How many runs each variant gets.
        data: The dataset's folder.
        out: The folder of the runs, which also gets `results.md` and `results.csv`. A variant's run is in
            `VARIANT/seed-N`, such as `model.head=fcn/seed-0`.
        device: As for `train`.
        precision: As for `train`.

    Returns:
        The table of results, as text.
    """
    variants = _variants(recipe, _as_words(choices), data, seeds)
    name = next(iter(variants.values())).name.replace("/", "-")
    folder = Path(out or f"runs/{name}-ablation").expanduser()
    with series_of_runs(device, precision, f"--out {folder}"):
        distributed.on_first(lambda: _start(folder))
        runs: dict[str, list[Run]] = {variant: [] for variant in variants}
        # Seed by seed, so that an ablation cut short has every variant.
        for number, (offset, variant) in enumerate(itertools.product(range(seeds), variants), 1):
            config = override(variants[variant], {"seed": variants[variant].seed + offset})
            run = Run(folder / _folder_name(variant) / f"seed-{config.seed}")
            say(f"Run {number} of {seeds * len(variants)}: {variant}, seed {config.seed}")
            if distributed.on_first(partial(_is_finished, run)):
                continued_config(config, run)  # finished, but it must be the same experiment
            else:
                train(config, run.folder, resume=True, device=device, precision=precision)
            runs[variant].append(run)
        return distributed.on_first(lambda: _tabulate([_row(*pair) for pair in runs.items()], folder))


def _as_words(choices: Sequence[str] | Mapping[str, Sequence[object]]) -> Sequence[str]:
    if not isinstance(choices, Mapping):
        return [choices] if isinstance(choices, str) else choices
    listed = {key: values if isinstance(values, list | tuple) else [values] for key, values in choices.items()}
    return [f"{key}={','.join(map(_as_word, values))}" for key, values in listed.items()]


def _as_word(value: object) -> str:
    return str(value) if isinstance(value, str | os.PathLike) else json.dumps(value, separators=(",", ":"))


def _variants(
    recipe: str | os.PathLike[str] | Config, choices: Sequence[str], data: object, seeds: int
) -> dict[str, Config]:
    axes = []
    for choice in choices:
        key, equals, values = choice.partition("=")
        axes.append([f"{key}{equals}{value.strip()}" for value in dict.fromkeys(_split_at_commas(values))])
    combinations = list(itertools.islice(itertools.product(*axes), MAX_RUNS + 1))
    if not 1 <= seeds * len(combinations) <= MAX_RUNS:
        raise InputError(f"--seeds times the variants must be from 1 to {MAX_RUNS:,}. Change --seeds or the values.")
    variants = {}
    for overrides in combinations:
        words = [*overrides, f"data.root={data}"] if data else overrides
        config = override(recipe, words) if isinstance(recipe, Config) else load_config(recipe, words)
        check_model(config.model)  # now, and not after hours of the variants before it
        varied = [item for item, axis in zip(overrides, axes, strict=True) if len(axis) > 1]
        variants[" ".join(varied or overrides)] = config
    return variants


def _split_at_commas(text: str) -> list[str]:
    """Those outside brackets: `[64,64],[96,96]` is two values."""
    values, depth = [""], 0
    for character in text:
        depth += (character in "[{") - (character in "]}")
        if character == "," and not depth:
            values.append("")
        else:
            values[-1] += character
    return values


def _folder_name(variant: str) -> str:
    name = re.sub(r"[^\w.=+-]", "_", variant.replace(" ", "+"))
    return name if name == variant.replace(" ", "+") and len(name) < 100 else f"{name[:90]}-{digest([variant])[:8]}"


def _start(folder: Path) -> None:
    if not (folder / _MARKER).exists():
        Run(folder).refuse_if_used(resume=False)
        write_atomically(folder / _MARKER, b"")


def _is_finished(run: Run) -> bool:
    return run.scores.exists() and run.report.exists()


def _row(variant: str, runs: list[Run]) -> Row:
    scores = [json.loads(run.scores.read_text()) for run in runs]
    seconds = statistics.mean(max(record["seconds"] for record in run.read_metrics()) for run in runs)
    return Row(variant, [100 * of_run["miou"] for of_run in scores], scores[0]["parameters"], seconds)


def _tabulate(rows: list[Row], folder: Path) -> str:
    columns = ("variant", "miou", "std", "min", "max", "seeds", "parameters", "seconds")
    write_atomically(folder / "results.csv", as_csv([columns, *(row.values() for row in rows)]))
    write_atomically(folder / "results.md", as_markdown(_HEADER, [row.texts() for row in rows]))
    say(f"The table is also in {folder}, as results.md and results.csv.")
    return format_table(_HEADER, [row.texts() for row in rows])
