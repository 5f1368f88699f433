"""The endless training stream. Position p in it is a function of the seed and p, so a run can start anywhere."""

from collections.abc import Generator

import numpy as np
import torch
from torch import Tensor

from segkit.config import Config
from segkit.data.cache import SampleCache
from segkit.data.teacher_crops import TeacherCrops
from segkit.data.transforms import ThreadAugmentation
from segkit.runtime import distributed
from segkit.runtime.threads import cores, map_ahead

Batch = dict[str, Tensor]
"""By name: "images" are fitted pixels [B,H,W,bands], and "masks" are classes [B,H,W]. See also `TeacherCrops`."""


class Stream:
    """Item s is this process's share of the batch of step s, counting from 1."""

    def __init__(
        self,
        samples: SampleCache,
        config: Config,
        held_out: int = 0,
        held_out_until: int = 0,
        for_teacher: SampleCache | None = None,
    ) -> None:
        """The last `held_out` samples are drawn only after the step `held_out_until`."""
        self.teacher_crops = TeacherCrops(for_teacher, config) if for_teacher else None
        self.untaught_steps = config.untaught_steps
        self.samples, self.seed = samples, config.seed
        self.held_out = held_out
        self.joined_at = held_out_until * config.train.batch_size
        self.per_thread = ThreadAugmentation(config, samples.bands)
        self.batch_size = config.train.batch_size
        share = self.batch_size // distributed.world_size()
        self.offsets = range(distributed.rank() * share, (distributed.rank() + 1) * share)

    def crop_at(self, position: int) -> tuple[np.ndarray, np.ndarray]:
        count = len(self.samples) - (self.held_out if position < self.joined_at else 0)
        image, mask = self.samples.at(position, count, (self.seed, 0))
        return self.per_thread.augmentation(image, mask, np.random.default_rng([self.seed, 1, position]))

    def __getitem__(self, step: int) -> Batch:
        positions = [(step - 1) * self.batch_size + offset for offset in self.offsets]
        images, masks = zip(*map(self.crop_at, positions), strict=True)
        batch = {"images": np.stack(images), "masks": np.stack(masks)}
        if self.teacher_crops and step > self.untaught_steps:
            crops = [self.teacher_crops.at(position) for position in positions]
            batch |= {view: np.stack([crop[view] for crop in crops]) for view in crops[0]}
        return {name: torch.from_numpy(values) for name, values in batch.items()}

    def batches(self, steps: range, workers: int | None, device: torch.device) -> Generator[Batch, None, None]:
        """The workers are threads, as decoding and OpenCV release the GIL.

        Processes would need room in /dev/shm and a `__main__` guard in the caller's script, and can outlive it.
        """
        if workers is None:  # on a CPU, the model needs the cores more
            workers = min(cores() // 8 if device.type == "cpu" else cores() - 1, 12)

        def load(step: int) -> Batch:
            batch = self[step]
            if device.type != "cuda":
                return batch
            with torch.cuda.device(device):  # a new thread would otherwise open a context on the first GPU
                return {name: tensor.pin_memory() for name, tensor in batch.items()}

        yield from map_ahead(load, steps, workers) if workers else map(load, steps)
