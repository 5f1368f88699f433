"""The objects in a mask file of an output folder, page by page."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from segkit.core.labels import LabelSpace
from segkit.core.resize import Size
from segkit.inference.file_memo import FileMemo
from segkit.inference.objects.regions import Region, find_regions, mean_values
from segkit.inference.outputs import was_edited
from segkit.io.geotiff import Grid, import_rasterio, is_georeferenced, open_raster
from segkit.io.ground import grid_of
from segkit.io.provenance import Origin, class_indices, origin_of
from segkit.io.results import Page, read_result


@dataclass(frozen=True)
class TracedPage:
    size: Size
    regions: list[Region]
    confidences: list[float | None]
    """Each region's mean probability, where that is known."""
    frame: int | None
    seconds: float | None


@dataclass(frozen=True)
class ResultMask:
    path: Path
    image: Path
    labels: LabelSpace
    grid: Grid | None
    confidence: Path | None
    """The picture of the probabilities that go with these very pixels."""

    @classmethod
    def open(cls, path: Path, image: Path, memo: FileMemo) -> "ResultMask | None":
        """None if segkit did not write it, so that its classes are unknown."""
        origin = origin_of(path)
        if not origin or origin.kind != "masks":
            return None
        confidence = path.parents[1] / "confidence" / path.name
        is_same_prediction = _have_same_sources(origin, origin_of(confidence)) and not was_edited(path, origin, memo)
        grid = grid_of(path) if is_georeferenced(path) else None
        return cls(
            path, image, LabelSpace.of(origin.names, origin.colors), grid, confidence if is_same_prediction else None
        )

    @property
    def has_pages(self) -> bool:
        return self.path.suffix == ".tif" and not self.grid

    def pages(self, min_area: int) -> Iterator[TracedPage]:
        confidence_pages = read_result(self.confidence) if self.confidence else repeat(None)
        for number, (page, confidence) in enumerate(zip(read_result(self.path), confidence_pages, strict=False)):
            regions = self._regions(page, min_area)
            means: list[Any] = [None] * len(regions)
            if confidence:
                means = (mean_values(regions, map(np.asarray, confidence.strips)) / 255).round(4).tolist()
            yield TracedPage((page.height, page.width), regions, means, number if self.has_pages else None, page.time)

    def _regions(self, page: Page, min_area: int) -> list[Region]:
        classes = set(range(len(self.labels))) - {self.labels.background}
        if self.grid:
            with open_raster(self.path) as raster:
                if raster.count == 1:  # unless an editor saved it in colours
                    return find_regions(import_rasterio().band(raster, 1), classes, min_area)
        mask = np.vstack([class_indices(strip, self.labels.colors) for strip in page.strips])
        return find_regions(mask, classes, min_area)


def _have_same_sources(mask: Origin, other: Origin | None) -> bool:
    return other is not None and (mask.input_hash, mask.settings_hash) == (other.input_hash, other.settings_hash)
