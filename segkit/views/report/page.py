import base64
import os
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from segkit import __version__
from segkit.config import differences, flatten
from segkit.core.errors import InputError
from segkit.io.files import write_atomically
from segkit.io.runs import Run
from segkit.runtime.console import duration, percent
from segkit.views.report import charts
from segkit.views.report.summary import Summary

_SIGNATURE = b'<meta name="generator" content="segkit'


def write_report(folders: Sequence[str | os.PathLike[str]], out: str | os.PathLike[str] | None = None) -> Path:
    """Write the page for one run, or for several side by side, and return its path."""
    paths = list(dict.fromkeys(Path(folder).expanduser().resolve() for folder in folders))
    target = Path(out).expanduser() if out else Run(paths[0] if len(paths) == 1 else Path()).report
    if target.exists():
        with target.open("rb") as file:
            if _SIGNATURE not in file.read(1024):
                raise InputError(f"{target} exists and is not a report, so it is not overwritten. Give another --out.")
    paths = [inner for path in paths for inner in _folds_in(path) or [path]]
    shared = os.path.commonpath([path.parent for path in paths])
    runs = [Summary.read(path, path.relative_to(shared).as_posix()) for path in paths]

    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters.update(percent=percent, duration=duration, embedded=_embedded, run_color=charts.run_color)
    page = environment.from_string(Path(__file__).with_name("report.html").read_text("utf-8")).render(
        version=__version__,
        runs=runs,
        charts=charts,
        class_names=list(dict.fromkeys(name for run in runs for name in run.by_name())),
        varied=list(dict.fromkeys(key for run in runs for key in differences(runs[0].config, run.config))),
        settings=[flatten(run.config) for run in runs],
    )
    write_atomically(target, page.encode(errors="replace"))
    return target


def _folds_in(folder: Path) -> list[Path]:
    """The runs of a cross-validation, with fold-10 after fold-9."""
    runs = [path for path in folder.glob("fold-*") if Run(path).exists()]
    return sorted(runs, key=lambda path: (len(path.name), path.name))


def _embedded(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
