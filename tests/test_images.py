import os
import struct
import zlib
from unittest.mock import Mock

import numpy as np
import pytest
from generated import save, smooth_image
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, features

from segkit.core.errors import InputError
from segkit.io.files import output_names, visible_files
from segkit.io.images import is_image, read_image


@pytest.mark.parametrize(
    ("mode", "suffix"), [("L", "png"), ("LA", "png"), ("P", "gif"), ("RGBA", "png"), ("CMYK", "jpg")]
)
def test_photos_in_any_mode_become_rgb(tmp_path, mode, suffix):
    image = Image.fromarray(smooth_image(40, 60))
    image = image.convert("L").convert("RGB") if "L" in mode else image
    stored = image.quantize() if mode == "P" else image.convert(mode)
    assert np.abs(read_image(save(tmp_path / f"a.{suffix}", stored)) - np.array(image, int)).mean() < 8


def test_sixteen_bits_are_scaled_and_not_clipped(tmp_path):
    path = save(tmp_path / "a.png", np.array([[0, 256, 32768, 65535]], np.uint16))
    assert read_image(path)[0, :, 0].tolist() == [0, 1, 128, 255]


def test_a_truncated_jpeg_is_an_error(tmp_path):
    path = save(tmp_path / "a.jpg", smooth_image(200, 200))
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(InputError, match=r"a\.jpg cannot be read"):
        read_image(path)


def test_a_file_past_the_limit_is_refused_from_its_header(tmp_path):
    path = save(tmp_path / "a.png", np.zeros((1, 1), np.uint8))
    content = bytearray(path.read_bytes())
    content[16:24] = struct.pack(">II", 30_000, 20_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    path.write_bytes(content)
    with pytest.raises(InputError, match="30,000 x 20,000, over the limit of 500 megapixels"):
        read_image(path)


def test_postscript_is_never_handed_to_its_interpreter(tmp_path):
    with pytest.raises(InputError, match="none of PNG"):
        read_image(save(tmp_path / "a.png", smooth_image(8, 8), format="EPS"))


parts = st.tuples(
    st.sampled_from(["", "a", "b", "a/b", "a_b"]), st.sampled_from(["x.png", "X.png", "x.jpg", "a_x.png", "x_png.jpg"])
)


@given(st.lists(parts, unique=True))
def test_output_names_never_collide(tmp_path_factory, files):
    names = output_names([tmp_path_factory.getbasetemp() / folder / name for folder, name in files])
    assert len({name.casefold() for name in names}) == len(files)


@pytest.mark.parametrize(("suffix", "codec"), [("avif", "avif"), ("jp2", "jpg_2000"), ("j2k", "jpg_2000")])
def test_avif_and_jpeg_2000_are_read(tmp_path, suffix, codec):
    if codec not in features.get_supported():
        pytest.skip(f"this build of Pillow has no {codec}")
    path = save(tmp_path / f"a.{suffix}", smooth_image(40, 60))
    assert is_image(path)
    assert np.abs(read_image(path) - smooth_image(40, 60).astype(int)).mean() < 4
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match=rf"a\.{suffix} cannot be read"):
        read_image(path)


def test_avif_without_its_decoder_names_the_remedy(tmp_path, monkeypatch):
    Image.init()
    monkeypatch.delitem(Image.OPEN, "AVIF", raising=False)
    (tmp_path / "a.avif").write_bytes(b"\0\0\0\x20ftypavif" + bytes(20))
    with pytest.raises(InputError, match="pip install -U pillow"):
        read_image(tmp_path / "a.avif")


def test_an_unsupported_format_is_not_called_damaged_nor_read_as_its_thumbnail(tmp_path):
    (tmp_path / "a.heic").write_bytes(b"\0\0\0\x18ftypmif1" + bytes(20))
    for path in (tmp_path / "a.heic", save(tmp_path / "a.NEF", smooth_image(8, 8), format="TIFF")):
        with pytest.raises(InputError, match="Save a PNG or JPEG copy"):
            read_image(path)


def test_a_listing_follows_links_once_and_refuses_what_may_hide_files(tmp_path, monkeypatch):
    image = save(tmp_path / "a/x.png", smooth_image(8, 8))
    (tmp_path / "a/loop").symlink_to(tmp_path)
    (tmp_path / "b").symlink_to("a")
    assert (visible_files(tmp_path), visible_files(tmp_path / "absent")) == ([image], [])
    (tmp_path / "a/y.png").symlink_to("gone.png")
    with pytest.raises(InputError, match=r"y\.png is a broken link to gone\.png"):
        visible_files(tmp_path)
    monkeypatch.setattr(os, "scandir", Mock(side_effect=PermissionError(13, "Permission denied")))
    with pytest.raises(InputError, match=r"/a cannot be read \(Permission denied\)"):
        visible_files(tmp_path / "a")
