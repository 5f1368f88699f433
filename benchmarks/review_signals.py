"""Candidate signals for the ranking of suspect masks, which `spoilt_masks.py --evidence` keeps for comparing them."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F

from segkit.core.resize import fit_inside, resize_image
from segkit.review import probe
from segkit.review.agreement import alignment, confusion, soft_confusion
from segkit.review.cells import means_in_cells, shares_in_cells
from segkit.review.ranking import Rankings, Subject


def signals(subject: Subject, rankings: Rankings) -> dict[str, np.ndarray]:
    viewer, examiner = subject.viewer, rankings.examiner
    count = len(viewer.labels)
    generator = torch.Generator().manual_seed(0)
    cells = []
    for one in subject.labelled:
        seen = viewer.see(one.sample)
        shares = shares_in_cells(seen.classes, count, seen.grid)
        cells.append(probe.draw_cells(examiner.folds[one.sample.key], viewer.features(seen), shares, generator))
    shallow = slice(0, -256)  # without the deepest map
    shallow_probe = probe.Probe([one._replace(features=one.features[:, shallow]) for one in cells], generator)

    found = defaultdict(list)
    for one in subject.labelled:
        seen = viewer.see(one.sample)
        pixels, size = seen.source.pixels, seen.classes.shape
        shares = shares_in_cells(seen.classes, count, seen.grid)
        features, fold = viewer.features(seen), examiner.folds[one.sample.key]
        opinions = {
            "probe": examiner.probe.probabilities(features, fold),
            "shallow": shallow_probe.probabilities(features[shallow], fold),
        }
        views = {
            "plain": pixels,
            "small": resize_image(pixels, fit_inside(size, None, 0.55)),
            "grey": np.repeat(pixels.mean(2, keepdims=True), 3, 2).astype(np.uint8),
        }
        for name, view in views.items():
            changed = replace(seen, source=replace(seen.source, pixels=view))
            opinions[name] = torch.from_numpy(viewer.probabilities(changed))
        for name, opinion in opinions.items():
            full = F.interpolate(opinion[None], size, mode="bilinear")[0].numpy()
            coarse = opinion if opinion.shape[1:] == seen.grid else means_in_cells(full, seen.grid)
            sure = np.where(full.max(0) > 0.8, seen.classes, 255).astype(np.uint8)
            found[f"x_{name}_hard"].append(confusion(seen.classes, full))
            found[f"x_{name}_sure"].append(confusion(sure, full) * (sure != 255).mean())
            found[f"x_{name}_soft"].append(soft_confusion(shares, coarse))
            found[f"x_{name}_align"].append(alignment(shares, coarse))
            found[f"x_{name}_loss"].append(-(shares * (coarse + 1e-4).log()).mean((1, 2)).numpy())
    return {name: np.array(values, np.float32 if count < 8 else np.float16) for name, values in found.items()}
