"""The few things that processes started by `torchrun` do together. With one process each is a plain call.

torch is imported only by those that join a group, so that `check` and `score` do without it.
"""

import gc
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVar

from segkit.core.errors import SegkitError

if TYPE_CHECKING:
    import torch

T = TypeVar("T")

# The longest that one process may wait for another, as when shards of a validation end at different times.
TIMEOUT = timedelta(minutes=30)


def _joined() -> Any:
    """`torch.distributed` if this process is in a group, and otherwise None."""
    dist = sys.modules.get("torch.distributed")
    return dist if dist and dist.is_available() and dist.is_initialized() else None


def rank() -> int:
    return dist.get_rank() if (dist := _joined()) else 0


def world_size() -> int:
    return dist.get_world_size() if (dist := _joined()) else 1


def first_on_machine() -> int:
    """The rank of the first process on this machine."""
    return rank() - int(os.environ.get("LOCAL_RANK", 0)) if _joined() else 0


@contextmanager
def process_group(device: "torch.device | str") -> Iterator[None]:
    """Join the other processes, if `torchrun` started any: over NCCL on GPUs, and gloo elsewhere."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or _joined():
        yield
        return
    import torch
    import torch.distributed as dist

    device = torch.device(device)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=TIMEOUT)
    try:
        yield
    except RuntimeError as error:
        if isinstance(error, dist.DistError) or "gloo" in str(error):  # gloo raises no type of its own
            raise SegkitError(
                f"Lost contact with another process ({error}). Start all of them again; training goes on with --resume."
            ) from None
        raise
    # A DistributedDataParallel that outlived the group would wait for gloo's threads while holding the GIL, which they
    # may need. So it must be gone first.
    gc.collect()
    # Not after a failure: this can wait for processes that are gone.
    dist.destroy_process_group()


def shard(items: Sequence[T]) -> Sequence[T]:
    """This process's share. No item is repeated to even the shares out."""
    return items[rank() :: world_size()]


def on_each(work: Callable[[], T]) -> list[T]:
    """What `work` returns on each process. If it is refused on one, all raise, and none is left waiting."""
    if not (dist := _joined()):
        return [work()]
    outcome: T | Exception
    try:
        outcome = work()
    except (SegkitError, OSError) as error:
        outcome = error
    outcomes: list[Any] = [None] * world_size()
    dist.all_gather_object(outcomes, outcome)
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
    return outcomes


def on_first(work: Callable[[], T]) -> T:
    """Run `work` on the first process alone, and give all its result."""
    results: list[Any] = on_each(lambda: work() if rank() == 0 else None)
    return results[0]


def summed(tensor: "torch.Tensor") -> "torch.Tensor":
    """The sum over processes, in place."""
    if dist := _joined():
        dist.all_reduce(tensor)
    return tensor


def on_any(holds: bool, device: "torch.device") -> bool:
    if not _joined():
        return holds
    import torch

    return bool(summed(torch.tensor(int(holds), device=device)))


def copy_from_first(tensors: Iterator["torch.Tensor"]) -> None:
    if dist := _joined():
        for tensor in tensors:
            dist.broadcast(tensor, 0)
