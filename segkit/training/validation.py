"""Scoring the model during training, and the scores and pictures that a finished run keeps."""

import json
from collections.abc import Callable

from segkit.evaluation.from_model import tally_predictions
from segkit.evaluation.scores import Scores, summarise
from segkit.inference import Predictor
from segkit.inference.networks.torch import TorchNetwork
from segkit.inference.opening import FittedSource
from segkit.io.files import write_atomically
from segkit.io.image_encoding import encode_jpeg
from segkit.io.runs import Run
from segkit.io.sources import WHOLE
from segkit.models.own import Model
from segkit.runtime import distributed
from segkit.runtime.device import Hardware
from segkit.training.plan import Plan
from segkit.views.drawing import comparison

EXAMPLES = 3


def validate(
    model: Model, plan: Plan, hardware: Hardware, final_in: Run | None, after_image: Callable[..., None]
) -> Scores:
    """`final_in` is the run to leave the scores and example pictures in."""
    distributed.copy_from_first(model.buffers())  # without SyncBatchNorm, each process has its own statistics
    predictor = Predictor(TorchNetwork(model, hardware), plan.card.spec)
    tally = tally_predictions(predictor, plan.validation, plan.labels, full=bool(final_in), keep=after_image)
    scores = summarise(tally, plan.config, plan.labels)
    if final_in:
        about = {"parameters": sum(parameter.numel() for parameter in model.parameters()), "hardware": str(hardware)}
        distributed.on_first(lambda: _keep(scores | about, predictor, plan, final_in))
    return scores


def _keep(scores: Scores, predictor: Predictor, plan: Plan, run: Run) -> None:
    by_image = {row["image"]: row["miou"] for row in scores["by_image"]}
    scored = [sample for sample in plan.validation if by_image[sample.id] is not None]
    worst_first = sorted(scored, key=lambda sample: by_image[sample.id])
    worst = worst_first[: min(EXAMPLES, len(scored) // 2)]
    best = worst_first[len(worst) :][::-1][:EXAMPLES]
    examples = []
    for kind, samples in (("best", best), ("worst", worst)):
        for number, sample in enumerate(samples, 1):
            source, truth = sample.read_source(plan.labels)
            fitted = FittedSource.of(source, predictor.spec).read_window(WHOLE, WHOLE)
            picture = comparison(predictor.spec.bands.picture(fitted), truth, predictor.classes(source), plan.labels)
            write_atomically(run.example(kind, number), encode_jpeg(picture), sync=False)
            examples.append({"kind": kind, "number": number, "image": sample.id, "miou": by_image[sample.id]})
    pictures = {"colors": plan.labels.colors, "examples": examples, "stretch": predictor.spec.bands.stretch()}
    write_atomically(run.scores, json.dumps(scores | pictures).encode())
