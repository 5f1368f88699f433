"""Which unlabelled images would teach the most.

The images that a model is least sure of tend to be odd, and alike. So each region that it is unsure of asks for a
labelled region like itself, and the images are picked one by one, each for the demand that it meets and no earlier
pick has met. That is the greedy solution of a facility location problem. A near copy of a pick meets none.
"""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

SMALLEST_REGION = 0.002
"""As a share of the image."""
MAX_REGIONS_AN_IMAGE = 12
MAX_DEMANDS = 2000
"""A sample of this many regions stands for them all, so that the cost grows only with the number of images."""
SHARPNESS = 4
"""Two regions are alike by exp(SHARPNESS * (cosine - 1))."""


class Regions(NamedTuple):
    """An image, as one region for each class."""

    descriptors: Tensor
    """[R,D], of unit length, in half precision."""
    doubts: Tensor
    """[R]: how unsure the model is of each."""


def regions_of(features: Tensor, probabilities: Tensor) -> Regions:
    """From standardised features [D,rows,columns], and the model's probabilities over the same cells."""
    weights = probabilities.flatten(1)
    areas = weights.mean(1)
    largest = areas.argsort(descending=True)[:MAX_REGIONS_AN_IMAGE]
    kept = largest[areas[largest] >= min(SMALLEST_REGION, float(areas.max()))]
    descriptors = F.normalize(weights[kept] @ features.flatten(1).T, dim=1)
    # Mean IoU counts a small class as much as a large one, so a region's area counts only a little.
    wrong_share = 1 - weights[kept].square().sum(1) / weights[kept].sum(1).clamp(min=1e-6)
    return Regions(descriptors.half(), wrong_share * areas[kept] ** 0.25)


def rank_by_gain(unlabelled: Sequence[Regions], labelled: Sequence[Regions]) -> list[tuple[int, float]]:
    """The index of each unlabelled image, best first, with the share of the unmet demand that it meets."""
    demands, doubts = _demands(unlabelled)

    def likeness(image: Regions) -> np.ndarray:
        """For each demand, to the image's closest region."""
        cosines = (demands @ image.descriptors.float().T).amax(1)
        return (SHARPNESS * (cosines - 1)).exp().numpy()

    met = np.zeros(len(demands), np.float32)
    for image in labelled:
        met = np.maximum(met, likeness(image))
    unmet = max(float(doubts @ (1 - met)), 1e-9)

    # A gain can only fall as others are picked, so only the best of the stale gains needs computing again.
    offers = list(map(likeness, unlabelled))
    queue = [(-np.inf, index) for index in range(len(unlabelled))]
    ranking = []
    while queue:
        _, index = heapq.heappop(queue)
        offered = offers[index]
        gain = float(doubts @ np.maximum(offered - met, 0))
        if queue and gain < -queue[0][0]:
            heapq.heappush(queue, (-gain, index))
        else:
            ranking.append((index, gain / unmet))
            met = np.maximum(met, offered)
    return ranking


def _demands(images: Sequence[Regions]) -> tuple[Tensor, np.ndarray]:
    descriptors = [descriptor for image in images for descriptor in image.descriptors]
    doubts = torch.cat([image.doubts for image in images])
    chosen = torch.randperm(len(doubts), generator=torch.Generator().manual_seed(0))[:MAX_DEMANDS]
    return torch.stack([descriptors[index] for index in chosen.tolist()]).float(), doubts[chosen].numpy()
