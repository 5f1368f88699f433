"""Reading a `torch.save` file while calling nothing that it names, except what rebuilds a tensor.

`weights_only=True` refuses the other objects in mmsegmentation's checkpoints. Here each becomes an empty stand-in.
"""

import io
import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from segkit.core.errors import InputError


class _StandIn:
    """Accepts whatever a pickle does to an object, and keeps none of it."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __call__(self, *args: Any, **kwargs: Any) -> "_StandIn":
        return self

    __setstate__ = __setitem__ = append = extend = add = __call__


def _tensor(storage: Any, offset: int, size: tuple[int, ...], stride: tuple[int, ...], *_: Any) -> torch.Tensor:
    return torch._utils._rebuild_tensor(storage, offset, size, stride)


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # Made anew each time, because a pickle can set attributes on what it is handed.
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda *args: _tensor(*args)
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda tensor, *_: tensor
        return type("StandIn", (_StandIn,), {})


_PICKLE = SimpleNamespace(__name__="inert", Unpickler=_Unpickler, load=lambda file, **_: _Unpickler(file).load())


def _check_archive(archive: zipfile.ZipFile) -> None:
    if any("constants.pkl" in name for name in archive.namelist()):
        raise ValueError("it is TorchScript, which is a program")  # torch.load would pass it to torch.jit
    for member in archive.infolist():
        if member.CRC:  # 0 where torch was told to write no checksums
            archive.read(member)  # raises if the checksum differs, which torch.load does not test


def load_inert(path: Path) -> Any:
    # From memory: given a real file, torch would also try to unpack it as a tar archive.
    content = io.BytesIO(path.read_bytes())
    try:
        if content.getbuffer()[:2] == b"PK":
            _check_archive(zipfile.ZipFile(content))
        content.seek(0)
        return torch.load(content, map_location="cpu", pickle_module=_PICKLE, weights_only=False)
    except Exception as error:  # a damaged pickle can fail in any way
        raise InputError(f"{path} is not a whole checkpoint ({str(error)[:200]}). Download or copy it again.") from None
