"""Importing torchvision without torch's compiler, which would double the time that a command takes to start.

timm imports torchvision, and torchvision imports the whole compiler for one function that only `roi_align` calls.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

COMPILER_MODULE = "torch._dynamo.utils"


def import_torchvision() -> None:
    """While it is imported, a stand-in hands it that function, which then imports the compiler if it is ever called."""
    import_module("torch")
    if COMPILER_MODULE in sys.modules:
        return
    stand_in = ModuleType(COMPILER_MODULE)
    vars(stand_in)["is_compile_supported"] = _is_compile_supported
    sys.modules[COMPILER_MODULE] = stand_in
    try:
        import_module("torchvision")
    except ImportError:  # this torchvision wants more of the compiler, and will import it in the usual way
        pass
    finally:
        del sys.modules[COMPILER_MODULE]


def _is_compile_supported(*arguments: Any) -> bool:
    return import_module(COMPILER_MODULE).is_compile_supported(*arguments)
