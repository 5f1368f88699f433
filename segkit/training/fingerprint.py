"""A hash of the data that a run learns from, wherever it lies. A resumed run must find the same."""

from collections.abc import Sequence

from segkit.core.labels import LabelSpace
from segkit.data.check import Findings
from segkit.data.sample import Sample
from segkit.io.files import digest


def fingerprints(training: Sequence[Sample], findings: Findings, labels: LabelSpace) -> tuple[str, str]:
    """The one that is stored, and the one that release 0.1 stored, which also depends on the images' paths."""
    first = next(iter(findings.surveys.values()))
    contents = [content for found in findings.surveys.values() for content in sorted(found.contents.values())]
    rest = [str(first.pixels[: len(labels)].tolist()), str(labels), *contents]
    in_order = [first.contents[sample.key] for sample in training]
    return digest([*in_order, *rest]), digest([*(sample.id for sample in training), *rest])
