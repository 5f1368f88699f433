"""Files of any depth and any bands are read as they were written."""

import io

import cv2
import imagecodecs
import numpy as np
import pytest
import rasterio
import tifffile
import torch
from generated import save, smooth_image
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from segkit.core.errors import InputError
from segkit.io.images import looks_like_image, page_count, read_image, read_pages, read_pixels, upright_size

TYPES = ["uint8", "int8", "uint16", "int16", "uint32", "int32", "float16", "float32", "float64"]
GREY = {"photometric": "minisblack"}


def noise(shape, dtype="uint16"):
    rng = np.random.default_rng(0)
    if np.dtype(dtype).kind == "f":
        return rng.normal(0, 100, shape).astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def assert_same(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)


@settings(max_examples=40)
@given(
    st.sampled_from(TYPES),
    st.integers(2, 17),
    st.sampled_from(["contig", "separate"]),
    st.sampled_from([None, "zlib", "lzw", "zstd"]),
    st.sampled_from([None, (16, 16)]),
    st.sampled_from("<>"),
)
def test_a_tiff_keeps_its_type_and_bands(dtype, count, planar, compression, tile, order):
    pixels, file = noise((19, 23, count), dtype), io.BytesIO()
    stored = pixels if planar == "contig" else pixels.transpose(2, 0, 1)
    tifffile.imwrite(file, stored, planarconfig=planar, compression=compression, tile=tile, byteorder=order, **GREY)
    assert_same(read_pixels(file), pixels)


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("uint16", {"nbits": 12}),
        ("uint16", {"compress": "lzw", "predictor": 2, "interleave": "band"}),
        ("float32", {"compress": "deflate", "predictor": 3}),
    ],
)
def test_what_gdal_writes_is_one_page_whatever_its_overviews(tmp_path, dtype, options):
    pixels = (noise((40, 50, 5)) >> 4).astype(dtype)
    with rasterio.open(tmp_path / "a.tif", "w", "GTiff", 50, 40, 5, dtype=dtype, **options) as file:
        file.write(pixels.transpose(2, 0, 1))
        file.build_overviews([2, 4])
    assert page_count(tmp_path / "a.tif") == 1
    assert_same(read_pixels(tmp_path / "a.tif"), pixels)


@pytest.mark.parametrize("kind", ["imagej", "ome"])
def test_channels_that_are_stored_as_pages_are_bands(tmp_path, kind):
    stack = noise((2, 3, 5, 20, 24))
    tifffile.imwrite(tmp_path / "a.tif", stack, metadata={"axes": "TZCYX"}, **{kind: True}, **GREY)
    expected = stack.reshape(6, 5, 20, 24).transpose(0, 2, 3, 1)
    assert_same(np.stack(list(read_pages(tmp_path / "a.tif"))), expected)
    assert_same(read_pixels(tmp_path / "a.tif", 4), expected[4])


