"""A hash of the data that a run learns from, wherever it lies. A resumed run must find the same."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from segkit.core.errors import InputError
from segkit.core.labels import LabelSpace
from segkit.data.check import Findings
from segkit.data.facts import hash_pixels
from segkit.data.sample import Sample
from segkit.io.files import digest
from segkit.io.images import read_as_format_1


def fingerprints(
    training: Sequence[Sample], findings: Findings, labels: LabelSpace, taught: Sequence[str] = ()
) -> tuple[str, str]:
    """The one that is stored, and the one that release 0.1 stored, which also depends on the images' paths.

    `taught` are hashes of a teacher and of the images that it labels.
    """
    first = next(iter(findings.surveys.values()))
    classes = [str(first.pixels[: len(labels)].tolist()), str(labels)]
    contents = [content for found in findings.surveys.values() for content in sorted(found.contents.values())]
    old_contents = [content for split in findings.surveys for content in sorted(_contents_in_0_1(findings, split))]
    in_order = [first.contents[sample.key] for sample in training]
    ids = [sample.id for sample in training]
    return digest([*in_order, *classes, *contents, *taught]), digest([*ids, *classes, *old_contents, *taught])


def _contents_in_0_1(findings: Findings, split: str) -> Iterator[str]:
    """That release hashed every image as 8-bit RGB. Other kinds are read again, but only where a run may be its."""
    found = findings.surveys[split]
    may_be_its_run = findings.dataset.config.pages == "first"  # which the migration of its config sets
    for sample in findings.dataset.samples(split):
        content, values = found.contents[sample.key], found.values[sample.key]
        if may_be_its_run and not (values.dtype == "uint8" and values.count in (1, 3)):
            with suppress(InputError):
                content = hash_pixels(read_as_format_1(sample.image))
        yield content
