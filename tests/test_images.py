import struct
import zlib

import numpy as np
import pytest
from generated import save, smooth_image
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from segkit.errors import InputError
from segkit.files import output_names
from segkit.images import read_image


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
