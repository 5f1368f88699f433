"""The scaling that is learnt from training images, and what a model makes of other images."""

import numpy as np
import pytest
from generated import smooth_image
from hypothesis import given, settings
from hypothesis import strategies as st

from segkit.core.bands import PHOTOS, Bands
from segkit.core.conversion import conversion_for, fit
from segkit.core.errors import InputError
from segkit.core.resize import crop_of_scaled_image, resize_image, shrink_image
from segkit.core.scaling import for_module, learn_bands
from segkit.core.value_stats import value_stats

PHOTO = smooth_image(70, 50)
TWELVE_BITS = PHOTO.astype(np.uint16) * 16 + 3
SIXTEEN_BITS = PHOTO.astype(np.uint16) * 256 + 3
FRACTIONS = PHOTO.astype(np.float32) / 255
OPAQUE = np.full((70, 50, 1), 255, np.uint8)
INFRARED = smooth_image(70, 50, seed=1)[..., :1]


def stats(*images):
    return {f"image {number}": value_stats(image) for number, image in enumerate(images)}


def learnt(*images, numbers=None):
    return learn_bands(stats(*images), numbers=numbers)


def converted(bands, pixels, **answers):
    return conversion_for(bands, value_stats(pixels), **answers)(pixels)


@settings(max_examples=40)
@given(
    st.sampled_from(["uint16", "int16", "int32", "float32", "float64"]),
    st.integers(1, 17),
    st.integers(0, 9000),
    st.sampled_from([1023, 2047, 4095, 16383]),
)
def test_any_values_span_0_to_1_and_stay_apart(dtype, count, offset, top):
    offset = {"uint16": offset, "int16": -offset, "int32": 2**30 + offset}.get(dtype, offset)
    pixels = (np.random.default_rng(count).integers(0, top, (70, 50, count)) + offset).astype(dtype)
    bands = learnt(pixels)
    fitted = fit(bands, pixels)
    expected = (pixels.astype(np.float64) - bands.low) / np.subtract(bands.high, bands.low)
    assert fitted.dtype == np.float32
    np.testing.assert_allclose(fitted, expected, atol=1e-6)
    np.testing.assert_allclose([fitted.min((0, 1)), fitted.max((0, 1)) - 1], 0, atol=0.01)
    assert len(np.unique(fitted[..., -1])) == len(np.unique(pixels[..., -1]))
    assert Bands.model_validate_json(bands.model_dump_json()) == bands


@pytest.mark.parametrize("fill", [np.nan, np.inf, -9999, -3.4e38])
def test_fill_values_and_hot_pixels_do_not_set_the_range(fill):
    heights = np.random.default_rng(0).uniform(200, 300, (100, 100, 1)).astype(np.float32)
    heights[:30], heights[50, 50] = fill, 60_000
    bands = learnt(heights, np.full_like(heights, fill))
    np.testing.assert_allclose([*bands.low, *bands.high], [200, 300], atol=1)
    assert np.abs(fit(bands, heights)).max() <= 8


def test_a_band_that_is_empty_in_most_images_has_the_range_of_the_others():
    grey = TWELVE_BITS[..., :1]
    assert learnt(grey, *[0 * grey] * 19).high == learnt(grey).high


