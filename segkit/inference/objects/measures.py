"""What is told of each object, in the table and beside its outline."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from segkit.inference.objects.tracing import ResultMask, TracedPage
from segkit.io.geotiff import Grid
from segkit.io.ground import transformed

COLUMNS = ("object", "class", "pixels", "left", "top", "width", "height", "x", "y", "confidence")
GROUND_COLUMNS = ("area_m2", "width_m", "height_m", "map_x", "map_y")
FRAME_COLUMNS = ("frame", "seconds")


def measures(mask: ResultMask, page: TracedPage) -> Iterator[dict[str, Any]]:
    """For each of the page's regions, by column."""
    for number, (region, confidence) in enumerate(zip(page.regions, page.confidences, strict=True), 1):
        centre = region.centre
        name = mask.labels.names[region.class_index]
        values = [number, name, region.area, *region.box, *centre.round(2).tolist(), confidence]
        row = dict(zip(COLUMNS, values, strict=True))
        if mask.grid:
            row |= _on_the_ground(row, centre, mask.grid)
        if mask.has_pages:
            row |= {"frame": page.frame, "seconds": page.seconds}
        yield row


def _on_the_ground(row: dict[str, Any], centre: np.ndarray, grid: Grid) -> dict[str, Any]:
    found: dict[str, Any] = {}
    if grid.pixel_in_metres:
        width, height, area = grid.pixel_in_metres
        sizes = {"area_m2": row["pixels"] * area, "width_m": row["width"] * width, "height_m": row["height"] * height}
        found |= {column: float(f"{size:.7g}") for column, size in sizes.items()}
    if grid.transform:
        found["map_x"], found["map_y"] = transformed(centre, grid.transform).tolist()
    return found
