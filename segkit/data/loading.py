"""The endless training stream. Position p in it is a function of the seed and p, so a run can start anywhere."""

import signal
from collections.abc import Generator
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from segkit import distributed
from segkit.config import Config
from segkit.data.cache import SampleCache
from segkit.data.transforms import Augmentation
from segkit.errors import InputError
from segkit.threads import cores

Batch = tuple[Tensor, Tensor]
"""uint8 images [B,H,W,3] and classes [B,H,W]."""


@lru_cache(2)
def _epoch_order(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, epoch]).permutation(count)


class Stream(Dataset[Batch | InputError]):
    """Item s is this process's share of the batch of step s, counting from 1."""

    def __init__(self, samples: SampleCache, config: Config) -> None:
        self.samples, self.seed = samples, config.seed
        self.augmentation = Augmentation(config)
        self.batch_size = config.train.batch_size
        share = self.batch_size // distributed.world_size()
        self.offsets = range(distributed.rank() * share, (distributed.rank() + 1) * share)

    def crop_at(self, position: int) -> tuple[np.ndarray, np.ndarray]:
        epoch, index = divmod(position, len(self.samples))
        image, mask = self.samples[_epoch_order(self.seed, epoch, len(self.samples))[index]]
        return self.augmentation(image, mask, np.random.default_rng([self.seed, 1, position]))

    def __getitem__(self, step: int) -> Batch | InputError:
        try:
            images, masks = zip(*(self.crop_at((step - 1) * self.batch_size + i) for i in self.offsets), strict=True)
        except InputError as error:
            return error  # raised in a worker, it would come back wrapped in a traceback
        return torch.from_numpy(np.stack(images)), torch.from_numpy(np.stack(masks))

    def batches(self, steps: range, workers: int | None, device: torch.device) -> Generator[Batch, None, None]:
        if workers is None:  # on a CPU, the model needs the cores more
            workers = min(cores() // 8 if device.type == "cpu" else cores() - 1, 12)
        loader = DataLoader(
            self,
            batch_size=None,
            sampler=steps,
            num_workers=workers,
            pin_memory=device.type == "cuda",
            worker_init_fn=_start_worker,
        )
        iterator: Any = iter(loader)
        try:
            for batch in iterator:
                if isinstance(batch, InputError):
                    raise batch
                yield batch[0], batch[1]
        finally:
            if workers:  # they ignore the signal with which Python would end them at exit
                iterator._shutdown_workers()


def _start_worker(_: int) -> None:
    cv2.setNumThreads(0)
    # Ctrl-C and schedulers signal the workers too. They must live until the trainer has saved.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