def test_colours_are_stretched_together_and_unlike_bands_apart():
    color = learnt(TWELVE_BITS // np.array([1, 1, 2], np.uint16))
    assert color.is_color and len(set(color.high)) == 1
    terrain = learnt(FRACTIONS * np.float32([3000, 90, 1]))
    assert not terrain.is_color and terrain.high[2] <= 1


@pytest.mark.parametrize(
    "images",
    [
        [PHOTO],
        [PHOTO[..., :1]],
        [PHOTO, PHOTO[..., :1]],
        [np.dstack([PHOTO, OPAQUE])],
        [PHOTO, np.dstack([PHOTO, INFRARED])],
    ],
)
def test_eight_bit_pictures_make_a_model_of_photos(images):
    assert learnt(*images) == PHOTOS
    for image in images:
        np.testing.assert_array_equal(fit(PHOTOS, image), np.broadcast_to(image[..., :3], PHOTO.shape), strict=True)


def test_a_fourth_band_with_content_is_kept_and_data_bands_chooses():
    scene = np.dstack([PHOTO, INFRARED])
    np.testing.assert_allclose(fit(learnt(scene), scene), scene / 255, atol=1e-6)
    false_color = learnt(scene, numbers=(4, 1, 2))
    assert not false_color.is_color
    np.testing.assert_allclose(fit(false_color, scene), scene[..., [3, 0, 1]] / 255, atol=1e-6)
    assert learnt(np.dstack([PHOTO, OPAQUE]), numbers=(1, 2, 3, 4)).count == 4
    with pytest.raises(InputError, match="numbers 4,1,2 of 4"):
        converted(false_color, PHOTO)
    with pytest.raises(InputError, match="band 5, and image 0 has only 4"):
        learnt(scene, numbers=(5,))


def test_depths_mix_where_each_has_a_known_white():
    forms = [PHOTO, PHOTO.astype(np.uint16) * 257, FRACTIONS]
    bands = learnt(*forms, forms[1][..., :1])
    for form in forms:
        np.testing.assert_allclose(fit(bands, form), fit(bands, forms[1]), atol=1e-5)
    with pytest.raises(InputError, match="image 1 has 3 bands of uint8"):
        learnt(TWELVE_BITS, PHOTO)
    with pytest.raises(InputError, match="image 2 has 3 bands of float"):
        learnt(TWELVE_BITS, TWELVE_BITS, FRACTIONS)
    with pytest.raises(InputError, match="image 2 has 6 bands"):
        learnt(TWELVE_BITS, TWELVE_BITS, np.dstack([TWELVE_BITS] * 2))


@pytest.mark.parametrize(
    ("trained_on", "given", "same_as"),
    [
        (PHOTO, PHOTO.astype(np.uint16) * 257, PHOTO),
        (PHOTO, PHOTO.astype(np.uint16) // 8 * 257, PHOTO // 8),
        (PHOTO, FRACTIONS, PHOTO),
        (FRACTIONS, PHOTO, FRACTIONS),
        (SIXTEEN_BITS, PHOTO, PHOTO.astype(np.uint16) * 257),
        (TWELVE_BITS, TWELVE_BITS.astype(np.float32), TWELVE_BITS),
        (TWELVE_BITS, np.dstack([TWELVE_BITS, OPAQUE * np.uint16(257)]), TWELVE_BITS),
        (TWELVE_BITS, TWELVE_BITS[..., :1], TWELVE_BITS[..., [0, 0, 0]]),
        (TWELVE_BITS[..., :1], TWELVE_BITS[..., [0, 0, 0]], TWELVE_BITS[..., :1]),
        (TWELVE_BITS, 0 * PHOTO.astype(np.uint16) + 9, 0 * TWELVE_BITS + 9),
    ],
)
def test_what_is_well_defined_is_converted(trained_on, given, same_as):
    bands = learnt(trained_on)
    np.testing.assert_allclose(converted(bands, given), fit(bands, same_as), atol=1e-5)


@pytest.mark.parametrize(
    ("trained_on", "given", "remedy"),
    [
        (PHOTO, TWELVE_BITS // 2, "--value-range"),
        (PHOTO, 4 * FRACTIONS - 2, "Do not normalise"),
        (PHOTO, np.dstack([PHOTO] * 2), "--bands"),
        (PHOTO, np.dstack([SIXTEEN_BITS, SIXTEEN_BITS[..., :1]]), "--bands"),
        (TWELVE_BITS, PHOTO, "--value-range"),
        (TWELVE_BITS, FRACTIONS, "--value-range"),
        (TWELVE_BITS, SIXTEEN_BITS, "--value-range"),
        (SIXTEEN_BITS, TWELVE_BITS, "--value-range"),
        (FRACTIONS, 255 * FRACTIONS, "from 0 to 1"),
        (4095 * FRACTIONS, FRACTIONS, "--value-range"),
        (TWELVE_BITS[..., :1], TWELVE_BITS, "--bands 1 "),
        (np.dstack([TWELVE_BITS] * 2), TWELVE_BITS, "train a model on these"),
    ],
)
def test_the_rest_is_refused(trained_on, given, remedy):
    with pytest.raises(InputError, match=remedy):
        converted(learnt(trained_on), given)


def test_the_remedies_work():
    scene = np.dstack([INFRARED, PHOTO[..., ::-1]]).astype(np.uint16) * 8
    assert np.array_equal(converted(PHOTOS, scene, numbers=(4, 3, 2), value_range=(0, 2040)), PHOTO)
    unlike = TWELVE_BITS // np.uint16([1, 20, 3])
    bands = learnt(unlike)
    told = converted(bands, 16 * unlike, value_range=(16 * min(bands.low), 16 * max(bands.high)))
    np.testing.assert_allclose(told, fit(bands, unlike), atol=1e-5)


def test_a_model_of_format_1_keeps_its_rule_and_says_so():
    conversion = conversion_for(Bands(divides_by_256=True), value_stats(TWELVE_BITS))
    assert np.array_equal(conversion(TWELVE_BITS), TWELVE_BITS // 256)
    assert "divides 16-bit values by 256" in conversion.note


def test_a_window_is_converted_as_its_whole_image_is():
    image = SIXTEEN_BITS.copy()
    image[:10] //= 64  # which alone would be refused
    conversion = conversion_for(PHOTOS, value_stats(image))
    assert np.array_equal(conversion(image[:10]), np.rint(image[:10] / 257))


def test_a_users_module_gets_grey_in_its_own_number_of_bands():
    grey = TWELVE_BITS[..., :1]
    assert fit(for_module(learnt(grey), 3, stats(grey)), grey).shape == PHOTO.shape
    one_band = for_module(PHOTOS, 1, stats(INFRARED))
    np.testing.assert_allclose(fit(one_band, INFRARED), INFRARED / 255, atol=1e-6)
    dark = FRACTIONS / 10
    assert np.array_equal(fit(for_module(learnt(dark), 3, stats(dark)), dark), dark)
    with pytest.raises(InputError, match="takes 1 band"):
        for_module(PHOTOS, 1, stats(PHOTO))


def test_a_picture_has_the_stretch_that_is_stated():
    scene = np.linspace(100, 1120, 256).astype(np.uint16).reshape(16, 16, 1) * np.uint16([1, 2, 3, 4])
    bands = learnt(scene, numbers=(4, 2))
    assert bands.stretch() == "Shown: band 4 as magenta, 400 to 4480; band 2 as green, 200 to 2240"
    picture = conversion_for(bands, value_stats(scene)).picture(scene)
    assert np.array_equal(picture, np.arange(256).reshape(16, 16, 1).repeat(3, axis=2))


@pytest.mark.parametrize("count", [1, 2, 5, 16, 130])
def test_each_band_is_resized_as_it_would_be_alone(count):
    image = np.random.default_rng(0).random((20, 30, count), np.float32)
    for resize in (
        lambda pixels: resize_image(pixels, (33, 17)),
        lambda pixels: shrink_image(pixels, (7, 11)),
        lambda pixels: crop_of_scaled_image(pixels, (40, 60), (3, 5), (16, 16)),
    ):
        expected = np.stack([resize(image[..., band]) for band in range(count)], axis=2)
        np.testing.assert_allclose(resize(image), expected, atol=1e-5, strict=True)
