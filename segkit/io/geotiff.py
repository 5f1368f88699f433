"""GeoTIFF files as a Source and a Sink, a window at a time. rasterio is imported only when such a file is met."""

import errno
import math
import os
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import numpy as np

from segkit.core.errors import InputError
from segkit.core.labels import IGNORE, Color
from segkit.core.resize import Size
from segkit.io.images import TIFF_SIGNATURES
from segkit.io.sources import spread_windows

BLOCK = 256
"""The side of a written file's tiles."""
CACHE_BYTES = (128 << 20, 768 << 20)
"""The least and the most for GDAL's decoded blocks, which would otherwise fill a twentieth of the machine's memory."""
OPAQUE_VALUES = (1, 255, 32767, 65535)

_GEO_TAGS = ("ModelPixelScaleTag", "ModelTiepointTag", "ModelTransformationTag", "RPCCoefficientTag")
_SIDECAR_ENDINGS = (".tfw", ".tifw", ".tiffw", ".wld", ".rpb", "_rpc.txt")
_EARTH_CENTRED = "EPSG:4978"


def is_georeferenced(path: Path) -> bool:
    """Whether this is a TIFF with a place on the earth, in its tags or in a file beside it. False if unreadable."""
    try:
        with path.open("rb") as file:
            if file.read(4) not in TIFF_SIGNATURES:
                return False
            import tifffile  # slow to import

            file.seek(0)
            with tifffile.TiffFile(file) as tiff:
                if any(name in tiff.pages.first.tags for name in _GEO_TAGS):
                    return True
        if not _has_sidecar(path):
            return False
        with _open(path, sidecars=True) as dataset:
            return Grid.of(dataset).is_placed
    except Exception:  # a damaged header fails in many ways, and the file's reader will say how
        return False


def _has_sidecar(path: Path) -> bool:
    endings = (*_SIDECAR_ENDINGS, *map(str.upper, _SIDECAR_ENDINGS), f"{path.suffix}.aux.xml")
    return any(path.with_name(path.stem + ending).exists() for ending in endings)


@cache
def import_rasterio() -> ModuleType:
    """rasterio, with a bounded cache, and with no downloads of datum grids, which conda's PROJ makes by default."""
    os.environ["PROJ_NETWORK"] = "OFF"
    import rasterio
    import rasterio.features
    import rasterio.warp

    if "GDAL_CACHEMAX" not in os.environ:
        rasterio.env.set_gdal_config("GDAL_CACHEMAX", CACHE_BYTES[0])
    warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning)
    return rasterio


def _make_room_in_cache(dataset: Any) -> None:
    """For a row of the file's blocks. With less, reading a few rows at a time decodes each block again and again."""
    settings = import_rasterio().env
    pixels = dataset.block_shapes[0][0] * dataset.width
    wanted = min(3 * pixels * dataset.count * np.dtype(dataset.dtypes[0]).itemsize // 2, CACHE_BYTES[1])
    if "GDAL_CACHEMAX" not in os.environ and wanted > settings.get_gdal_config("GDAL_CACHEMAX"):
        settings.set_gdal_config("GDAL_CACHEMAX", wanted)


def _open(path: Path, *, sidecars: bool) -> Any:
    """Only as a TIFF, and only a local file. Never read pixels or masks with `sidecars`: GDAL opens a .msk or .ovr
    file with any of its drivers, and some of those fetch addresses."""
    rasterio = import_rasterio()
    with path.open("rb"):  # GDAL takes some paths that name no file as addresses
        pass
    with rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="TRUE" if sidecars else "EMPTY_DIR"):
        return rasterio.open(path.absolute(), driver="GTiff")


@contextmanager
def open_raster(path: Path) -> Iterator[Any]:
    """Any TIFF as a rasterio dataset, without the files beside it. `GeoTiff.grid` has what those say of its place."""
    with _naming(path), _open(path, sidecars=False) as dataset:
        yield dataset


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except PermissionError:
        raise InputError(f"{path} cannot be read (permission denied). Get permission to read it.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.__cause__ or error}). Replace it with a whole copy.") from None


