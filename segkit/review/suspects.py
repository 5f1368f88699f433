"""Ranking masks by how far their evidence stands out from that of the others."""

from collections.abc import Sequence
from typing import NamedTuple

from segkit.review.evidence import Evidence


class Suspicion(NamedTuple):
    score: float
    reason: str
    by_probe: bool = True

    @property
    def stands_out(self) -> bool:
        return self.score > 0.3


def suspicions(evidence: Sequence[Evidence], is_learnt: Sequence[bool], names: Sequence[str]) -> list[Suspicion]:
    """One for each mask. `is_learnt` tells those that the model was trained on."""
    return [Suspicion(1 - min(one.model_alignment.as_it_is, one.probe_alignment.as_it_is), "") for one in evidence]
