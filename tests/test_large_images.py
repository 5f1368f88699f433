"""Scenes by window, nodata, stacks and the choice of scale, with networks simple enough to work out by formula."""

import tracemalloc

import cv2
import numpy as np
import pytest
import tifffile
from generated import smooth_image
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from rasterio.transform import Affine
from test_geotiff import write_geotiff

from segkit.core.bands import Bands
from segkit.core.errors import InputError
from segkit.core.interpolation import Taps
from segkit.core.labels import LabelSpace
from segkit.core.spec import ModelSpec
from segkit.inference import Predictor, tiling
from segkit.inference import predictor as predictor_module
from segkit.inference.networks.numpy_arrays import NumpyArrays
from segkit.inference.rescaling import Rescale
from segkit.inference.seams import find_grid
from segkit.io import sources
from segkit.io.geotiff import GeoTiff, GeoTiffSink
from segkit.io.sources import WHOLE, ArraySource, ResampledSource, resized

FOUR_BANDS = Bands(
    numbers=(1, 2, 3, 4),
    stored_counts=(4,),
    dtype="uint16",
    low=(0,) * 4,
    high=(2040,) * 4,
    full_scale=None,
    peaks=(2040, 2040),
    is_color=False,
)


class Brightest:
    """A class for each band. It sees a window's mean too, so the result depends on where the windows lie."""

    arrays = NumpyArrays()

    def __init__(self, stride=1, context=0.0):
        self.stride, self.context, self.shapes = stride, context, []

    def __call__(self, images):
        self.shapes += [image.shape[:2] for image in images]
        values = images.transpose(0, 3, 1, 2).astype(np.float32) / (255 if images.dtype == np.uint8 else 1)
        return 8 * values[..., :: self.stride, :: self.stride] + self.context * values.mean((2, 3), keepdims=True)


def predictor_of(network, bands=None, **spec):
    bands = bands or Bands()
    return Predictor(network, ModelSpec(architecture={}, labels=LabelSpace.numbered(bands.count), bands=bands, **spec))


def four_bands(height, width):
    return 8 * np.dstack([smooth_image(height, width), smooth_image(height, width, 1)[..., 0]]).astype(np.uint16)


def as_if_huge(monkeypatch):
    monkeypatch.setattr(tiling, "ELEMENTS_A_STRIP", 1)
    monkeypatch.setattr(sources, "HELD_BYTES", 1)
    monkeypatch.setattr(sources, "VALUES_A_READ", 20_000)


@pytest.fixture
def tiled(monkeypatch):
    monkeypatch.setattr(predictor_module, "ALWAYS_WHOLE", 0)


@given(*[st.integers(1, 90)] * 4, st.integers(0, 99), st.integers(1, 3000))
def test_resampled_windows_are_those_of_the_whole(height, width, new_height, new_width, percent, values_a_read):
    image = np.random.default_rng(0).random((height, width, 5), np.float32)
    window = slice(new_height * percent // 100, None), slice(new_width * percent // 200, new_width // 2 + 1)
    bands = [Image.fromarray(band).resize((new_width, new_height), Image.LANCZOS) for band in image.transpose(2, 0, 1)]
    wholes = {Taps.lanczos: np.dstack(bands), Taps.linear: cv2.resize(image, (new_width, new_height))}
    for kernel, whole in wholes.items():
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sources, "VALUES_A_READ", values_a_read)
            part = ResampledSource(ArraySource(image), (new_height, new_width), kernel).read_window(*window)
        np.testing.assert_allclose(part, whole[window], atol=1e-4)


def test_shrinking_far_does_not_alias():
    stripes = np.tile(np.uint8([0, 0, 255]), (900, 300))[..., None]
    assert np.ptp(cv2.resize(stripes, (97, 97))) > 200
    assert np.abs(resized(ArraySource(stripes), (97, 97)).read_window(WHOLE, slice(3, -3)) - 85.0).max() <= 1


@pytest.mark.parametrize(
    ("zoom", "protocol"), [(1, {}), (1.5, {"flip": True}), (1, {"rescale": 0.6, "scales": (0.75, 1.25)})]
)
def test_a_file_in_panels_gives_what_the_whole_array_gives(tmp_path, monkeypatch, tiled, zoom, protocol):
    pixels = four_bands(70, 900)
    predictor = predictor_of(Brightest(4, context=9), FOUR_BANDS, zoom=zoom, protocol={"tile": 32, **protocol})
    whole = predictor.probabilities(pixels)
    as_if_huge(monkeypatch)
    path = write_geotiff(tmp_path / "a.tif", pixels)
    np.testing.assert_allclose(predictor.probabilities(path), whole, atol=1e-4)
    with GeoTiff(path) as source, GeoTiffSink(tmp_path / "b.tif", source.grid) as sink:
        predictor.run(source, sink)
    assert (tifffile.imread(sink.path) == whole.argmax(0)).mean() > 0.9999