def test_a_long_imagej_stack_with_no_stated_axes_has_pages(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", noise((40, 8, 9)), imagej=True)
    assert page_count(tmp_path / "a.tif") == 40


def test_an_array_that_tifffile_took_for_thin_pages_is_one_image(tmp_path):
    pixels = noise((40, 50, 6))
    tifffile.imwrite(tmp_path / "a.tif", pixels)
    assert (page_count(tmp_path / "a.tif"), upright_size(tmp_path / "a.tif")) == (1, (40, 50))
    assert_same(read_pixels(tmp_path / "a.tif"), pixels)


def test_pages_of_stacks_and_animations(tmp_path):
    stack = noise((5, 20, 24), "uint8")
    tifffile.imwrite(tmp_path / "a.tif", stack, **GREY)
    tifffile.imwrite(tmp_path / "a.tif", stack[0, ::4, ::4], append=True)  # a thumbnail
    first, *others = map(Image.fromarray, stack)
    first.save(tmp_path / "a.png", save_all=True, append_images=others)
    first.convert("P").save(tmp_path / "b.tif", save_all=True, append_images=[page.convert("P") for page in others])
    for path in tmp_path.iterdir():
        assert page_count(path) == 5
        assert_same(np.stack(list(read_pages(path.read_bytes())))[..., 0], stack)
        assert_same(read_pixels(path, 3)[..., 0], stack[3])
        with pytest.raises(InputError, match="no page 6, only 5"):
            read_pixels(path, 5)


@pytest.mark.parametrize("suffix", ["png", "ppm", "jp2"])
def test_sixteen_bit_colour_keeps_its_low_byte(tmp_path, suffix):
    pixels, path = noise((40, 50, 3)), tmp_path / f"a.{suffix}"
    cv2.imwrite(str(path), pixels[..., ::-1], [cv2.IMWRITE_JPEG2000_COMPRESSION_X1000, 1000] * (suffix == "jp2"))
    assert_same(read_pixels(path), pixels)


def test_a_stated_depth_is_brought_up_to_sixteen_bits():
    pixels = smooth_image(40, 50).astype(np.uint16) * 16 + 5
    assert_same(read_pixels(bytes(imagecodecs.jpeg2k_encode(pixels, bitspersample=12))), pixels * 16)
    if "AVIF" in Image.registered_extensions().values():
        assert_same(read_pixels(bytes(imagecodecs.avif_encode(pixels, 100, bitspersample=12, speed=10))), pixels * 16)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_tiff_is_turned_upright_as_a_png_is(tmp_path, orientation):
    image, exif = Image.fromarray(smooth_image(20, 30)), Image.Exif()
    exif[274] = orientation
    expected = np.asarray(ImageOps.exif_transpose(Image.open(save(tmp_path / "a.png", image, exif=exif))))
    for mode in ("RGB", "CMYK"):  # for tifffile, and for Pillow
        path = save(tmp_path / f"{mode}.tif", image.convert(mode), exif=exif)
        assert_same(read_pixels(path), expected)
        assert upright_size(path) == expected.shape[:2]
    assert_same(read_pixels(tmp_path / "a.png"), expected)


def test_arrays_have_their_bands_last_and_tensors_first():
    pixels = noise((20, 30, 7), "float32")
    for form in (pixels, pixels.astype(">f4"), torch.from_numpy(pixels).permute(2, 0, 1), torch.from_numpy(pixels)):
        assert_same(read_pixels(form), pixels)


def test_a_picture_of_eleven_bits_is_stretched():
    photo = smooth_image(40, 50)
    picture = read_image(photo.astype(np.uint16) * 8)
    assert (picture.min(), picture.max()) == (0, 255)
    assert np.corrcoef(picture.ravel(), photo.ravel())[0, 1] > 0.999


@given(st.data())
def test_a_damaged_tiff_is_read_or_named(data):
    file = io.BytesIO()
    tifffile.imwrite(file, noise((2, 8, 9, 5)), compression="lzw", planarconfig="contig", **GREY)
    content = bytearray(file.getvalue())
    content[data.draw(st.integers(4, 300))] = data.draw(st.integers(0, 255))
    try:
        pages = list(read_pages(bytes(content[: data.draw(st.integers(4, 2 * len(content)))])))
    except InputError as error:
        assert "The image" in str(error)
    else:
        assert pages and all(page.ndim == 3 for page in pages)


def test_a_tiff_of_too_many_bytes_is_refused_from_its_header(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", noise((8, 8, 16), "float32"), planarconfig="contig", metadata=None, **GREY)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+b") as tiff:
        for name in ("ImageWidth", "ImageLength"):
            tiff.pages.first.tags[name].overwrite(10_000)
    with pytest.raises(InputError, match="over the limit of 4 GB"):
        read_pixels(tmp_path / "a.tif")


def test_a_video_is_not_called_damaged(tmp_path):
    (tmp_path / "clip").write_bytes(b"\0\0\0\x18ftypisom" + bytes(20))
    tifffile.imwrite(tmp_path / "scan", noise((8, 8)))
    assert (looks_like_image(tmp_path / "scan"), looks_like_image(tmp_path / "clip")) == (True, False)
    with pytest.raises(InputError, match="is a video"):
        read_pixels(tmp_path / "clip")
