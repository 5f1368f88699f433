"""GeoJSON: shapes in map coordinates, each with properties, of which one may be its class."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from segkit.data.custom.formats.annotations import FOREGROUND, Annotation, Document, Format, first_bytes, reading
from segkit.data.custom.formats.shapes import NOTHING, Patch, Shape, Size
from segkit.data.custom.text import read_json
from segkit.io.geotiff import import_rasterio
from segkit.io.ground import LONGITUDE_AND_LATITUDE

# EPSG:32633, urn:ogc:def:crs:EPSG:6.6:32633 or http://www.opengis.net/def/crs/EPSG/0/32633
_CRS_CODE = re.compile(r"(?:.*[:/])?(EPSG|ESRI|OGC)(?:[:/][\d.]*)?[:/](\w+)", re.IGNORECASE)
_DEPTH_OF_PARTS = {"Point": 2, "LineString": 1, "Polygon": 0}
"""How many lists short of a list of rings each kind's coordinates are."""


class Figure(NamedTuple):
    """One polygon, line or point."""

    kind: str
    """A key of `_DEPTH_OF_PARTS`."""
    rings: list[np.ndarray]
    """Each is [points,2], as x and y. A polygon's first is its outline, and the others are its holes."""
    properties: dict[str, Any]
    file: Path
    crs: Any
    """A `rasterio.crs.CRS`, or None for that of the image."""

    def bounds(self) -> tuple[float, ...]:
        """The least x and y, then the greatest."""
        return *self.rings[0].min(0), *self.rings[0].max(0)


def _recognises(path: Path) -> bool:
    return path.suffix.lower() == ".geojson" or b'"FeatureCollection"' in first_bytes(path)


def _read(path: Path) -> Document:
    content = read_json(path)
    with reading(path, "GeoJSON"):
        features = content["features"] if content["type"] == "FeatureCollection" else [content]
        figures: list[Figure] = []
        empty = 0
        for feature in features:
            geometry = feature.get("geometry") if "geometry" in feature else feature
            properties = dict(feature.get("properties") or {})
            parts = [Figure(kind, rings, properties, path, None) for kind, rings in _parts(geometry)]
            figures += parts
            empty += not parts
        crs = _stated_crs(content["crs"]) if content.get("crs") else _unstated_crs(figures)
    shapes = [Shape(FOREGROUND, _no_cover, figure._replace(crs=crs), figure.kind == "Polygon") for figure in figures]
    notes = [f"{path} has {empty:,} features with no geometry, which cover nothing."] if empty else []
    return Document([Annotation(path.name, shapes)], notes=notes)


def _parts(geometry: dict[str, Any] | None) -> Iterator[tuple[str, list[np.ndarray]]]:
    """Collections and multi-part geometries, taken apart."""
    if not geometry:
        return
    if geometry["type"] == "GeometryCollection":
        for member in geometry["geometries"]:
            yield from _parts(member)
        return
    kind = geometry["type"].removeprefix("Multi")
    if kind not in _DEPTH_OF_PARTS:
        raise ValueError(f"'{geometry['type']}' is no kind of geometry")
    parts = [geometry["coordinates"]] if kind == geometry["type"] else geometry["coordinates"]
    for rings in filter(None, parts):
        for _ in range(_DEPTH_OF_PARTS[kind]):
            rings = [rings]
        if rings[0]:
            yield kind, [_as_points(ring) for ring in rings if ring]


def _as_points(ring: list[list[float]]) -> np.ndarray:
    points = np.array([(x, y) for x, y, *_ in ring], float)  # a third number is the height
    if points.ndim != 2 or not np.isfinite(points).all():
        raise ValueError("a position is not a pair of numbers")
    return points


def _stated_crs(member: dict[str, Any]) -> Any:
    """Only a code or WKT. GDAL's general parser would also follow a name that is an address or a file."""
    rasterio = import_rasterio()
    stated = member["properties"]
    name = str(stated["name"] if "name" in stated else f"{member['type']}:{stated.get('code')}").strip()
    code = _CRS_CODE.fullmatch(name)
    try:
        with rasterio.Env():
            crs = rasterio.CRS
            return crs.from_authority(code[1].upper(), code[2]) if code else crs.from_wkt(name)
    except rasterio.errors.CRSError:
        raise ValueError(f"its crs, '{name[:80]}', is neither a known code such as EPSG:32633 nor WKT") from None


def _unstated_crs(figures: list[Figure]) -> Any:
    """Tools also write projected coordinates with no `crs`. Those can only be meant in the image's."""
    are_degrees = all((np.abs(figure.rings[0]).max(0) <= (360, 90)).all() for figure in figures)
    return import_rasterio().CRS.from_string(LONGITUDE_AND_LATITUDE) if are_degrees else None


def _no_cover(figure: Figure, size: Size) -> Patch:
    """`MapDrawing` draws all of a window's figures at once."""
    return NOTHING


GEOJSON = Format("GeoJSON", (".geojson", ".json"), _recognises, _read, file_per_image=True)
