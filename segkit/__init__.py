"""Semantic segmentation with attention."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from segkit.config import load_config
    from segkit.core.errors import InputError
    from segkit.evaluation import evaluate
    from segkit.export import export_onnx
    from segkit.inference import load
    from segkit.inference.command import predict
    from segkit.io.frames import read_video
    from segkit.models import build_model
    from segkit.models.acceleration import accelerate
    from segkit.models.blocks import register_block
    from segkit.models.own import register_model
    from segkit.serving import serve
    from segkit.training import train
    from segkit.training.ablation import ablate
    from segkit.training.folds import cross_validate

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "ablate",
    "accelerate",
    "build_model",
    "cross_validate",
    "evaluate",
    "export_onnx",
    "load",
    "load_config",
    "predict",
    "read_video",
    "register_block",
    "register_model",
    "serve",
    "train",
]

_HOMES = {
    "InputError": "core.errors",
    "ablate": "training.ablation",
    "accelerate": "models.acceleration",
    "build_model": "models",
    "cross_validate": "training.folds",
    "evaluate": "evaluation",
    "export_onnx": "export",
    "load": "inference",
    "load_config": "config",
    "predict": "inference.command",
    "read_video": "io.frames",
    "register_block": "models.blocks",
    "register_model": "models.own",
    "serve": "serving",
    "train": "training",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `segkit --help` does not wait for torch.
    if name not in _HOMES:
        raise AttributeError(f"module 'segkit' has no attribute {name!r}")
    return getattr(import_module(f"segkit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