@dataclass(frozen=True)
class Grid:
    """Where an image's pixels lie: by a transform, by ground control points, or by a sensor's polynomials."""

    shape: Size
    crs: Any = None
    """A `rasterio.crs.CRS`, of the transform or of the control points."""
    transform: Any = None
    """An `affine.Affine`, from (column, row) to coordinates."""
    gcps: Sequence[Any] = ()
    rpcs: Any = None

    @classmethod
    def of(cls, dataset: Any) -> Self:
        gcps, gcps_crs = dataset.gcps
        transform = None if dataset.transform.is_identity else dataset.transform
        return cls(dataset.shape, dataset.crs or gcps_crs, transform, gcps, dataset.rpcs)

    @property
    def is_placed(self) -> bool:
        return self.transform is not None or bool(self.gcps) or self.rpcs is not None

    @property
    def ground_resolution(self) -> float | None:
        """The side in metres of a square with the area of the middle pixel, or None if that is not known."""
        return math.sqrt(self.pixel_in_metres[2]) if self.pixel_in_metres else None

    @cached_property
    def pixel_in_metres(self) -> tuple[float, float, float] | None:
        """The width, height and area of the middle pixel.

        It is measured on the earth, as a map's own units may be degrees, feet, or Mercator's stretched metres.
        """
        rasterio = import_rasterio()
        placement = self.transform or self.gcps
        if not placement or not self.crs:
            return None
        row, column = self.shape[0] // 2, self.shape[1] // 2
        try:
            with rasterio.Env():
                xs, ys = rasterio.transform.xy(placement, [row, row + 1, row], [column, column, column + 1])
                points = rasterio.warp.transform(self.crs, _EARTH_CENTRED, xs, ys, [0, 0, 0])
        except Exception:  # a site's own grid, or another planet; GDAL's errors have no public type
            return None
        middle, below, beside = np.transpose(points)
        area = float(np.linalg.norm(np.cross(below - middle, beside - middle)))
        return (math.dist(beside, middle), math.dist(below, middle), area) if 0 < area < math.inf else None


class GeoTiff:
    """A GeoTIFF, or any TIFF of one page, as a Source. Close it, or use it in a `with`.

    A colour table is applied, unless `indexed`, which gives a label raster's own values. Transparency is no band: it
    marks nodata. Threads may share one, but processes may not.
    """

    def __init__(self, path: "str | os.PathLike[str]", *, indexed: bool = False) -> None:
        self.path = Path(path).expanduser()
        self.name = str(self.path)
        self._lock = threading.Lock()
        with _naming(self.path):
            with _open(self.path, sidecars=True) as described:
                self.grid = Grid.of(described)
                self.nodata: float | None = described.nodata
            self._dataset = _open(self.path, sidecars=False)
            self._require_one_real_image()
            _make_room_in_cache(self._dataset)
            self.tags: dict[str, str] = self._dataset.tags()
            kinds = [kind.name for kind in self._dataset.colorinterp]
            self.colors = self._color_table() if kinds[0] == "palette" else None
            """The colour table, uint8 [values,3]."""
            self._applies_colors = self.colors is not None and not indexed
            self._alpha = self._transparency_band(kinds)
            self._bands = [band for band in self._dataset.indexes if band != self._alpha]
            self._has_mask = [flag.name for flag in self._dataset.mask_flag_enums[0]] == ["per_dataset"]

    @property
    def shape(self) -> Size:
        return self.grid.shape

    @property
    def ground_resolution(self) -> float | None:
        return self.grid.ground_resolution

    @property
    def may_have_nodata(self) -> bool:
        is_float = self._dataset.dtypes[0].startswith("float")
        return is_float or self.nodata is not None or self._alpha is not None or self._has_mask

    def read_window(self, rows: slice, columns: slice) -> np.ndarray:
        """[rows,columns,bands] in the file's own type. Where there is no data, the values mean nothing."""
        return self._as_pixels(self._read(self._bands, rows, columns))

    def read_with_valid(self, rows: slice, columns: slice) -> tuple[np.ndarray, np.ndarray]:
        """The pixels, and which of them hold data, as bool [rows,columns]."""
        values = self._read(self._bands, rows, columns)
        valid = ~self._is_nodata(values)
        if self._alpha:
            valid &= self._read(self._alpha, rows, columns) > 0
        if self._has_mask:
            with _naming(self.path), self._lock:
                valid &= self._dataset.read_masks(1, window=_window(rows, columns, self.shape)) > 0
        return self._as_pixels(values), valid

    def close(self) -> None:
        self._dataset.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _read(self, bands: int | list[int], rows: slice, columns: slice) -> np.ndarray:
        with _naming(self.path), self._lock:
            return self._dataset.read(bands, window=_window(rows, columns, self.shape))

    def _as_pixels(self, values: np.ndarray) -> np.ndarray:
        if self.colors is not None and self._applies_colors:
            return self.colors[values[0]]
        return np.stack(list(values), axis=-1)

    def _is_nodata(self, values: np.ndarray) -> np.ndarray:
        missing = ~np.isfinite(values).all(0) if values.dtype.kind == "f" else np.zeros(values.shape[1:], bool)
        if self.nodata is None:
            return missing
        matches = values == (values.dtype.type(self.nodata) if values.dtype.kind == "f" else self.nodata)
        # One band of a dark or saturated pixel may well be 0 or 255. No sensor measures -9999.
        could_be_measured = 0 <= self.nodata <= 65535
        return missing | (matches.all(0) if could_be_measured else matches.any(0))

    def _require_one_real_image(self) -> None:
        if pages := len(self._dataset.subdatasets):
            raise InputError(f"{self.path} is a GeoTIFF of {pages} pages. Split it with `gdal_translate -sds`.")
        if self._dataset.dtypes[0].startswith("complex"):
            raise InputError(f"{self.path} holds complex numbers. Save their amplitude, and give that.")

    def _color_table(self) -> np.ndarray:
        return np.array([color[:3] for color in self._dataset.colormap(1).values()], np.uint8)

    def _transparency_band(self, kinds: list[str]) -> int | None:
        """GDAL labels the fourth of four 8-bit bands as alpha unless told not to, so that label is often on infrared.
        True transparency is opaque nearly wherever it is not clear."""
        if len(kinds) < 2 or kinds[-1] != "alpha":
            return None
        band = len(kinds)
        patches = (self._read(band, *window) for window in spread_windows(self.shape, (64, 64), most_a_side=16))
        visible = [patch[patch > 0] for patch in islice(filter(np.any, patches), 8)]
        is_opaque = not visible or np.isin(np.concatenate(visible), OPAQUE_VALUES).mean() > 3 / 4
        return band if is_opaque else None


