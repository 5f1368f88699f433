"""Masks and probabilities on a coarse grid, where each cell holds the share of each class."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from segkit.core.counting import class_areas
from segkit.core.resize import Size, shrink_image


def present_classes(classes: np.ndarray, count: int) -> np.ndarray:
    return np.flatnonzero(class_areas(classes)[:count])


def shares_in_cells(classes: np.ndarray, count: int, grid: Size) -> Tensor:
    """[K,rows,columns]. A cell's shares add up to the part of it that is not ignored."""
    shares = torch.zeros(count, *grid)
    for index in present_classes(classes, count):
        shares[index] = torch.from_numpy(shrink_image((classes == index).astype(np.float32), grid))
    return shares


def means_in_cells(maps: np.ndarray, grid: Size) -> Tensor:
    """[K,H,W] to [K,rows,columns]."""
    return F.adaptive_avg_pool2d(torch.from_numpy(maps), grid)
