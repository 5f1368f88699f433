"""How one mask compares with one opinion of its image."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from segkit.core.counting import joint_counts
from segkit.core.labels import IGNORE

MAX_SHIFT = 0.25
"""Of the image's side."""


class Alignment(NamedTuple):
    """Correlations between a mask and an opinion: as the mask lies, and at best when it is moved."""

    as_it_is: float
    shifted: float
    mirrored: float


def confusion(classes: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """[K,K], with the mask in rows: the shares of the labelled pixels, by their most probable class."""
    count = len(probabilities)
    predicted = probabilities.argmax(0).astype(np.uint8)
    counts = joint_counts([classes, predicted], count)
    return (counts / max(np.count_nonzero(classes != IGNORE), 1)).astype(np.float32)


def soft_confusion(shares: Tensor, probabilities: Tensor) -> np.ndarray:
    """The same for cells, each of which counts for every class by its probability."""
    counts = shares.flatten(1) @ probabilities.flatten(1).T
    return (counts / counts.sum().clamp(min=1e-6)).numpy()


def alignment(shares: Tensor, probabilities: Tensor) -> Alignment:
    """Both are [K,rows,columns]. The correlation at every shift comes from one Fourier transform."""
    labelled = shares.sum(0)
    is_present = shares.flatten(1).any(1)
    if is_present.sum() < 2:  # a blank mask lies alike in every place
        return Alignment(0, 0, 0)
    mask = _centred(shares[is_present], labelled)
    opinion = _centred(probabilities[is_present] * labelled, labelled)
    mask /= (mask.norm() * opinion.norm()).clamp(min=1e-6)

    rows, columns = labelled.shape
    padded = (2 * rows, 2 * columns)
    spectrum = torch.fft.rfft2(opinion, padded) * torch.fft.rfft2(mask, padded).conj()
    by_shift = torch.fft.irfft2(spectrum.sum(0), padded)
    down, across = (torch.arange(-round(MAX_SHIFT * side), round(MAX_SHIFT * side) + 1) for side in (rows, columns))
    mirrored = max(float((mask.flip(axes) * opinion).sum()) for axes in ((1,), (2,), (1, 2)))
    return Alignment(float(by_shift[0, 0]), float(by_shift[down][:, across].max()), mirrored)


def _centred(maps: Tensor, labelled: Tensor) -> Tensor:
    """Each map less its mean over what is labelled, and 0 elsewhere."""
    return maps - labelled * maps.sum((1, 2), keepdim=True) / labelled.sum()
