"""Large scenes as datasets: their windows, their split by area, their nodata, and label rasters on other grids."""

import numpy as np
import pytest
import rasterio
import tifffile
from generated import TINY, save
from hypothesis import given
from hypothesis import strategies as st
from maps import assembled, bands_for, dataset_of, geotiff, in_degrees, samples_of, truth_of
from scenes import at_once, by_name, check, offered
from scipy.ndimage import distance_transform_cdt

import segkit
from segkit.core.labels import IGNORE
from segkit.data.custom import scene_size
from segkit.data.custom.splits.by_area import with_gaps
from segkit.data.sample import Sample
from segkit.evaluation import score
from segkit.io.windows import cut_into_windows

SIZE = (288, 360)
TRUTH = truth_of(*SIZE)
PIXELS = bands_for(TRUTH)


def covered(samples, size=SIZE):
    count = np.zeros(size, int)
    for sample in samples:
        count[sample.window.slices] += 1
    return count


def require_truth(dataset, truth, name="scene.tif"):
    """Wherever a sample lies, which is nearly everywhere."""
    classes = assembled(dataset, name, truth.shape)
    is_read = covered([sample for sample in samples_of(dataset) if sample.image.name == name], truth.shape) > 0
    assert np.array_equal(classes[is_read], truth[is_read])
    assert is_read[truth != IGNORE].mean() > 0.85


