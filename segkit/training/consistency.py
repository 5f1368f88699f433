"""CCNet's category consistent loss: draw each class's embeddings together, and push the classes' means apart."""

import torch
import torch.nn.functional as F
from torch import Tensor

from segkit.core.labels import IGNORE
from segkit.ops.precision import at_least_float32

NEAR, FAR, SHRINK = 0.5, 1.5, 0.001


def category_consistent_loss(embedding: Tensor, masks: Tensor) -> Tensor:
    """embedding: [B,C,h,w]. masks: [B,H,W], read at the embedding's resolution."""
    classes = F.interpolate(masks[:, None].float(), embedding.shape[2:], mode="nearest-exact")[:, 0].long()
    labelled = classes != IGNORE
    points = at_least_float32(embedding).permute(0, 2, 3, 1)[labelled]
    if not len(points):
        return points.sum()
    members = F.one_hot(classes[labelled].unique(return_inverse=True)[1]).to(points.dtype)
    average = (members / members.sum(0)).T
    means = average @ points

    # torch's norm has gradient 0 at 0, where a square root of squares would give NaN.
    distance = (points - members @ means).norm(dim=1)
    spread = torch.where(distance <= FAR, (distance - NEAR).relu().square(), distance - FAR + (FAR - NEAR) ** 2)
    first, second = torch.triu_indices(len(means), len(means), 1, device=means.device)
    crowding = (2 * FAR - (means[first] - means[second]).norm(dim=1)).relu().square().sum() / max(len(first), 1)
    return (average @ spread).mean() + crowding + SHRINK * means.norm(dim=1).mean()
