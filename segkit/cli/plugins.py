"""`--plugin FILE.py`: the one way in which the command line runs code of the user's."""

import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

from segkit.core.errors import InputError
from segkit.io.files import digest


def import_plugin(name: str) -> Path:
    """Its `if __name__ == "__main__":` part does not run, so a training script can serve as its own plugin."""
    path = Path(name).expanduser().resolve()
    spec = spec_from_file_location(f"segkit_plugin_{digest([str(path)])}", path)
    if not (path.is_file() and spec and spec.loader):
        raise InputError(f"--plugin: {name} is not a .py file. Give the file that calls segkit.register_block.")
    sys.path.append(str(path.parent))  # for the files beside it that it imports
    sys.modules[spec.name] = module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return path
