"""GeoTIFF files by window, against rasterio's and tifffile's whole reads."""

import errno
import math
import subprocess
import sys

import numpy as np
import pytest
import rasterio
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC
from rasterio.transform import Affine

from segkit.core.errors import InputError
from segkit.core.interpolation import spans
from segkit.io.geotiff import GeoTiff, GeoTiffSink, Grid, is_georeferenced

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

ALL = slice(None)
UTM = {"crs": "EPSG:32633", "transform": Affine(0.5, 0, 500_000, 0, -0.5, 5_000_000)}


def write_geotiff(path, pixels, **profile):
    height, width, count = pixels.shape
    placed = profile if {"gcps", "rpcs"} & set(profile) else UTM | profile
    with rasterio.open(path, "w", "GTiff", width, height, count, dtype=pixels.dtype, **placed) as file:
        file.write(pixels.transpose(2, 0, 1))
    return path


def noise(bands, dtype=np.uint16, size=(40, 50)):
    return np.random.default_rng(0).integers(2, 120, (*size, bands)).astype(dtype)


def valid_of(path):
    with GeoTiff(path) as source:
        return source.read_with_valid(ALL, ALL)[1]


@pytest.mark.parametrize(("bands", "dtype"), [(1, "float32"), (3, "uint8"), (4, "uint16"), (16, "int16")])
@pytest.mark.parametrize("layout", [{"interleave": "band"}, {"tiled": True, "compress": "lzw"}])
def test_windows_are_the_files_own_pixels(tmp_path, bands, dtype, layout):
    pixels = noise(bands, dtype)
    with GeoTiff(write_geotiff(tmp_path / "a #1?!.tif", pixels, **layout)) as source:
        window = source.read_window(slice(3, 17), slice(20, None))
    assert window.dtype == dtype and np.array_equal(window, pixels[3:17, 20:])


def test_which_files_are_georeferenced(tmp_path):
    tifffile.imwrite(plain := tmp_path / "plain.tif", noise(3))
    (tmp_path / "plain.tif.aux.xml").write_text("<PAMDataset/>")
    (tmp_path / "cut.tif").write_bytes(b"II*\0\xff")
    assert not any(map(is_georeferenced, [plain, tmp_path / "cut.tif", tmp_path / "missing.tif", tmp_path]))
    assert is_georeferenced(write_geotiff(tmp_path / "a.tif", noise(3)))
    (tmp_path / "plain.tfw").write_text("2\n0\n0\n-2\n101\n199\n")
    assert is_georeferenced(plain)
    with GeoTiff(plain) as source:
        assert source.grid.transform == Affine(2, 0, 100, 0, -2, 200) and source.ground_resolution is None


def test_other_formats_are_never_opened_through_gdal(tmp_path):
    """A VRT can name any address. These name local files."""
    path, zeros = write_geotiff(tmp_path / "a.tif", noise(1)), write_geotiff(tmp_path / "0.tif", 0 * noise(1, "uint8"))
    vrt = f"""<VRTDataset rasterXSize="50" rasterYSize="40"><Metadata><MDI key="INTERNAL_MASK_FLAGS_1">2</MDI>
        </Metadata><VRTRasterBand dataType="Byte" band="1"><SimpleSource><SourceFilename>{zeros}</SourceFilename>
        </SimpleSource></VRTRasterBand></VRTDataset>"""
    (tmp_path / "a.tif.msk").write_text(vrt)
    with rasterio.open(path) as followed:
        assert not followed.read_masks(1).any()
    assert valid_of(path).all()
    (tmp_path / "b.tif").write_text(vrt)
    with pytest.raises(InputError, match=r"b\.tif cannot be read"):
        GeoTiff(tmp_path / "b.tif")