def test_memory_does_not_grow_with_the_image(monkeypatch, tiled):
    class Endless:
        def __init__(self, *shape):
            self.shape, self.written = shape, 0

        def read_window(self, rows, columns):
            down, across = (np.arange(*part.indices(n)) for part, n in zip((rows, columns), self.shape, strict=True))
            return ((down[:, None, None] + across[:, None] * [1, 2, 3]) % 256).astype(np.uint8)

        def write_window(self, rows, columns, values):
            self.written += values.size

    as_if_huge(monkeypatch)
    monkeypatch.setattr(NumpyArrays, "band_elements", 50_000)
    predictor, peaks = predictor_of(Brightest(), zoom=1.5, protocol={"tile": 128}), []
    predictor.classes(smooth_image(8, 8))  # imports
    for scene in (Endless(200, 1000), Endless(600, 3000)):
        tracemalloc.start()
        predictor.run(scene, scene)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert scene.written == np.prod(scene.shape)
    assert peaks[1] < 1.5 * peaks[0]


def test_nodata_in_is_nodata_out_and_does_not_reach_the_network(tmp_path, monkeypatch, tiled):
    monkeypatch.setattr(tiling, "PIXELS_A_BATCH", 1)
    pixels, network = four_bands(100, 300), Brightest()
    valid = np.add.outer(np.arange(100), np.arange(300)) > 250
    predictor = predictor_of(network, FOUR_BANDS, protocol={"tile": 32})
    path = write_geotiff(tmp_path / "a.tif", np.where(valid[..., None], pixels, np.uint16(65535)), nodata=65535)
    mask, confidence = predictor.predict_with_confidence(path)
    assert len(network.shapes) < 0.6 * 4 * 13  # of all windows
    is_clear = np.diff(np.sort(pixels)[..., -2:])[..., 0] > 0
    assert np.array_equal(mask[is_clear], np.where(valid, pixels.argmax(2), 255)[is_clear])
    assert np.array_equal(confidence > 0, valid)
    network.context = 9
    expected = predictor.probabilities(pixels * valid[..., None]) * valid
    for form in (path, np.where(valid[..., None], pixels, np.nan), ArraySource(pixels, valid)):
        np.testing.assert_allclose(predictor.probabilities(form), expected, atol=1e-6)


def test_a_scene_of_only_nodata(tmp_path):
    path = write_geotiff(tmp_path / "a.tif", np.zeros((90, 90, 4), np.uint16), nodata=0)
    assert (predictor_of(Brightest(), FOUR_BANDS, image_size=(16, 16)).predict(path) == 255).all()


def test_other_bands_are_refused_by_the_files_name(tmp_path):
    with pytest.raises(InputError, match=r"a\.tif has 3 bands"):
        predictor_of(Brightest(), FOUR_BANDS).predict(write_geotiff(tmp_path / "a.tif", smooth_image(20, 20)))


def test_a_stack_gives_a_stack(tmp_path):
    pages, predictor = np.stack([smooth_image(20, 30, seed) for seed in range(5)]), predictor_of(Brightest())
    tifffile.imwrite(path := tmp_path / "a.tif", pages, photometric="rgb")
    results = [predictor.classes(path), *predictor.predict([path]), predictor.predict_with_confidence(path)[0]]
    for masks in (*results, predictor.probabilities(path).argmax(1)):
        assert np.array_equal(masks, pages.argmax(3))


def scene_at(path, metres):
    return write_geotiff(path, four_bands(80, 120), transform=Affine(metres, 0, 500_000, 0, -metres, 5e6))


@pytest.mark.parametrize(
    ("metres", "rescale", "seen"),
    [(0.5, "auto", (40, 60)), (1.05, "auto", (160, 240)), (3, "auto", (480, 720)), (3, 1, (160, 240))],
)
def test_ground_resolution_sets_the_scale(tmp_path, capsys, metres, rescale, seen):
    network, zoom = Brightest(), 1 if metres == 0.5 else 2
    spec = {"ground_resolution": 1, "image_size": (8, 8), "zoom": zoom, "protocol": {"rescale": rescale}}
    assert predictor_of(network, FOUR_BANDS, **spec).predict(scene_at(tmp_path / "a.tif", metres)).shape == (80, 120)
    assert network.shapes == [seen]
    assert (f"{metres} m a pixel" in capsys.readouterr().err) == (seen != (160, 240))


def test_a_far_too_coarse_scene_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"a\.tif has 30 m a pixel.*--rescale 1"):
        predictor_of(Brightest(), FOUR_BANDS, ground_resolution=0.5).predict(scene_at(tmp_path / "a.tif", 30))


class Stripes(Brightest):
    """Finds stripes 8 pixels apart. At four times or a quarter of that, it is sure that all is background."""

    def __call__(self, images):
        self.shapes += [image.shape[:2] for image in images]
        slopes = np.abs(np.gradient(images[..., 0].astype(np.float32), axis=2))
        striped = np.stack([cv2.blur(slope, (7, 7)) for slope in slopes]) - 25
        return np.stack([-striped, striped, striped - 99], axis=1)