WRITERS = {
    "scene.png": save,
    "scene.tif": geotiff,
    "scene.tiff": lambda path, pixels: tifffile.imwrite(path, pixels, tile=(64, 64), compression="zlib"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_lone_scene_is_read_by_window_and_split_by_area(tmp_path, name):
    WRITERS[name](tmp_path / name, PIXELS)
    WRITERS[name](tmp_path / name.replace("scene", "labels"), TRUTH)
    dataset = dataset_of(tmp_path)
    require_truth(dataset, TRUTH, name)
    assert all(np.array_equal(sample.read_pixels(), PIXELS[sample.window.slices]) for sample in samples_of(dataset))
    train, val = (covered(dataset.samples(split)) for split in ("train", "val"))
    assert (train + val).max() == 1 and 0.1 < val.mean() < 0.3
    assert distance_transform_cdt(train == 0)[val > 0].min() > 10
    survey = dataset.survey("train")
    assert survey.keeps_resolution
    latitude = np.radians(in_degrees(180, 144)[1])
    assert survey.ground_resolution == (pytest.approx(2 * np.cos(latitude), 0.005) if name == "scene.tif" else None)


@given(st.integers(40, 200), st.integers(40, 200), st.integers(24, 60), st.randoms(use_true_random=False))
def test_windows_tile_a_scene_and_any_that_are_held_out_keep_their_distance(height, width, side, random):
    samples = [Sample("", "", window=window) for window in cut_into_windows((height, width), side)]
    assert (covered(samples, (height, width)) == 1).all() and max(max(s.window.size) for s in samples) <= side
    random.shuffle(samples)
    count = random.randint(1, len(samples))
    train, val = (covered(split, (height, width)) for split in with_gaps(samples[count:], samples[:count]))
    gap = min(min(sample.window.size) for sample in samples) / 8
    assert val.any() and (not train.any() or distance_transform_cdt(train == 0)[val > 0].min() > gap)


def test_the_held_out_edge_is_one_that_shows_every_class(tmp_path):
    truth = TRUTH.copy()
    truth[96:][truth[96:] == 2] = 1
    geotiff(tmp_path / "scene.tif", bands_for(truth))
    geotiff(tmp_path / "labels.tif", truth)
    assert all(min(row["splits"].values()) > 0 for row in at_once(tmp_path)["classes"])


def test_scenes_of_one_place_never_show_the_same_ground_in_both_splits(tmp_path):
    for date in range(3):
        geotiff(tmp_path / f"images/{date}.tif", bands_for(TRUTH, seed=date)[:, 10 * date :], left=10 * date)
        geotiff(tmp_path / f"masks/{date}.tif", TRUTH[:, 10 * date :], left=10 * date)
    dataset = dataset_of(tmp_path, "data.window=96")
    train, val = (
        sum(np.roll(covered([sample]), 10 * int(sample.image.stem), 1) for sample in dataset.samples(split))
        for split in ("train", "val")
    )
    assert not (train * val).any() and (train > 0).mean() > 0.6 and val.any()


@pytest.mark.parametrize(("count", "regions", "is_cut"), [(3, "many", True), (3, "few", False), (4, "many", False)])
def test_a_few_large_images_with_many_regions_are_scenes_and_photographs_stay_whole(
    tmp_path, monkeypatch, count, regions, is_cut
):
    for name, value in {"LARGE_SIDE": 256, "WINDOW": 192, "FEW_FILES": 3}.items():
        monkeypatch.setattr(scene_size, name, value)
    for number in range(count):
        truth = truth_of(*SIZE, number) if regions == "many" else truth_of(48, 48, number).repeat(6, 0).repeat(6, 1)
        save(tmp_path / f"images/{number}.jpg", bands_for(truth))
        save(tmp_path / f"masks/{number}.png", truth)
    dataset = dataset_of(tmp_path)
    assert dataset.survey("train").keeps_resolution == is_cut
    assert not {sample.image for sample in dataset.samples("train")} & {s.image for s in dataset.samples("val")}


@pytest.mark.parametrize(
    ("dtype", "fill", "nodata"), [(np.uint16, 0, 0), (np.float32, np.nan, None), (np.int16, -9999, -9999)]
)
def test_nodata_is_ignored_whatever_the_labels_say_there(tmp_path, dtype, fill, nodata):
    pixels, labels = bands_for(TRUTH, 4, dtype), TRUTH.copy()
    is_outside = np.add(*np.indices(SIZE)) < 230
    pixels[is_outside], labels[:50, :50] = fill, 77
    geotiff(tmp_path / "scene.tif", pixels, nodata=nodata, tiled=dtype == np.float32)
    geotiff(tmp_path / "labels.tif", labels)
    dataset = dataset_of(tmp_path)
    require_truth(dataset, np.where(is_outside, IGNORE, TRUTH))
    for split in ("train", "val"):
        classes = [sample.read_source(dataset.labels)[1].ravel() for sample in dataset.samples(split)]
        assert np.array_equal(dataset.survey(split).pixels, np.bincount(np.concatenate(classes), minlength=256))
        assert all((own != IGNORE).any() for own in classes)
        assert min(min(values.low) for values in dataset.survey(split).values.values()) >= 20


def test_the_nodata_of_a_label_raster_is_ignored_unless_it_is_the_background(tmp_path):
    def labelled(labels, nodata):
        geotiff(tmp_path / f"{labels.sum()}/scene.tif", PIXELS)
        return geotiff(tmp_path / f"{labels.sum()}/labels.tif", labels, nodata=nodata).parent

    holed = TRUTH.copy()
    holed[100:150] = 9
    require_truth(dataset_of(labelled(holed, 9)), np.where(holed == 9, IGNORE, TRUTH))
    assert list(by_name(at_once(labelled(np.uint8(TRUTH > 0), 0)))) == ["background", "foreground"]
    assert [len(report["classes"]) for report in offered(labelled(TRUTH, 0))] == [3, 2]


def test_a_label_raster_on_another_grid_is_laid_over_the_image_and_ends_where_it_ends(tmp_path):
    coarse = TRUTH[::2, ::2]
    geotiff(tmp_path / "scene.tif", PIXELS)
    geotiff(
        tmp_path / "landcover.tif",
        coarse[20:, :],
        top=40,
        scale=2,
        colors={0: (9, 9, 9), 1: (255, 0, 0), 2: (0, 0, 255)},
    )
    expected = coarse.repeat(2, 0).repeat(2, 1)
    expected[:40] = IGNORE
    require_truth(dataset_of(tmp_path), expected)


def test_a_label_raster_in_another_crs_gives_each_pixel_the_label_at_its_centre(tmp_path):
    (west, north), step = in_degrees(-7.3, -5.1), 3.1e-5
    labels = truth_of(300, 300, 1)
    geotiff(tmp_path / "scene.tif", PIXELS)
    geotiff(tmp_path / "labels.tif", labels, crs="EPSG:4326", transform=rasterio.Affine(step, 0, west, 0, -step, north))
    columns = [int((in_degrees(x + 0.5, 0)[0] - west) / step) for x in range(SIZE[1])]
    rows = [int((north - in_degrees(0, y + 0.5)[1]) / step) for y in range(SIZE[0])]
    require_truth(dataset_of(tmp_path), labels[np.ix_(rows, columns)])


def test_a_label_raster_that_lies_elsewhere_or_has_another_size_stops(tmp_path):
    geotiff(tmp_path / "scene.tif", PIXELS)
    geotiff(tmp_path / "labels.tif", TRUTH, left=5000)
    assert "lies nowhere on" in check(tmp_path)["said"]
    require_truth(dataset_of(tmp_path, "data.georeferenced=false"), TRUTH)
    tifffile.imwrite(tmp_path / "labels.tif", TRUTH[::2, ::2])
    assert "is 180x144 but its image" in check(tmp_path)["said"]
    require_truth(dataset_of(tmp_path, "data.mask_frame=scaled"), TRUTH[::2, ::2].repeat(2, 0).repeat(2, 1))


def test_a_run_on_a_scene_keeps_its_area_and_its_prediction_can_be_scored(tmp_path, cli):
    pixels = bands_for(TRUTH, 4, np.uint16)
    pixels[:, :20] = 0
    scene = geotiff(tmp_path / "data/scene.tif", pixels, nodata=0)
    geotiff(tmp_path / "data/labels.tif", TRUTH)
    held_out = dataset_of(scene.parent).survey("val").pixels[:3].tolist()
    run = segkit.train(segkit.load_config("custom", [*TINY, f"data.root={scene.parent}"]), tmp_path / "run")
    cli("train", run, "--resume")
    assert segkit.load(run).spec.ground_resolution == pytest.approx(1.29, abs=0.01)
    cli("predict", run, scene, "--out", tmp_path / "out")
    moved = scene.parent.rename(tmp_path / "moved")
    for scores in (segkit.evaluate(run, data=moved), score(run, tmp_path / "out", data=moved)):
        assert [row["pixels"] for row in scores["classes"]] == held_out


def test_label_rasters_that_share_no_name_with_the_scenes_go_by_where_they_lie(tmp_path):
    for number, name in enumerate(["west", "middle", "east"]):
        geotiff(tmp_path / f"{name}.tif", PIXELS[:96, 96 * number :][:, :96], left=96 * number)

    def labels(*keys):
        dataset = dataset_of(tmp_path, *keys)
        return np.hstack([assembled(dataset, f"{name}.tif", (96, 96)) for name in ["west", "middle", "east"]])

    geotiff(tmp_path / "map/cover.tif", TRUTH)
    assert np.array_equal(labels(), TRUTH[:96, :288])
    geotiff(tmp_path / "map/cover.tif", TRUTH[:, :150])
    assert "east.tif has no mask" in check(tmp_path)["said"]
    geotiff(tmp_path / "map/more.tif", TRUTH[:, 150:], left=150)
    assert np.array_equal(labels("data.images={id}.tif", "data.masks=map/*.tif"), TRUTH[:96, :288])


def test_a_label_raster_of_one_bit_is_read_by_window(tmp_path):
    geotiff(tmp_path / "scene.tif", PIXELS)
    geotiff(tmp_path / "labels.tif", np.uint8(TRUTH > 0), nbits=1)
    require_truth(dataset_of(tmp_path), np.uint8(TRUTH > 0))
