"""Ranking masks by how far their evidence stands out from that of the others.

Each test measures one kind of mistake. How much of it is usual depends on the data, and on whether the model has
learnt the mask. So each measure becomes a robust z-score among like images, and a mask's score is its highest.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from segkit.review.evidence import Evidence

STANDS_OUT = 5.0
FEWEST_ALIKE = 8
"""Fewer images cannot tell what is usual among them."""
GOOD_FIT = 0.7
"""As a share of the usual correlation."""
SPECK = 0.1
"""A false alarm of this share of the usual foreground counts little, even where the mask is empty."""
UPPER_QUARTILE = 0.674
"""Of a normal distribution, in standard deviations."""


class Suspicion(NamedTuple):
    score: float
    reason: str
    by_probe: bool
    """The probe raised it, and not the model."""

    @property
    def stands_out(self) -> bool:
        return self.score >= STANDS_OUT


class _Test(NamedTuple):
    measures: Sequence[float] | np.ndarray
    """One for each mask. Higher is worse."""
    least_spread: float
    """Where the masks agree more closely than this, a difference of this size still means little."""
    reasons: str | Sequence[str]
    by_probe: bool


def suspicions(evidence: Sequence[Evidence], is_learnt: Sequence[bool], names: Sequence[str]) -> list[Suspicion]:
    """One for each mask. `is_learnt` tells those that the model was trained on."""
    tests = list(_tests(evidence, names))
    scores = np.array([_z_scores(np.array(test.measures), np.array(is_learnt), test.least_spread) for test in tests])
    found = []
    for index, own in enumerate(scores.T):
        score = float(own.max())
        if score < STANDS_OUT:
            found.append(Suspicion(score, "The mask does not stand out.", tests[own.argmax()].by_probe))
            continue
        # A test that names the mistake comes before one that only finds it.
        telling = np.flatnonzero(own >= max(STANDS_OUT, score / 3))
        test = tests[telling[0]]
        reason = test.reasons if isinstance(test.reasons, str) else test.reasons[index]
        found.append(Suspicion(score, reason, test.by_probe))
    return found


def _tests(evidence: Sequence[Evidence], names: Sequence[str]) -> Iterator[_Test]:
    """The most telling first, and of each the model's before the probe's, whose picture is coarser."""
    areas = np.array([one.mask_areas for one in evidence])
    commonest = int(areas.sum(0).argmax())
    drawn = areas.sum(1) - areas[:, commonest]
    usually_drawn = float(np.median(drawn[drawn > 0])) if drawn.any() else 1.0
    alignments = {
        False: np.array([one.model_alignment for one in evidence]).T,
        True: np.array([one.probe_alignment for one in evidence]).T,
    }
    for by_probe, (as_it_is, shifted, mirrored) in alignments.items():
        gains = _gains(as_it_is, mirrored) * (mirrored >= shifted)
        yield _Test(gains, 0.015, "The mask fits better when it is mirrored or turned over.", by_probe)
    for by_probe, (as_it_is, shifted, _) in alignments.items():
        yield _Test(_gains(as_it_is, shifted), 0.005, "The mask fits better when it is shifted.", by_probe)
    lacks = "The mask lacks much of what the image seems to show."
    lacking = areas[:, commonest] - [one.model_areas[commonest] for one in evidence]
    yield _Test(lacking / (drawn + SPECK * usually_drawn), 0.1, lacks, by_probe=False)
    # The probe finds a little in every image, so it would accuse each mask that is rightly empty of lacking it all.
    lacking = areas[:, commonest] - [one.probe_areas[commonest] for one in evidence]
    yield _Test(lacking / np.maximum(drawn, usually_drawn), 0.05, lacks, by_probe=True)
    margins, reasons = zip(*_mistaken_classes(evidence, names, commonest, usually_drawn), strict=True)
    yield _Test(margins, 0.03, reasons, by_probe=True)
    for by_probe, (as_it_is, _, _) in alignments.items():
        yield _Test(1 - as_it_is, 0.02, "The mask's regions are not where they are expected.", by_probe)


def _gains(as_it_is: np.ndarray, moved: np.ndarray) -> np.ndarray:
    """Any bad mask fits a little better somewhere else. So a gain counts only if the mask then fits as others do."""
    usual = np.ma.median(np.ma.masked_invalid(as_it_is)).item()
    return (moved - as_it_is).clip(min=0) * (moved >= GOOD_FIT * usual)


def _mistaken_classes(
    evidence: Sequence[Evidence], names: Sequence[str], commonest: int, usually_drawn: float
) -> Iterator[tuple[float, str]]:
    """For each mask, how much more one of its classes looks like another class than like itself.

    Some classes are always confused. So a region is compared with what the probe makes of each class in other images.
    """
    usual = np.full((len(names), len(names)), 1e-3 / len(names))
    for one in evidence:
        usual[one.classes] += _weighted_rows(one)
    for one in evidence:
        others = usual.copy()
        others[one.classes] -= _weighted_rows(one)
        others = others.clip(min=0) / others.sum(1, keepdims=True)
        likeness = np.sqrt(one.probe_rows) @ np.sqrt(others).T  # the Bhattacharyya coefficient
        areas = one.mask_areas[one.classes] * (one.classes != commonest)
        margins = likeness.max(1) - likeness[np.arange(len(areas)), one.classes]
        margins *= areas / max(areas.sum(), usually_drawn)
        if not margins.any():
            yield 0.0, ""
            continue
        worst = margins.argmax()
        stated, seeming = names[one.classes[worst]], names[likeness[worst].argmax()]
        yield float(margins[worst]), f"What the mask calls '{stated}' looks like '{seeming}'."


def _weighted_rows(evidence: Evidence) -> np.ndarray:
    return evidence.probe_rows * np.sqrt(evidence.mask_areas[evidence.classes, None])


def _z_scores(measures: np.ndarray, is_learnt: np.ndarray, least_spread: float) -> np.ndarray:
    """From the median, in units of the upper half's spread. A measure that is NaN does not apply, and scores 0."""
    scores = np.zeros(len(measures))
    applies = ~np.isnan(measures)
    for group in (applies & is_learnt, applies & ~is_learnt):
        if group.any():
            alike = group if group.sum() >= FEWEST_ALIKE else applies
            median, quartile = np.percentile(measures[alike], [50, 75])
            scores[group] = (measures[group] - median) / max((quartile - median) / UPPER_QUARTILE, least_spread)
    return scores
