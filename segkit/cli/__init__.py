"""The command line. Each command imports its code when it runs, so that `--help` answers at once."""

import atexit
import gc
import io
import os
import sys
from argparse import Namespace
from collections.abc import Sequence

from segkit.cli.arguments import parse
from segkit.cli.quick_start import import_timm_alone, only_runs_weights
from segkit.core.errors import SegkitError, out_of_resources
from segkit.io.missing_packages import naming_missing_packages


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse(sys.argv[1:] if argv is None else argv)
    if argv is None:  # the process is ours, and not a caller's
        # Imports make no garbage, and looking for it takes a third of their time, and again at exit.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the terminal cannot show must not end the command
        sys.stdout.reconfigure(errors="backslashreplace")
    # Large tensors on huge pages: most of their page faults go. torch reads this as it starts.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    try:
        with (
            out_of_resources("Work on less at a time: give --window, or fewer or smaller --scales."),
            naming_missing_packages("This command"),
        ):
            if argv is None and only_runs_weights(arguments):
                import_timm_alone()
            _run(arguments)
    except SegkitError as error:
        return _fail(str(error), error.exit_status)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        if not error.filename:
            raise
        return _fail(f"{error.filename}: {error.strerror}. Check the path and its permissions.", 2)
    except KeyboardInterrupt:
        return _fail("Interrupted.", 130)
    return 0


def _run(arguments: Namespace) -> None:
    """Where the data allows several readings, the command starts again with the one that the user picks."""
    from segkit.cli import commands
    from segkit.cli.plugins import import_plugin
    from segkit.data.choice import Choice

    arguments.plugin = [import_plugin(name) for name in getattr(arguments, "plugin", ())]
    while True:
        try:
            return getattr(commands, arguments.command)(arguments)
        except Choice as choice:
            from segkit.cli.choosing import choose

            arguments.overrides = [*getattr(arguments, "overrides", []), *choose(choice, arguments)]


def _fail(message: str, status: int) -> int:
    print(f"segkit: {message}", file=sys.stderr)
    return status
