"""Several processes of `torchrun` at one `predict`: each input goes to one of them."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

from segkit.inference.jobs import Job
from segkit.runtime import distributed

LONGEST_WAIT = timedelta(days=7)
"""For the other processes. One of them may have a long video, while this one had a few images."""


def share_jobs(jobs: list[Job], predict: Callable[[list[Job]], None]) -> list[Job]:
    """Call `predict` on this process's share of the unfinished jobs. Returns all jobs, as each process left its own."""
    if distributed.world_size() == 1:
        predict([job for job in jobs if job.pending()])
        return jobs
    import torch.distributed

    patient_group: Any = torch.distributed.new_group(timeout=LONGEST_WAIT, backend="gloo")
    own = dict(distributed.shard([(number, job) for number, job in enumerate(jobs) if job.pending()]))
    predict(list(own.values()))
    torch.distributed.barrier(patient_group)
    by_number = dict(enumerate(jobs))
    for finished in distributed.on_each(lambda: own):
        by_number |= finished
    return list(by_number.values())