class GeoTiffSink:
    """A new GeoTIFF of bytes as a Sink: tiled, compressed, and BigTIFF if it might pass 4 GB.

    Use it in a `with`. If that fails, the file is removed. `tags` may be changed until then.
    """

    def __init__(
        self,
        path: "str | os.PathLike[str]",
        grid: Grid,
        *,
        colors: Sequence[Color] = (),
        nodata: int | None = IGNORE,
        bands: int = 1,
        dtype: str = "uint8",
        tags: Mapping[str, str] | None = None,
    ) -> None:
        self.path, self.grid, self.tags = Path(path).expanduser(), grid, dict(tags or {})
        self.path.parent.mkdir(parents=True, exist_ok=True)
        try:
            self.path.touch(exist_ok=False)
        except FileExistsError:
            raise InputError(f"{self.path} already exists, and is never overwritten. Give another name.") from None
        self._dataset = import_rasterio().open(
            self.path.absolute(),
            "w",
            driver="GTiff",
            height=grid.shape[0],
            width=grid.shape[1],
            count=bands,
            dtype=dtype,
            nodata=nodata,
            crs=grid.crs,
            transform=grid.transform,
            gcps=grid.gcps or None,
            rpcs=grid.rpcs,
            tiled=True,
            blockxsize=BLOCK,
            blockysize=BLOCK,
            compress="deflate",
            bigtiff="if_safer",
        )
        if colors:
            self._dataset.write_colormap(1, dict(enumerate(colors)))
        # Rows wait here until they fill their tiles. A compressed tile that is written twice takes its room twice.
        self._waiting: list[np.ndarray] = []
        self._top = self._bottom = 0
        self._columns = (0, 0)

    def write_window(self, rows: slice, columns: slice, values: np.ndarray) -> None:
        """`values` are [rows,columns], or [bands,rows,columns]."""
        (top, bottom), across = _window(rows, columns, self.grid.shape)
        if (top, across) != (self._bottom, self._columns):
            self._write_down_to(self._bottom)
            self._top, self._columns = top, across
        self._waiting.append(np.array(values, ndmin=3))
        self._bottom = bottom
        self._write_down_to(bottom - bottom % BLOCK)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        is_finished = False
        try:
            if failure is None:
                self._finish()
                is_finished = True
        finally:
            if not is_finished:
                self._dataset.close()
                self.path.unlink(missing_ok=True)

    def _write_down_to(self, row: int) -> None:
        if row <= self._top:
            return
        ready, rest = np.split(np.concatenate(self._waiting, axis=1), [row - self._top], axis=1)
        try:
            self._dataset.write(ready, window=((self._top, row), self._columns))
        except OSError as error:
            raise self._not_written() from error
        self._waiting = [rest] if rest.size else []
        self._top = row

    def _finish(self) -> None:
        import tifffile

        self._write_down_to(self._bottom)
        self._dataset.update_tags(**self.tags)
        self._dataset.close()
        # rasterio raises nothing if the last tiles fail to be written as it closes the file.
        with suppress(tifffile.TiffFileError, IndexError), tifffile.TiffFile(self.path) as tiff:
            offsets, lengths = tiff.pages.first.dataoffsets, tiff.pages.first.databytecounts
            if min(lengths) > 0 and np.add(offsets, lengths).max() <= self.path.stat().st_size:
                return
        raise self._not_written()

    def _not_written(self) -> OSError:
        """GDAL does not pass on the cause. The file could be made, so it is lack of room."""
        return OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self.path))


def _window(rows: slice, columns: slice, shape: Size) -> tuple[tuple[int, int], tuple[int, int]]:
    return rows.indices(shape[0])[:2], columns.indices(shape[1])[:2]
