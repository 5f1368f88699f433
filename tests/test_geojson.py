"""GeoJSON as the labels of georeferenced images."""

import numpy as np
import pytest
from generated import save
from hypothesis import given, settings
from hypothesis import strategies as st
from maps import assembled, bands_for, dataset_of, feature, geojson, geotiff, in_degrees, in_metres, ring, samples_of
from matplotlib.path import Path
from scenes import at_once, by_name, check, offered

from segkit.data.custom.pairs import questions

SIDE = 40
BOXES = [(2, 2, 12, 12), (20, 4, 30, 9), (5, 20, 25, 30), (30, 30, 35, 34)]
"""Of 100, 50, 200 and 20 pixels."""


def scenes(root, count=2, name="{}.tif"):
    """Side by side, from west to east."""
    for number in range(count):
        pixels = bands_for(np.zeros((SIDE, SIDE), np.uint8), seed=number)
        geotiff(root / name.format("abcdef"[number]), pixels, left=number * SIDE)
    return root


def boxes(properties, shifts=(0, SIDE), place=in_degrees):
    """The four boxes on each scene, with the properties of each."""
    return [
        feature([ring(left + shift, top, right + shift, bottom, place)], **own)
        for shift in shifts
        for (left, top, right, bottom), own in zip(BOXES, properties, strict=True)
    ]


def named(*names, **others):
    return [{"class": name, **{key: values[n] for key, values in others.items()}} for n, name in enumerate(names)]


CRS = {
    "none": (None, in_degrees),
    "CRS84": ("urn:ogc:def:crs:OGC:1.3:CRS84", in_degrees),
    "4326, longitude first": ("urn:ogc:def:crs:EPSG::4326", in_degrees),
    "projected": ("http://www.opengis.net/def/crs/EPSG/0/3857", in_metres),
    "projected, and not stated": (None, in_metres),
}


@pytest.mark.parametrize("form", CRS)
def test_holes_parts_and_overlaps_are_drawn_on_every_scene_that_one_file_covers(tmp_path, form):
    crs, place = CRS[form]
    features = [
        feature([ring(4, 4, 10, 10, place)], kind_of="house"),
        feature([ring(2, 2, 70, 30, place), ring(20, 10, 50, 20, place)], kind_of="field"),
        feature([[ring(0, 34, 5, 60, place)], [ring(60, 34, 66, 38, place)]], "MultiPolygon", kind_of="house"),
        feature([ring(900, 4, 910, 10, place)], kind_of="field"),
        {"type": "Feature", "properties": None, "geometry": None},
    ]
    geojson(scenes(tmp_path) / "survey.geojson", features, crs)
    expected = np.zeros((SIDE, 2 * SIDE), np.uint8)
    expected[2:30, 2:70] = 1
    expected[10:20, 20:50] = 0
    expected[4:10, 4:10] = expected[34:, :5] = expected[34:38, 60:66] = 2
    dataset = dataset_of(tmp_path)
    assert dataset.labels.names == ("background", "field", "house")
    assert np.array_equal(np.hstack([assembled(dataset, name, (SIDE, SIDE)) for name in ("a.tif", "b.tif")]), expected)
    assert "1 of the 5 shapes" in str(dataset.notes) and "1 features with no geometry" in str(dataset.notes)


@settings(max_examples=3)
@given(st.integers(0, 2**16))
def test_a_polygon_covers_the_pixels_whose_centres_it_holds_across_windows(tmp_path_factory, seed):
    rng, root = np.random.default_rng(seed), scenes(tmp_path_factory.mktemp("star"))
    angles = np.sort(rng.uniform(0, 2 * np.pi, 12))
    corners = (SIDE, 20) + rng.uniform(8, 30, (12, 1)) * np.stack([np.cos(angles), np.sin(angles)], 1)
    geojson(root / "labels.json", [feature([[[*in_degrees(x, y), 312.5] for x, y in corners]])])  # open, with heights
    centres = np.indices((SIDE, 2 * SIDE))[::-1].reshape(2, -1).T + 0.5
    expected = Path(corners).contains_points(centres).reshape(SIDE, -1)
    dataset = dataset_of(root, "data.window=20", "data.groups={group}.tif")
    assert np.array_equal(np.hstack([assembled(dataset, name, (SIDE, SIDE)) for name in ("a.tif", "b.tif")]), expected)


ONE_CLASS = {"background": 2460, "foreground": 740}
TWO_CLASSES = {"background": 2460, "road": 300, "tree": 440}
NAMES = ("road", "road", "tree", "tree")
PROPERTIES = {
    "none": ([{}] * 4, ONE_CLASS),
    "ids and measurements": ([{"area": n + 0.5, "source": "survey"} for n in range(4)], ONE_CLASS),
    "one name for all": (named(*["roof"] * 4), {"background": 2460, "roof": 740}),
    "a code and its name": (named(7, 7, 9, 9, art=NAMES), TWO_CLASSES),
    "the only text": ([{"nutzung": name, "tags": {"a": 1}} for name in NAMES], TWO_CLASSES),
}


