"""What an ablation and a cross-validation share: several runs in one folder, which one command continues."""

from collections.abc import Iterator
from contextlib import contextmanager

from segkit.core.errors import Interrupted
from segkit.runtime import distributed
from segkit.runtime.device import Hardware


@contextmanager
def series_of_runs(device: str, precision: str, to_continue: str) -> Iterator[None]:
    """The processes stay joined from run to run. A run that is stopped would tell how to continue only itself."""
    with distributed.process_group(Hardware.choose(device, precision).device):
        try:
            yield
        except Interrupted:
            raise Interrupted(f"Stopped, and saved. To continue, repeat the command with {to_continue}") from None
