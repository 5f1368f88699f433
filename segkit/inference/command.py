"""`segkit predict`, for the command line and for Python."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, TypeAlias

from segkit.core.errors import InputError
from segkit.inference.batch import predict_folder
from segkit.inference.inputs import find_images, noun_for
from segkit.inference.loading import load
from segkit.inference.locate import locate_on_each_machine
from segkit.inference.objects.files import ObjectRequest
from segkit.runtime import distributed
from segkit.runtime.console import say, speaks

Name: TypeAlias = "str | os.PathLike[str]"


def predict(
    model: Name,
    inputs: "Name | Iterable[Name]",
    out: Name,
    *,
    masks_only: bool = False,
    frame_masks: bool = False,
    color: bool = False,
    raw_ids: bool = False,
    confidence: bool = False,
    areas: Literal["csv", "json"] | None = None,
    objects: Literal["csv", "json"] | None = None,
    shapes: Literal["geojson", "coco", "labelme", "yolo"] | None = None,
    min_area: int | None = None,
    plugins: Sequence[Name] = (),
    **options: Any,
) -> Path:
    """Segment files into a folder, as `segkit predict` does. For arrays, see `load`.

    Args:
        model: A run folder, a `.safetensors` or `.onnx` file, or a `zoo/` name.
        inputs: An image, a stack, a GeoTIFF, a video or a folder, or several; or `camera:N`.
        out: Gets `masks/` and `overlays/`. Finished inputs are not redone, and corrected results are kept.
        masks_only: Write no overlays.
        frame_masks: Write a video's masks too. `masks_only`, `areas`, `objects` and `shapes` imply it.
        color: Also write RGB masks to `colors/`.
        raw_ids: Also write the dataset's own values to `ids/`.
        confidence: Also write each pixel's probability to `confidence/`.
        areas: Also write the pixels of each class in each image or frame, in this format.
        objects: Also write a table of the connected regions, in this format. It implies `confidence`.
        shapes: Also write their outlines to `shapes/`, in this format.
        min_area: Remove objects of fewer pixels. A GeoTIFF loses them only in `objects` and `shapes`.
        plugins: Your files that define parts of the model. They are not run, but a change to one outdates the results.
        **options: As for `load`, such as `device` and `flip`.

    Returns:
        The folder.

    Raises:
        InputError: Names the inputs that could not be read or written, after the others are finished.
    """
    if areas not in (None, "csv", "json"):
        raise InputError(f"areas is {areas!r}. Give 'csv' or 'json'.")
    if not isinstance(model, str | os.PathLike):
        raise InputError("Results are marked with their model's file. Give a run folder or a file as the model.")
    folder = Path(out).expanduser()
    request = ObjectRequest.of(objects, shapes, min_area, folder)
    names = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    found = find_images([os.fspath(name) for name in names], folder)

    confidence = confidence or bool(request.tables)
    wanted = {"masks": True, "overlays": not masks_only, "colors": color, "ids": raw_ids, "confidence": confidence}
    kinds = [kind for kind in wanted if wanted[kind]]
    has_frame_masks = frame_masks or masks_only or areas is not None or bool(request)
    with distributed.process_group("cpu"):  # the processes exchange only lists of files
        model_file = locate_on_each_machine(model)
        predictor = load(model_file, **options)
        predictor.min_area = request.min_area
        model_files = [model_file, *map(Path, plugins)]
        outcome = predict_folder(predictor, model_files, found.images, folder, kinds, has_frame_masks, areas, request)
    if not speaks():
        return folder

    for note in outcome.notes:
        say(note)
    if outcome.finished:
        total = f"{len(found.images) + len(found.unsupported):,} {noun_for(found.images)}"
        say(f"{outcome.finished:,} of {total} are in {folder}, under {', '.join(outcome.kinds)}.")
    if failures := found.failures() + outcome.failures:
        raise InputError("\n".join([f"{len(failures):,} could not be read or written:", *failures]))
    return folder