@pytest.mark.parametrize("name", PROPERTIES)
def test_the_class_property_is_found_where_only_one_could_be_it(tmp_path, name):
    properties, expected = PROPERTIES[name]
    features = boxes(properties)
    for number, own in enumerate(features):
        own["properties"] |= {"fid": number, "name": f"plot {number}"}
    geojson(scenes(tmp_path) / "labels.geojson", features)
    assert by_name(at_once(tmp_path)) == expected


def test_where_several_properties_could_be_the_class_each_is_offered(tmp_path):
    geojson(scenes(tmp_path) / "labels.geojson", boxes(named(*NAMES, state=("old", "new", "new", "new"))))
    by_state = {"background": 2460, "new": 540, "old": 200}
    assert list(map(by_name, offered(tmp_path))) == [TWO_CLASSES, by_state, ONE_CLASS]
    assert "Did you mean 'state'" in check(tmp_path, "data.class_property=stat")["said"]


def test_features_without_a_class_are_not_guessed(tmp_path):
    geojson(scenes(tmp_path) / "labels.geojson", boxes(named("road", "road", "tree", None)))
    ignored, kept = offered(tmp_path)
    assert ignored["ignored_pixels"] == 40 == by_name(kept)["unclassified"]


def test_files_that_lie_on_the_same_scenes_may_each_be_a_class(tmp_path):
    features = boxes([{}] * 4)
    geojson(scenes(tmp_path) / "road.geojson", features[0:2] + features[4:6])
    geojson(tmp_path / "tree.geojson", features[2:4] + features[6:8])
    geojson(tmp_path / "aoi.geojson", [feature([ring(0, 0, 80, 40)])])
    reports = offered(tmp_path)
    assert TWO_CLASSES in map(by_name, reports) and ONE_CLASS in map(by_name, reports)
    assert all("aoi.geojson" in str(report["problems"]) for report in reports)


def test_a_file_for_each_image_is_paired_by_name_and_an_empty_one_is_background(tmp_path):
    scenes(tmp_path, 3, "RGB/RGB_{}.tif")
    for number, name in enumerate("abc"):
        geojson(tmp_path / f"buildings/buildings_{name}.geojson", boxes([{}] * 4, [number * SIDE] * (name != "c")))
    assert by_name(at_once(tmp_path)) == {"background": 4060, "foreground": 740}
    geojson(tmp_path / "buildings/buildings_c.geojson", boxes([{}] * 4, [0]))
    assert "No shape of" in check(tmp_path)["said"]


def test_a_scene_with_no_shape_on_it_is_an_image_without_a_mask(tmp_path):
    geojson(scenes(tmp_path, 3) / "labels.geojson", boxes([{}] * 4))
    assert [by_name(report)["background"] for report in offered(tmp_path)] == [4060, 2460, 2460]


def test_lines_are_asked_about_and_can_be_drawn(tmp_path):
    line = feature([in_degrees(-5, 20.5), in_degrees(85, 20.5)], "LineString")
    geojson(scenes(tmp_path) / "roads.geojson", [line])
    assert [by_name(report)["foreground"] for report in offered(tmp_path)] == [800]
    assert len(samples_of(dataset_of(tmp_path, "data.boxes=fill"))) == 2


@pytest.mark.parametrize(
    ("features", "crs", "message"),
    [
        (boxes([{}] * 4, place=lambda x, y: in_degrees(x, y)[::-1]), None, "longitude comes first"),
        (boxes([{}] * 4), "EPSG:999999", "neither a known code"),
        (boxes([{}] * 4), "other-file.prj", "neither a known code"),
        ([feature([[[10, "north"]]])], None, "not a valid GeoJSON"),
        ([feature([], "Circle")], None, "no kind of geometry"),
    ],
)
def test_shapes_that_cannot_be_placed_stop_with_the_cause(tmp_path, features, crs, message):
    geojson(scenes(tmp_path) / "labels.geojson", features, crs)
    report = check(tmp_path)
    assert report["status"] == 2 and message in report["said"]


def test_geojson_beside_plain_pictures_is_named_and_not_drawn(tmp_path):
    save(tmp_path / "a.png", bands_for(np.zeros((SIDE, SIDE), np.uint8)))
    geojson(tmp_path / "a.geojson", boxes([{}] * 4))
    assert "It can label georeferenced images" in check(tmp_path)["said"]


def test_two_properties_with_the_same_values_are_not_confused(tmp_path):
    geojson(scenes(tmp_path) / "labels.geojson", boxes(named(*NAMES, earlier=("tree", "road", "tree", "road"))))
    assert [by_name(report).get("road") for report in offered(tmp_path)] == [300, 140, None]


def test_where_all_shapes_keep_to_a_corner_the_rest_is_not_called_background_unasked(tmp_path, monkeypatch):
    monkeypatch.setattr(questions, "LARGE_SIDE", 30)
    dots = [feature([ring(x, y, x + 2, y + 2)]) for x in range(2, 20, 4) for y in range(4, 22, 4)]
    geojson(scenes(tmp_path, 1) / "labels.geojson", dots)
    assert [by_name(report)["background"] for report in offered(tmp_path)] == [1500, 18 * 18 - 100]
