"""Importing timm without torch's compiler and the Hugging Face client, which take as long to import as torch itself.

A stored model needs neither. timm then lacks its downloads and two optional kinds of attention for the rest of the
process, so this is only for a process that is segkit's own and runs no code of the user's.
"""

import sys
from argparse import Namespace
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

OPTIONAL_FOR_TIMM = ("huggingface_hub", "torch.nn.attention.flex_attention", "torch.nn.attention.varlen")
COMPILER_UTILITIES = "torch._dynamo.utils"
"""torchvision, which timm imports, takes one function from here. Only its `roi_align` calls that."""


def only_runs_weights(arguments: Namespace) -> bool:
    if arguments.command not in ("predict", "attention", "serve") or arguments.plugin:
        return False
    model = Path(arguments.model).expanduser()
    return model.suffix.lower() != ".onnx" and model.exists()


def import_timm_alone() -> None:
    from unittest import mock  # slow to import

    import_module("torch")
    stand_in = ModuleType(COMPILER_UTILITIES)
    vars(stand_in)["is_compile_supported"] = _is_compile_supported
    wanted: dict[str, Any] = {COMPILER_UTILITIES: stand_in, **dict.fromkeys(OPTIONAL_FOR_TIMM)}  # None fails to import
    replaced = {name: module for name, module in wanted.items() if name not in sys.modules}
    sys.modules.update(replaced)
    try:
        # Another release may need more than this leaves it. It is then imported later, in the usual way.
        with suppress(ImportError), mock.patch("torch.compiler.disable", _leave_unchanged):
            import_module("timm")
    finally:
        for name in replaced:
            del sys.modules[name]


def _leave_unchanged(function: Any = None, **options: Any) -> Any:
    """In place of the decorator that keeps a function from being compiled. These commands compile nothing."""
    return function or _leave_unchanged


def _is_compile_supported(*arguments: Any) -> bool:
    return import_module(COMPILER_UTILITIES).is_compile_supported(*arguments)