def striped_ground(side):
    """Upright stripes in slanting belts, and where the belts are."""
    rows, columns = np.indices((side, side))
    belts = (rows + columns) // 45 % 2
    return np.dstack([128 + 100 * belts * np.sin(columns * np.pi / 4)] * 3).astype(np.uint8), belts


def enlarged(image, times):
    return cv2.resize(image, None, fx=times, fy=times, interpolation=cv2.INTER_CUBIC)


def test_a_much_larger_image_is_shrunk_only_if_the_model_does_better_so(capsys):
    network, (small, small_belts), (wide, wide_belts) = Stripes(), striped_ground(64), striped_ground(256)
    predictor = predictor_of(network, image_size=(64, 64), protocol={"tile": 64})
    assert (predictor.predict(small) == small_belts).mean() > 0.9
    assert network.shapes == [(64, 64)] and not capsys.readouterr().err
    for mask in predictor.predict([enlarged(small, 4)] * 2):
        assert (mask[2::4, 2::4] == small_belts).mean() > 0.9
    assert capsys.readouterr().err.count("shrunk 4.0 times") == 1
    assert (predictor.predict(wide) == wide_belts).mean() > 0.9
    assert "more ground" in capsys.readouterr().err
    assert max(network.shapes) == (64, 64)


@pytest.mark.parametrize(("rescale", "factor"), [("fit", 0.25), ("0.5", 0.5), (1, 1)])
def test_the_option_overrides_the_evidence(rescale, factor):
    predictor = predictor_of(network := Stripes(), image_size=(64, 64), protocol={"rescale": rescale})
    assert predictor.choose_rescale(striped_ground(256)[0]).factor == factor and not network.shapes


@pytest.mark.parametrize(("rescale", "seen"), [("auto", (64, 64)), (1, (256, 256))])
def test_a_protocol_that_fits_images_holds_unless_a_factor_is_given(rescale, seen):
    predictor_of(network := Stripes(), protocol={"fit": 64, "rescale": rescale}).predict(striped_ground(256)[0])
    assert network.shapes == [seen]


def test_a_choice_can_be_made_once_for_many_frames():
    predictor = predictor_of(network := Stripes(), image_size=(64, 64), protocol={"tile": 64})
    rescale = predictor.choose_rescale(enlarged(striped_ground(64)[0], 4))
    network.shapes.clear()
    assert predictor.classes(striped_ground(256)[0], rescale).shape == (256, 256) and network.shapes == [(64, 64)]


def test_a_model_that_does_not_record_its_image_size(monkeypatch):
    predictor, photo = predictor_of(Stripes(), protocol={"tile": 64}), enlarged(striped_ground(64)[0], 4)
    assert predictor.choose_rescale(photo) == Rescale()
    monkeypatch.setattr("segkit.inference.rescaling.LARGEST_USUAL", 180 * 180)
    assert predictor.choose_rescale(photo).factor == 0.25
    assert predictor.choose_rescale(striped_ground(256)[0]).factor == 1


@pytest.mark.parametrize(("rows", "columns"), [(2, 3), (1, 2), (6, 9)])
def test_joined_pictures_give_what_each_gives_alone(capsys, rows, columns):
    predictor = predictor_of(Brightest(context=9), image_size=(40, 50), protocol={"tile": (40, 50)})
    pictures = [[smooth_image(43, 48, 10 * row + column) for column in range(columns)] for row in range(rows)]
    alone = np.block([[predictor.probabilities(picture) for picture in row] for row in pictures])
    np.testing.assert_allclose(predictor.probabilities(np.vstack(list(map(np.hstack, pictures)))), alone, atol=1e-5)
    assert f"{columns} x {rows} joined pictures" in capsys.readouterr().err


def test_the_blocks_of_a_jpeg_are_no_seams():
    blocks = smooth_image(16, 16).repeat(8, 0).repeat(8, 1)
    assert find_grid(ArraySource(blocks), (64, 64)) is find_grid(ArraySource(smooth_image(128, 128)), (64, 64)) is None


def test_an_image_with_no_fine_detail_is_shrunk_though_the_model_is_a_little_less_consistent(monkeypatch):
    monkeypatch.setattr("segkit.inference.rescaling.consistency", lambda *given: 0.5 if len(given[2]) == 1 else 0.6)
    predictor = predictor_of(Brightest(), image_size=(64, 64), protocol={"tile": 64})
    patches = np.eye(3, dtype=np.uint8)[np.random.default_rng(0).integers(3, size=(16, 16))] * 200
    sharp = patches.repeat(16, 0).repeat(16, 1)
    blurred = cv2.GaussianBlur(sharp, None, 4)
    assert predictor.choose_rescale(blurred[:250, :250]).factor == 64 / 250
    assert predictor.choose_rescale(sharp[:250, :250]).factor == 1
