"""What a MODEL argument stands for."""

import os
from pathlib import Path

from segkit.core.errors import InputError
from segkit.inference.folds import Folds
from segkit.io.runs import Run
from segkit.runtime import distributed

ModelName = str | os.PathLike[str]


def locate_model(model: ModelName) -> Path:
    """The file for a run folder, a folder of folds, a file or a `zoo/` name."""
    path = Path(model).expanduser()
    if path.is_dir():
        folds = Folds(path)
        return folds.file if folds.file.is_file() else Run(path).weights()
    if path.is_file():
        return path
    if path.parts[:1] == ("zoo",):
        from segkit.models.published import zoo

        return zoo.fetch(path.as_posix())
    raise InputError(
        f"{path} does not exist. Give a run folder, a .safetensors or .onnx file, or a name such as "
        "zoo/cityscapes/ccnet_r50."
    )


def locate_on_each_machine(model: ModelName) -> Path:
    """Each machine has a cache of its own, so the first process on each does any download."""
    is_first_here = distributed.rank() == distributed.first_on_machine()
    found = distributed.on_each(lambda: locate_model(model) if is_first_here else Path())
    return found[distributed.first_on_machine()]
