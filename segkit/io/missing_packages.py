"""What to tell someone who asks the light install for more than it has."""

from collections.abc import Iterator
from contextlib import contextmanager

from segkit.core.errors import InputError

FOR_TRAINING = ("albumentations", "onnx", "timm", "torch", "torchvision")
FOR_ONE_FEATURE = ("imagecodecs", "matplotlib", "pycocotools", "rasterio", "scipy")


@contextmanager
def naming_missing_packages(subject: object) -> Iterator[None]:
    """`subject` is the command or the file that needs one."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name in FOR_TRAINING:
            remedy = "Run `pip install .` in segkit's folder, or give an ONNX file to `predict` or `serve`"
        elif error.name in FOR_ONE_FEATURE:
            remedy = f"Run `pip install {error.name}`"
        else:
            raise
        raise InputError(f"{subject} needs {error.name}, which the light install leaves out. {remedy}.") from None