@pytest.mark.parametrize(
    ("crs", "transform", "metres"),
    [
        ("EPSG:32633", Affine(1.6, 4.8, 500_000, 1.2, -6.4, 5e6), 4),
        ("EPSG:2263", Affine(1, 0, 1e6, 0, -1, 2e5), 0.3048),
        ("EPSG:3857", Affine(1, 0, 0, 0, -1, 8_399_738), 0.5),  # at 60 degrees north
        ("EPSG:4326", Affine(1e-5, 0, 10, 0, -1e-5, 60), 1.113 * math.sqrt(0.5)),
        ('LOCAL_CS["site",UNIT["metre",1]]', Affine(2, 0, 0, 0, -2, 0), None),
    ],
)
def test_ground_resolution_is_in_true_metres(tmp_path, crs, transform, metres):
    with GeoTiff(write_geotiff(tmp_path / "a.tif", noise(1), crs=crs, transform=transform)) as source:
        assert source.ground_resolution == (metres and pytest.approx(metres, rel=0.005))


@pytest.mark.parametrize(
    ("dtype", "nodata", "one_band_is_enough"),
    [("uint8", 0, False), ("uint16", 65535, False), ("int16", -9999, True), ("float32", -3.4e38, True)],
)
def test_nodata_values(tmp_path, dtype, nodata, one_band_is_enough):
    pixels = noise(3, dtype)
    pixels[0], pixels[1, :, 2] = nodata, nodata
    valid = valid_of(write_geotiff(tmp_path / "a.tif", pixels, nodata=nodata))
    assert valid.mean(1).tolist() == [0, not one_band_is_enough, *[1] * 38]


def test_nan_masks_and_transparency_mark_nodata_but_infrared_does_not(tmp_path):
    expected = np.arange(40 * 50).reshape(40, 50) > 333
    floats = np.where(expected[..., None], noise(2, "float32"), np.nan)
    assert np.array_equal(valid_of(write_geotiff(tmp_path / "nan.tif", floats)), expected)
    with rasterio.open(write_geotiff(tmp_path / "mask.tif", noise(3)), "r+") as file:
        file.write_mask(expected)
    assert np.array_equal(valid_of(tmp_path / "mask.tif"), expected)
    pixels = noise(4, "uint8")
    with GeoTiff(write_geotiff(tmp_path / "infrared.tif", pixels)) as source:
        assert np.array_equal(source.read_window(ALL, ALL), pixels)
    pixels[..., 3] = 255 * expected
    with GeoTiff(write_geotiff(tmp_path / "alpha.tif", pixels)) as source:
        colours, valid = source.read_with_valid(ALL, ALL)
    assert np.array_equal(colours, pixels[..., :3]) and np.array_equal(valid, expected)


