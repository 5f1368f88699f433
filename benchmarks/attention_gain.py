"""What does attention add? Train each head with several seeds, and score it again with its blocks switched off.

Each result is kept in OUT as it comes, so the same command continues. docs/measurements.md has the method.
"""

import argparse
import json
import multiprocessing
import statistics
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

import torch
from heads import HEADS
from torch import Tensor, nn

import segkit
from segkit.attention.block import AttentionBlock
from segkit.config import Config, override
from segkit.data.dataset import open_dataset
from segkit.evaluation.from_model import tally_predictions
from segkit.evaluation.scores import summarise
from segkit.inference import Predictor
from segkit.inference.networks.torch import TorchNetwork
from segkit.io.runs import Run
from segkit.models.weights import load_weights
from segkit.runtime.device import Hardware

IMAGES_TO_FIT = 32


class FixedScales(nn.Module):
    """A scale and a shift for each channel: all that a block can do without looking at the image."""

    def __init__(self, inputs: Tensor, outputs: Tensor) -> None:
        """By least squares, from what the block did to these values [N,C]."""
        super().__init__()
        covariance = ((inputs - inputs.mean(0)) * (outputs - outputs.mean(0))).mean(0)
        scale = covariance / inputs.var(0, correction=0).clamp(min=1e-12)
        shift = outputs.mean(0) - scale * inputs.mean(0)
        self.scale = nn.Parameter(scale[:, None, None])
        self.shift = nn.Parameter(shift[:, None, None])

    def forward(self, x: Tensor) -> Tensor:
        return self.scale * x + self.shift


def outermost_blocks(model: nn.Module) -> list[str]:
    names = [name for name, module in model.named_modules() if isinstance(module, AttentionBlock)]
    return [name for name in names if not any(name.startswith(f"{other}.") for other in names)]


def fit_fixed_scales(network: TorchNetwork, name: str, predict: Callable[[], object]) -> FixedScales:
    inputs, outputs = [], []

    def keep(_: nn.Module, arguments: tuple[Tensor, ...], result: Tensor) -> None:
        inputs.append(arguments[0].movedim(1, -1).flatten(0, 2).float())
        outputs.append(result.movedim(1, -1).flatten(0, 2).float())

    with network.model.get_submodule(name).register_forward_hook(keep):
        predict()
    return FixedScales(torch.cat(inputs), torch.cat(outputs))


def scores_with_and_without(run: Run, hardware: Hardware) -> dict[str, float]:
    config = segkit.load_config(run.folder)
    dataset = open_dataset(config.data)
    model, card = load_weights(run.last)
    names = outermost_blocks(model)
    for name in names:  # a model with hooks is not replayed as a CUDA graph, so its blocks can be watched and swapped
        model.get_submodule(name).register_forward_hook(lambda *_: None)
    network = TorchNetwork(model, hardware)
    predict = partial(tally_predictions, Predictor(network, card.spec), labels=dataset.labels, full=False)

    def score(replacements: dict[str, nn.Module]) -> float:
        for name, replacement in replacements.items():
            network.model.set_submodule(name, replacement)
        return 100 * summarise(predict(dataset.samples(config.data.val_split)), config, dataset.labels)["miou"]

    if not names:
        return {"trained": score({})}
    training = dataset.samples(config.data.train_split)
    predict_some = partial(predict, training[:: max(len(training) // IMAGES_TO_FIT, 1)])
    fixed: dict[str, nn.Module] = {name: fit_fixed_scales(network, name, predict_some) for name in names}
    return {"trained": score({}), "removed": score(dict.fromkeys(names, nn.Identity())), "fixed": score(fixed)}


def measure(config: Config, out: Path, seed_and_head: tuple[int, str]) -> dict[str, float]:
    seed, head = seed_and_head
    result = out / f"{head}-{seed}.json"
    if not result.exists():
        config = override(config, {"seed": seed, "model.head": head})
        run = Run(segkit.train(config, result.with_suffix(""), resume=True))
        result.write_text(json.dumps(scores_with_and_without(run, Hardware.choose())))
    return json.loads(result.read_text())


def table_row(head: str, results: list[dict[str, float]]) -> str:
    trained = [result["trained"] for result in results]
    cells = [head, f"{statistics.mean(trained):.1f}", ", ".join(f"{score:.1f}" for score in trained)]
    for column in ("removed", "fixed"):
        changes = [result[column] - result["trained"] for result in results if column in result]
        cells.append(f"{statistics.mean(changes):+.1f}" if changes else "")
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe")
    parser.add_argument("out", type=Path)
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("--heads", nargs="+", default=HEADS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time. One small run leaves a large GPU idle")
    arguments = parser.parse_args()
    recipe = segkit.load_config(arguments.recipe, arguments.overrides)
    jobs = list(product(range(arguments.seeds), arguments.heads))
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as pool:
        found = dict(zip(jobs, pool.map(partial(measure, recipe, arguments.out), jobs), strict=True))
    print("| Head | mIoU | Each seed | Block removed | Block replaced by fixed scales |\n|---|---|---|---|---|")
    for one_head in arguments.heads:
        print(table_row(one_head, [found[seed, one_head] for seed in range(arguments.seeds)]))
