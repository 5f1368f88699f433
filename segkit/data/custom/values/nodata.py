"""A label raster's nodata value marks what is unlabelled, unless a tool has put that name on the background."""

from collections.abc import Sequence

from segkit.config import DataConfig
from segkit.core.labels import COLOR
from segkit.data.choice import Choice, Keys, Reading
from segkit.data.custom.class_list import Entry
from segkit.data.custom.values.census import Census, Masks
from segkit.data.custom.values.naming import ignored_values
from segkit.io.masks import UNLABELLED


def propose_nodata(masks: Masks, entries: Sequence[Entry], config: DataConfig) -> tuple[Keys, list[str]]:
    """`data.ignore` with the values that the masks declare as nodata, and notes."""
    headers = ((sample.mask_header, sample.mask) for sample, _ in masks if sample.mask_header)
    declared = {_as_raw(header.nodata): path for header, path in headers if header.nodata is not None}
    if not declared or config.ignore == () or config.threshold:
        return {}, []
    census = Census.of(masks, "indices")
    ignored, notes = [], []
    for value in sorted((declared.keys() & census.usage.keys()) - ignored_values(config)):
        is_class = value in config.values if config.values else _is_a_class(value, census, entries)
        if is_class:
            notes.append(f"{declared[value]} calls {value} nodata, but it is needed as a class.")
        elif value == 0 and census.share(0) > 0.5 and not (entries or config.values):
            raise _ask(census, declared[value], config)
        else:
            ignored.append(value)
    return {"ignore": [*(config.ignore or ()), *ignored]} if ignored else {}, notes


def _as_raw(nodata: float) -> int:
    return int(nodata) if 0 <= nodata < COLOR else UNLABELLED


def _is_a_class(value: int, census: Census, entries: Sequence[Entry]) -> bool:
    """It is all that lies around the one other class, or the class list has a name for it."""
    others = [other for other in census.values if other != value]
    if len(others) < 2:
        return True
    if any(entry.value is not None for entry in entries):
        return any(entry.value == value for entry in entries)
    return value == 0 and len(entries) > len(others)


def _ask(census: Census, mask: object, config: DataConfig) -> Choice:
    ignored = list(config.ignore or ())
    return Choice(
        f"{mask} calls 0 nodata, and {census.share(0):.0%} of the pixels are 0. Polygons that were rasterised often "
        "have their background marked so.",
        [Reading("0 is a class.", {"ignore": []}), Reading("0 marks what is unlabelled.", {"ignore": [*ignored, 0]})],
    )