def test_refusals(tmp_path):
    whole = write_geotiff(tmp_path / "a.tif", noise(3, size=(300, 300))).read_bytes()
    (tmp_path / "cut.tif").write_bytes(whole[: len(whole) // 2])
    write_geotiff(tmp_path / "complex.tif", noise(1, "complex64"))
    for name, message in {"cut": "whole copy", "complex": "amplitude", "missing": "not exist"}.items():
        with pytest.raises(InputError, match=f"{name}.tif.*{message}"):
            valid_of(tmp_path / f"{name}.tif")
    tifffile.imwrite(tmp_path / "pages.tif", np.zeros((2, 8, 8), np.uint8), photometric="minisblack")
    with pytest.raises(InputError, match="2 pages"):
        GeoTiff(tmp_path / "pages.tif")
    with pytest.raises(InputError, match="never overwritten"):
        GeoTiffSink(tmp_path / "cut.tif", Grid((4, 4)))


def rpcs():
    scalars = [f"{name}_{part}" for name in ("height", "lat", "line", "long", "samp") for part in ("off", "scale")]
    lists = [f"{name}_{part}_coeff" for name in ("line", "samp") for part in ("num", "den")]
    return RPC(**dict.fromkeys(scalars, 2.0), **dict.fromkeys(lists, [1.0] * 20))


GCPS = [GroundControlPoint(row, col, 5e5 + 3 * col, 5e6 - 3 * row) for row, col in [(0, 0), (40, 0), (0, 50)]]


@pytest.mark.parametrize("place", [UTM, {"gcps": GCPS, "crs": "EPSG:32633"}, {"rpcs": rpcs()}])
def test_a_result_lies_where_its_input_does(tmp_path, place):
    path, classes = write_geotiff(tmp_path / "a.tif", noise(3), **place), noise(1, "uint8")[..., 0] % 2
    assert is_georeferenced(path)
    with GeoTiff(path) as source, GeoTiffSink(tmp_path / "b.tif", source.grid, colors=[(1, 2, 3), (4, 5, 6)]) as sink:
        sink.write_window(ALL, ALL, classes)
        sink.tags["note"] = "<é>"
    with rasterio.open(path) as given, rasterio.open(sink.path) as result:
        for file in (given, result):
            file.place = file.crs, file.transform, [(p.row, p.col, p.x, p.y) for p in file.gcps[0]], file.gcps[1]
        assert result.place == given.place and result.rpcs == given.rpcs
        assert (result.nodata, result.tags()["note"], result.colormap(1)[1]) == (255, "<é>", (4, 5, 6, 255))
        assert result.profile["tiled"] and result.profile["compress"] == "deflate"
    assert {file.name for file in tmp_path.iterdir()} == {"a.tif", "b.tif"}
    with GeoTiff(sink.path) as painted, GeoTiff(sink.path, indexed=True) as indexed:
        assert np.array_equal(painted.read_window(ALL, ALL), 3 * classes[..., None] + [1, 2, 3])
        assert np.array_equal(indexed.read_window(ALL, ALL)[..., 0], classes)


@settings(max_examples=15)
@given(st.integers(1, 600), st.integers(100, 600), st.sampled_from([1, 3]))
def test_windows_of_any_size_make_the_whole(tmp_path_factory, rows_a_window, columns_a_window, bands):
    path, pixels = tmp_path_factory.mktemp("sink") / "a.tif", noise(bands, "uint8", (530, 520))
    with GeoTiffSink(path, Grid((530, 520), **UTM), bands=bands) as sink:
        for columns in spans(520, columns_a_window):
            for rows in spans(530, rows_a_window):
                sink.write_window(rows, columns, pixels[rows, columns].transpose(2, 0, 1))
    assert np.array_equal(tifffile.imread(path), pixels.squeeze())


def test_a_failure_leaves_no_file(tmp_path):
    with pytest.raises(KeyboardInterrupt), GeoTiffSink(tmp_path / "a.tif", Grid((4, 4), **UTM)):
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


def test_a_full_disk_is_reported(tmp_path):
    script = """if True:
        import resource, sys, numpy as np
        from segkit.io.geotiff import GeoTiffSink, Grid
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
        try:
            with GeoTiffSink(sys.argv[1], Grid((200, 200))) as sink:
                sink.write_window(slice(None), slice(None), np.random.randint(0, 255, (200, 200), np.uint8))
        except OSError as error:
            sys.exit(error.errno)"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "a.tif"]).returncode == errno.ENOSPC
    assert not list(tmp_path.iterdir())


def test_the_cache_is_bounded_but_holds_a_row_of_blocks(tmp_path, monkeypatch):
    monkeypatch.delenv("GDAL_CACHEMAX", raising=False)
    layout = {"tiled": True, "blockxsize": 512, "blockysize": 512, "sparse_ok": True, **UTM}
    rasterio.open(tmp_path / "a.tif", "w", "GTiff", 30_000, 600, 8, dtype="uint16", **layout).close()
    with GeoTiff(tmp_path / "a.tif"):
        assert 30_000 * 512 * 16 < rasterio.env.get_gdal_config("GDAL_CACHEMAX") < 400e6
