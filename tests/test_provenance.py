import numpy as np
import pytest
from generated import blocks, save, smooth_image
from PIL import Image, PngImagePlugin

from segkit.core.labels import LabelSpace, pack
from segkit.io.image_encoding import encode_png
from segkit.io.masks import read_mask
from segkit.io.provenance import Origin, encode_with_origin, is_unchanged, origin_of, parse_origin

COLORS = [(0, 0, 0), (200, 0, 0), (0, 0, 200)]
LABELS = LabelSpace.of(["no", "道路", 'a "b"'], COLORS, [7, 300, 26])
MASK = blocks(np.random.default_rng(0), [0, 1, 2], (300, 40))


def write(path, kind, pixels, labels=LABELS):
    content, origin = encode_with_origin(pixels, Origin(kind).with_classes(labels))
    path.write_bytes(content)
    assert origin_of(path) == origin
    assert is_unchanged(path, origin) is True
    return origin


def resave(path, edit):
    """As an editor does that keeps the comment."""
    with Image.open(path) as image:
        text = PngImagePlugin.PngInfo()
        text.add_text("comment", image.info["comment"])
        edited = edit(image.copy())
    edited.save(path, pnginfo=text)


@pytest.mark.parametrize("values", [[7, 30, 26], [7, 300, 26], [pack((9, 8, level)) for level in range(3)]])
@pytest.mark.parametrize("kind", ["masks", "colors", "ids"])
def test_a_mask_lists_its_classes_by_the_values_that_are_read(tmp_path, kind, values):
    labels = LabelSpace.of(LABELS.names, COLORS, values)
    pixels = {"masks": MASK, "colors": labels.paint(MASK), "ids": labels.decode(MASK)}[kind]
    origin = write(tmp_path / "a.png", kind, pixels, labels)
    assert (origin.kind, origin.names, origin.colors) == (kind, labels.names, labels.colors)
    assert np.array_equal(read_mask(tmp_path / "a.png"), np.array(origin.values)[MASK])


def with_pixel(image, value):
    image.putpixel((3, 299), value)
    return image


def with_palette(image, colors):
    image.putpalette(np.array(colors, np.uint8).tobytes())
    return image


@pytest.mark.parametrize(
    ("edit", "unchanged"),
    [
        (lambda image: image, True),
        (lambda image: image.convert("RGB"), True),
        (lambda image: image.convert("RGBA"), True),
        (lambda image: image.remap_palette([2, 0, 1]), True),
        (lambda image: Image.fromarray(np.array(image)), True),
        (lambda image: with_pixel(image, int(MASK[299, 3] + 1) % 3), False),
        (lambda image: with_pixel(image.convert("RGB"), (1, 2, 3)), False),
        (lambda image: with_pixel(image.convert("RGBA"), (*COLORS[MASK[299, 3]], 0)), False),
        (lambda image: with_palette(image, COLORS[::-1]), False),
    ],
)
def test_only_other_pixels_are_a_change(tmp_path, edit, unchanged):
    origin = write(tmp_path / "a.png", "masks", MASK)
    resave(tmp_path / "a.png", edit)
    assert is_unchanged(tmp_path / "a.png", origin) is unchanged


def test_a_change_between_classes_of_one_colour_is_seen(tmp_path):
    origin = write(tmp_path / "a.png", "masks", MASK, LabelSpace.of("abc", [(5, 5, 5)] * 3))
    resave(tmp_path / "a.png", lambda image: with_pixel(image, int(MASK[299, 3] + 1) % 3))
    assert is_unchanged(tmp_path / "a.png", origin) is False


def test_a_mark_on_an_overlay_is_seen(tmp_path):
    origin = write(tmp_path / "a.jpg", "overlays", smooth_image(300, 40))
    with Image.open(tmp_path / "a.jpg") as image:
        with_pixel(image, (255, 255, 255)).save(tmp_path / "a.jpg", quality="keep")
    assert (origin_of(tmp_path / "a.jpg"), origin.names) == (origin, ())
    assert is_unchanged(tmp_path / "a.jpg", origin) is False


def test_a_comment_of_release_0_1_cannot_tell(tmp_path):
    (tmp_path / "a.png").write_bytes(encode_png(MASK, LABELS.colors, f"segkit {'a' * 24} {'b' * 24}"))
    origin = origin_of(tmp_path / "a.png")
    assert (origin.kind, origin.names, is_unchanged(tmp_path / "a.png", origin)) == ("", (), None)


def test_other_files_and_damaged_comments_have_no_origin(tmp_path):
    write(tmp_path / "a.png", "masks", MASK)
    whole = Image.open(tmp_path / "a.png").info["comment"]
    damaged = [whole[:-9], whole.replace('"no",', ""), whole.replace("200", "999"), "segkit " + "[" * 10**5]
    for comment in [None, b"\xff", "segkit is nice", "segkit 3", "segkit {}", *damaged]:
        assert parse_origin(comment) is None
    assert parse_origin(whole.encode()) == origin_of(tmp_path / "a.png")
    assert origin_of(save(tmp_path / "b.png", MASK)) is origin_of(tmp_path / "gone.png") is origin_of(tmp_path) is None
