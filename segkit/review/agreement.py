"""How one mask compares with one opinion of its image."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from segkit.core.labels import IGNORE

MAX_SHIFT = 0.25
"""Of the image's side."""


class Alignment(NamedTuple):
    """Correlations between a mask and an opinion: as the mask lies, and at best when moved. NaN if it is blank."""

    as_it_is: float
    shifted: float
    mirrored: float


def predicted_areas(classes: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """[K]: the share of the labelled pixels in which each class is the most probable."""
    predicted = probabilities.argmax(0)[classes != IGNORE]
    return np.bincount(predicted, minlength=len(probabilities)) / max(predicted.size, 1)


def soft_confusion(shares: Tensor, probabilities: Tensor) -> np.ndarray:
    """[K,K], with the mask in rows: shares of the labelled area. A cell counts for every class by its probability."""
    counts = shares.flatten(1) @ probabilities.flatten(1).T
    return (counts / counts.sum().clamp(min=1e-6)).numpy()


def alignment(shares: Tensor, probabilities: Tensor) -> Alignment:
    """Both are [K,rows,columns]. The correlation at every shift comes from one Fourier transform."""
    labelled = shares.sum(0)
    is_present = shares.flatten(1).any(1)
    if is_present.sum() < 2:  # a blank mask lies alike in every place
        return Alignment(math.nan, math.nan, math.nan)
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
