"""A teacher's confident predictions on plain crops, as labels for strongly changed ones (FixMatch, Sohn et al., 2020).

The teacher is the model's own running average, or any other model.
"""

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from segkit.config import Config
from segkit.core.errors import InputError, first_few
from segkit.core.labels import IGNORE, LabelSpace, match_names
from segkit.core.resize import Size, fit_inside, resize_image
from segkit.core.spec import ModelSpec
from segkit.data.loading import Batch
from segkit.inference.loading import open_model
from segkit.inference.networks import Array
from segkit.inference.networks.ensemble import with_scaling
from segkit.models.running import Model, as_input, can_be_replayed
from segkit.runtime import distributed
from segkit.runtime.cuda_graphs import Inputs, Replayer
from segkit.runtime.device import Hardware

TAUGHT_STEP_COST = 2.4
"""In steps without a teacher: twice the crops to learn from, and a prediction for half of them."""


@dataclass(frozen=True)
class Teacher:
    network: Callable[[np.ndarray], Array]
    """Fitted pixels [B,H,W,bands] to logits at any stride."""
    classes: Tensor
    """The student's class for each of the teacher's, or IGNORE."""
    min_confidence: float
    hardware: Hardware
    zoom: float = 1.0
    """How much larger than the student the teacher sees things."""
    align_corners: bool = False

    def label(self, batch: Batch) -> Batch:
        """Replace the views of `TeacherCrops` by "taught images" and "taught masks"."""
        batch = dict(batch)
        masks = self._confident_classes(batch.pop("plain").numpy())
        images, padding, patch = (self.hardware.upload(batch.pop(name)) for name in ("strong", "padding", "patch"))
        masks.masked_fill_(padding, IGNORE)
        # CutMix comes after the teacher, which so sees every object in its true surroundings.
        batch["taught images"] = torch.where(patch[..., None], images.roll(1, 0), images)
        batch["taught masks"] = torch.where(patch, masks.roll(1, 0), masks)
        return batch

    def _confident_classes(self, crops: np.ndarray) -> Tensor:
        size: Size = crops.shape[1:3]
        seen = np.stack([resize_image(crop, fit_inside(size, None, self.zoom)) for crop in crops])
        logits = torch.as_tensor(self.network(seen), device=self.hardware.device)
        masks = []
        for one in logits.split(1):  # full-size logits of many classes are large
            coarse = one.contiguous(memory_format=torch.channels_last)
            full = F.interpolate(coarse, size, mode="bilinear", align_corners=self.align_corners)
            confidence, best = full[0].movedim(0, -1).softmax(-1).max(-1)
            masks.append(self.classes[best].masked_fill_(confidence < self.min_confidence, IGNORE))
        return torch.stack(masks)


def own_teacher(average: Model, classes: int, config: Config, hardware: Hardware) -> Teacher:
    """It reads the running average as that changes, so it has no state of its own to resume."""
    replayer = Replayer(enabled=can_be_replayed(average))
    average.eval()

    @torch.no_grad()
    def logits(inputs: Inputs) -> Tensor:
        with hardware.autocast():
            return average.outputs(as_input(inputs["images"]))["main"].float()

    def network(images: np.ndarray) -> Tensor:
        if hardware.device.type != "cuda":  # without SyncBatchNorm they differ, and only the first's are saved
            distributed.copy_from_first(average.buffers())
        with hardware.selected():
            return replayer.run(logits, {"images": hardware.upload(torch.from_numpy(images))})

    same_classes = hardware.upload(torch.arange(classes, dtype=torch.uint8))
    confidence = config.teacher.min_confidence
    return Teacher(network, same_classes, confidence, hardware, align_corners=config.model.align_corners)


def given_teacher(path: Path, student: ModelSpec, config: Config, hardware: Hardware) -> Teacher:
    is_onnx = path.suffix.lower() == ".onnx"  # which picks its own engine
    opened = open_model(path, *(("auto", "auto") if is_onnx else (str(hardware.device), hardware.precision)))
    spec = opened.card.spec
    kind = attrgetter("numbers", "dtype", "is_color")
    if kind(spec.bands) != kind(student.bands):
        raise InputError(
            f"The teacher {path} takes {spec.bands}, and these images are {student.bands}. Give a teacher that learnt "
            "from such images, or choose its bands with data.bands."
        )
    classes = hardware.upload(_student_classes(spec.labels, student.labels, path))
    assert student.image_size
    teachers_size = fit_inside(student.image_size, spec.protocol.fit, spec.zoom)
    students_size = fit_inside(student.image_size, config.test.fit, student.zoom)
    zoom = max(teachers_size) / max(students_size)

    def network(images: np.ndarray) -> Array:
        return opened.network(with_scaling(images, student.bands, spec.bands))

    return Teacher(network, classes, config.teacher.min_confidence, hardware, zoom, spec.architecture.align_corners)


def _student_classes(teachers: LabelSpace, students: LabelSpace, path: Path) -> Tensor:
    """A teacher that lacked a class would teach that it is something else."""
    matches = match_names(students.names, teachers.names)
    if unknown := [name for index, name in enumerate(students.names) if index not in matches]:
        raise InputError(
            f"The teacher {path} does not know {first_few(unknown)}. Its classes are {first_few(teachers.names, 10)}. "
            "Train it on this dataset first, or give the classes its names."
        )
    classes = torch.full((len(teachers),), IGNORE, dtype=torch.uint8)
    classes[list(matches.values())] = torch.tensor(list(matches), dtype=torch.uint8)
    return classes
