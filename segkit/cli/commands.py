"""One function a command: from its arguments to the library, and from the result to the terminal."""

import json
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from segkit.config import Config, dump_config, load_config, override, shipped_recipes
from segkit.core.errors import InputError
from segkit.io.files import refuse_existing, write_atomically
from segkit.runtime.console import format_table, percent, say, speaks

_PROTOCOL_KEYS = ("scales", "flip", "window", "threshold", "rescale", "bands", "value_range")


def train(arguments: Namespace) -> None:
    from segkit import training
    from segkit.evaluation.score_tables import format_scores
    from segkit.io.runs import Run

    continues_itself = arguments.resume and Run(Path(arguments.recipe)).exists()
    out = arguments.out or (arguments.recipe if continues_itself else None)
    config = override(_config(arguments), {"train": _given(arguments, "time")})
    if arguments.teacher:
        config = override(config, {"teacher.model": arguments.teacher})
    options = _given(arguments, "resume", "init") | _hardware(arguments)
    if arguments.folds is not None:
        from segkit.training.folds import cross_validate

        _show(str(cross_validate(config, arguments.folds, out, **options)))
        return
    run = Run(training.train(config, out, **options))
    if speaks():
        print(format_scores(json.loads(run.scores.read_text())))
    scored = "the weights that had not yet learnt from these images" if run.validated.exists() else "the last weights"
    say(f"Those are the scores of {scored}. The run is in {run.folder}; open {run.report}")


def evaluate(arguments: Namespace) -> None:
    from segkit import evaluation

    options = _given(arguments, "data", "split", "submission", *_PROTOCOL_KEYS)
    options |= _hardware(arguments)
    _show_scores(partial(evaluation.evaluate, arguments.model, arguments.overrides, **options), arguments)


def score(arguments: Namespace) -> None:
    from segkit import evaluation

    options = _given(arguments, "data", "split")
    _show_scores(
        partial(evaluation.score, arguments.recipe, arguments.predictions, arguments.overrides, **options), arguments
    )


def predict(arguments: Namespace) -> None:
    from segkit.inference import command

    outputs = _given(arguments, "masks_only", "frame_masks", "color", "raw_ids", "confidence")
    outputs |= _given(arguments, "areas", "objects", "shapes", "min_area")
    options = _given(arguments, *_PROTOCOL_KEYS) | _hardware(arguments)
    command.predict(arguments.model, arguments.inputs, arguments.out, plugins=arguments.plugin, **outputs, **options)


def check(arguments: Namespace) -> None:
    from segkit.data.check import check_dataset, describe, refusal_as_json
    from segkit.data.choice import Choice
    from segkit.data.dataset import open_dataset

    config = _config(arguments)
    sheet = refuse_existing(Path(arguments.sheet), ".jpg", ".jpeg", ".png") if arguments.sheet else None
    findings = None
    try:
        dataset = open_dataset(config.data)
        for note in dataset.notes:
            say(note)
        findings = check_dataset(dataset, dataset.splits())
        if not arguments.json:
            notices = [problem for problem in findings.problems if not problem.stops_training]
            _show(f"{findings.as_table()}\n\n{describe(notices) if findings.problems else 'No problems.'}".rstrip())
        findings.raise_errors()
    except InputError as error:
        if arguments.json and not isinstance(error, Choice):  # a choice is printed with its readings
            _show(json.dumps(findings.as_json() if findings else refusal_as_json(str(error))))
        raise
    if arguments.json:
        _show(json.dumps(findings.as_json()))
    if sheet:
        from segkit.training.augmented_sheet import write_augmented_sheet

        write_augmented_sheet(sheet, config, dataset, findings)


def attention(arguments: Namespace) -> None:
    from segkit.inference import load
    from segkit.inference.outputs import write_attention

    image = Path(arguments.image).expanduser()
    x, y = arguments.at
    options = _given(arguments, "rescale", "bands", "value_range") | _hardware(arguments)
    picture = load(arguments.model, **options).attention(image, x, y).picture()
    print(write_attention(picture, image, Path(arguments.out).expanduser() / f"{image.stem}-{x}-{y}.png"))


def review(arguments: Namespace) -> None:
    from segkit.review import review

    options = _given(arguments, "data", "drafts") | _hardware(arguments)
    print(review(arguments.model, arguments.out, arguments.overrides, **options))


def serve(arguments: Namespace) -> None:
    from segkit.serving import serve

    serve(arguments.model, **_given(arguments, "host", "port", *_PROTOCOL_KEYS), **_hardware(arguments))


def ablate(arguments: Namespace) -> None:
    from segkit.training import ablation

    options = _given(arguments, "seeds", "data", "out", "device", "precision")
    _show(ablation.ablate(arguments.recipe, arguments.overrides, **options))


def export(arguments: Namespace) -> None:
    from segkit.export import export_onnx

    measured = export_onnx(arguments.model, arguments.out, **_given(arguments, "int8", "data", "time_limit"))
    images = f"{measured['own_images']} of the model's own images" if measured["own_images"] else "a generated image"
    print(f"Wrote {arguments.out}, and checked it on {images}.")
    print(f"Alone and in float32, it gave predict's class on {measured['agreement']:.2%} of the pixels or more.")
    if arguments.int8:
        slow, fast = measured["seconds_fp32"], measured["seconds_int8"]
        before, after = percent(measured["miou_fp32"]), percent(measured["miou_int8"])
        print(f"mIoU on {measured['images']:,} validation images: {before} in float32, {after} in int8.")
        print(f"One image on this processor: {slow:.3f} s in float32, {fast:.3f} s in int8 ({slow / fast:.1f}x).")


def convert(arguments: Namespace) -> None:
    from segkit.models.published.mmseg import convert_checkpoint
    from segkit.models.weights import save_weights

    target = refuse_existing(Path(arguments.out), ".safetensors")
    model, card = convert_checkpoint(Path(arguments.checkpoint).expanduser())
    save_weights(target, model, card)
    print(f"Wrote {target}: {card.spec.architecture}, {len(card.spec.labels)} classes.")


def report(arguments: Namespace) -> None:
    from segkit.views.report import write_report

    print(write_report(arguments.runs, arguments.out))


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
    if speaks():
        print(result)


def _show_scores(compute: Callable[[], dict[str, Any]], arguments: Namespace) -> None:
    from segkit.evaluation.score_tables import format_scores, images_as_csv

    table = refuse_existing(Path(arguments.per_image), ".csv") if arguments.per_image else None  # before the slow part
    scores = compute()
    _show(json.dumps(scores) if arguments.json else format_scores(scores))
    if table and speaks():
        write_atomically(table, images_as_csv(scores))
