"""Semantic segmentation with attention."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from segkit.config import load_config
    from segkit.core.errors import InputError
    from segkit.evaluation import evaluate
    from segkit.inference import load
    from segkit.models import build_model
    from segkit.training import train

__version__ = "0.1.0"
__all__ = ["InputError", "build_model", "evaluate", "load", "load_config", "train"]

_HOMES = {
    "InputError": "errors",
    "build_model": "models",
    "evaluate": "evaluation",
    "load": "inference",
    "load_config": "config",
    "train": "training",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `segkit --help` does not wait for torch.
    if name not in _HOMES:
        raise AttributeError(f"module 'segkit' has no attribute {name!r}")
    return getattr(import_module(f"segkit.{_HOMES[name]}"), name)
