"""Telling what the masks' values mean."""

import cv2
import numpy as np
import pytest
import scipy.io
import tifffile
from PIL import Image
from scenes import COLORS, COUNT, SIDE, THREE, TWO, at_once, by_name, check, counts, offered, pairs, scene, white
from scenes import with_text as listing

SPREAD = np.array([0, 128, 255], np.uint8)
COLOR_LIST = "background,0,0,0\nred,255,0,0\nblue,0,0,255\n"
NAMED = dict(zip(["background", "red", "blue"], THREE, strict=True))


def with_palette(indices, colors):
    image = Image.fromarray(np.asarray(indices, np.uint8))
    image.putpalette(np.asarray(colors, np.uint8).tobytes())
    return image


def shuffled_palette(n, mask):
    order = np.random.default_rng(n).permutation(3)
    return with_palette(np.argsort(order)[mask], COLORS[order])


def speckled(encode, value_for):
    def with_specks(n, mask):
        raw = encode(n, mask)
        raw[-1, :6] = value_for(n)
        return raw

    return with_specks


@pytest.mark.parametrize("names", ["", "background\ncrack"])
@pytest.mark.parametrize("stray", [lambda n: 3 + n % 2, lambda n: 1, lambda n: 250 - n])
def test_strays_never_turn_the_foreground_into_unlabelled(tmp_path, stray, names):
    pairs(tmp_path, speckled(white, stray))
    assert counts(offered(listing(tmp_path, "classes.txt", names) if names else tmp_path)[0]) == TWO


def test_specks_take_one_key(tmp_path):
    pairs(tmp_path, speckled(lambda n, mask: SPREAD[mask], lambda n: 9 + 11 * n))
    assert check(tmp_path)["readings"][0]["overrides"] == ["data.strays=surrounding"]
    filled, _, ignored, _ = offered(tmp_path)
    assert (counts(filled), ignored["ignored_pixels"]) == (THREE, 6 * COUNT)


@pytest.mark.parametrize(
    ("encode", "expected"),
    [
        (lambda n, mask: np.uint8(1 if n % 2 else 255) * (mask > 0), TWO),
        (lambda n, mask: mask if n < 3 else SPREAD[mask], THREE),
        (lambda n, mask: mask if n < 3 else COLORS[mask], THREE),
    ],
)
def test_two_encodings_are_a_question_that_names_both(tmp_path, encode, expected):
    question = check(pairs(tmp_path, encode))["problems"][0]["message"].splitlines()[0]
    assert question.count("masks/") == 2
    assert expected in map(counts, offered(tmp_path))


def outlined(n, mask):
    return np.where(cv2.dilate(mask, np.ones((3, 3), np.uint8)) > mask, 255, mask > 0).astype(np.uint8)


def framed(n, mask):
    raw = np.uint8(mask > 0)
    raw[[0, -1]] = 255
    return raw


@pytest.mark.parametrize("encode", [outlined, framed])
def test_255_is_unlabelled_where_it_outlines_or_frames(tmp_path, encode):
    report = at_once(pairs(tmp_path, encode))
    assert counts(report)[1] == TWO[1]
    assert report["ignored_pixels"] == sum((encode(n, scene(n)[1]) == 255).sum() for n in range(COUNT))


def test_255_in_regions_is_a_question_until_a_list_answers_it(tmp_path):
    pairs(tmp_path, lambda n, mask: np.array([0, 1, 255], np.uint8)[mask])
    assert list(map(counts, offered(tmp_path))) == [THREE, THREE[:2], TWO]
    assert at_once(listing(tmp_path, "classes.txt", "road\ncar"))["ignored_pixels"] == THREE[2]
    assert by_name(offered(listing(tmp_path, "classes.txt", "road\ncar\nbus"))[0])["bus"] == THREE[2]


@pytest.mark.parametrize(
    "encode",
    [
        shuffled_palette,
        lambda n, mask: shuffled_palette(3, mask),
        lambda n, mask: shuffled_palette(n, mask) if n % 2 else COLORS[mask],
        lambda n, mask: np.dstack([COLORS[mask], white(n, mask)]),
    ],
)
def test_colours_count_and_not_their_place_in_a_palette(tmp_path, encode):
    assert counts(at_once(pairs(tmp_path, encode))) == THREE
    assert by_name(at_once(listing(tmp_path, "classes.txt", COLOR_LIST))) == NAMED


def test_palettes_that_give_one_index_two_colours_are_a_question(tmp_path):
    pairs(tmp_path, lambda n, mask: with_palette(mask > 0, COLORS[[0, 1 + n % 2]]))
    assert list(map(counts, offered(tmp_path))) == [[TWO[0], TWO[1] // 2, TWO[1] // 2], TWO]


@pytest.mark.parametrize(
    ("colors", "expected"),
    [
        ([(0, 0, 0, 0), (0, 0, 0, 255), (255, 0, 0, 255)], THREE),
        ([(255, 255, 255, 0), (255, 0, 0, 90), (0, 0, 255, 255)], THREE),
        ([(0, 0, 0, 0), (0, 0, 0, 255), (255, 255, 255, 255)], THREE),
        ([(255, 255, 255, 0), (0, 0, 0, 100), (0, 0, 0, 100)], TWO),
        ([(0, 0, 0, 0), (0, 0, 0, 255), (0, 0, 0, 255)], TWO),
        ([(9, 9, 9, 0), (9, 9, 9, 1), (9, 9, 9, 2)], THREE),
        ([(0, 0, 0, 0), (1, 1, 1, 0), (2, 2, 2, 0)], THREE),
    ],
)
def test_transparency(tmp_path, colors, expected):
    report = at_once(pairs(tmp_path, lambda n, mask: np.array(colors, np.uint8)[mask]))
    assert (counts(report), report["classes"][0]["pixels"]) == (expected, expected[0])


WRITERS = {
    "rgb16.png": lambda path, mask: cv2.imwrite(str(path), np.dstack([mask.astype(np.uint16)] * 3)),
    "colours16.png": lambda path, mask: cv2.imwrite(str(path), COLORS[mask].astype(np.uint16) * 257),
    "rgb16.tif": lambda path, mask: tifffile.imwrite(path, np.dstack([mask.astype(np.uint16)] * 3), photometric="rgb"),
    "int64.tif": lambda path, mask: tifffile.imwrite(path, mask.astype(np.int64), compression="zlib"),
    "float32.tif": lambda path, mask: tifffile.imwrite(path, mask.astype(np.float32)),
    "float64.tif": lambda path, mask: tifffile.imwrite(path, mask / 2),
    "int64.npy": lambda path, mask: np.save(path, mask.astype(np.int64)),
    "matlab.mat": lambda path, mask: scipy.io.savemat(path, {"truth": {"Segmentation": mask, "Boundaries": mask > 0}}),
}


@pytest.mark.parametrize("name", WRITERS)
def test_wide_numbers(tmp_path, name):
    (pairs(tmp_path, label=None) / "masks").mkdir()
    for n in range(COUNT):
        WRITERS[name](tmp_path / f"masks/{n}.{name[-3:]}", scene(n)[1])
    assert counts(at_once(tmp_path)) == THREE


def test_a_mask_with_more_pages_than_its_image_is_not_cut_to_its_first(tmp_path):
    (pairs(tmp_path, label=None, numbers=[0]) / "masks").mkdir()
    tifffile.imwrite(tmp_path / "masks/0.tif", np.stack([scene(n)[1] for n in range(5)]), photometric="minisblack")
    assert "has 1 page but its labels" in check(tmp_path)["said"]


def softened(raw):
    """As a drawing that is turned, or scaled, with smoothing."""
    return cv2.GaussianBlur(raw, (5, 5), 0.8)


def test_soft_edges_of_two_classes_are_cut_halfway(tmp_path):
    expected = sum((softened(white(n, scene(n)[1])) >= 128).sum() for n in range(COUNT))
    assert counts(at_once(pairs(tmp_path, lambda n, mask: softened(white(n, mask)))))[1] == expected


@pytest.mark.parametrize(
    "options",
    [
        {"encode": lambda n, mask: softened(SPREAD[mask])},
        {"encode": lambda n, mask: softened(COLORS[mask])},
        {"encode": lambda n, mask: SPREAD[mask], "label": "masks/{n}.jpg", "quality": 95},
    ],
)
def test_soft_edges_of_more_classes_invent_none(tmp_path, options):
    pairs(tmp_path, **options)
    assert counts(at_once(tmp_path, "data.strays=nearest")) == pytest.approx(THREE, rel=0.05)
    assert ["data.strays=nearest"] in [reading["overrides"] for reading in check(tmp_path)["readings"]]


def test_a_background_that_is_listed_second_is_not_swapped(tmp_path):
    listing(pairs(tmp_path, white), "classes.txt", "crack\nbackground\n")
    assert by_name(offered(tmp_path)[0]) == {"background": TWO[0], "crack": TWO[1]}


def test_a_list_without_the_background(tmp_path):
    as_class, as_unlabelled, *_ = offered(listing(pairs(tmp_path), "classes.txt", "red\nblue"))
    assert (by_name(as_class), as_unlabelled["ignored_pixels"]) == (NAMED, THREE[0])


def test_nnunet_names_its_classes(tmp_path):
    labels = {"labels": {"background": 0, "blue": 2, "red": 1}}
    assert by_name(at_once(listing(pairs(tmp_path), "dataset.json", labels))) == NAMED


@pytest.mark.parametrize("first_id", [lambda n: 1, lambda n: 300 * n + 1])
def test_ids_of_objects_are_not_classes(tmp_path, first_id):
    def objects(n, mask):
        ids = np.zeros((SIDE, SIDE), np.uint16)
        for number in range(2 + n):
            ids[number // 4 * 12 :, number % 4 * 12 :][:8, :8] = first_id(n) + number
        return ids

    assert counts(offered(pairs(tmp_path, objects))[0])[1:] == [64 * sum(range(2, 2 + COUNT))]


def test_255_that_looks_like_a_thing_of_its_own_is_a_question(tmp_path):
    def with_gap(n, mask):
        mask[38:46, 4:40] = 255
        return mask

    assert at_once(pairs(tmp_path, with_gap))["ignored_pixels"] == COUNT * 288
    for n in range(COUNT):
        photo = scene(n)[0]
        photo[38:46, 4:40] = 230
        Image.fromarray(photo).save(tmp_path / f"images/{n}.png")
    assert by_name(offered(tmp_path)[0])["class 255"] == COUNT * 288


def test_masks_of_ones_among_jpegs_are_not_emptied(tmp_path):
    pairs(tmp_path, white, label="masks/{n}.jpg", numbers=range(5), quality=95)
    assert counts(offered(pairs(tmp_path, lambda n, mask: np.uint8(mask > 0), numbers=range(5, COUNT)))[0]) == TWO


def test_a_thin_grey_class_in_jpegs_is_not_cut_away(tmp_path):
    def with_line(n, mask):
        raw = white(n, mask)
        raw[:, 46] = 128
        return raw

    report = offered(pairs(tmp_path, with_line, label="masks/{n}.jpg", quality=95))[0]
    assert counts(report)[1:] == pytest.approx([TWO[1], COUNT * SIDE], rel=0.05)


def test_the_background_comes_first_whatever_its_grey(tmp_path):
    pairs(tmp_path, lambda n, mask: with_palette(mask > 0, [(255, 255, 255), (0, 0, 0)]))
    assert by_name(at_once(tmp_path)) == {"background": TWO[0], "foreground": TWO[1]}
    assert by_name(at_once(tmp_path, "data.values=[[0,0,0],[255,255,255]]", "data.classes=ink,paper"))["ink"] == TWO[1]
    listing(pairs(tmp_path, lambda n, mask: ~white(n, mask)), "classes.txt", "background\ncrack")
    assert by_name(offered(tmp_path)[0])["crack"] == TWO[1]


def test_each_mask_may_have_a_list_of_its_own(tmp_path):
    pairs(tmp_path, lambda n, mask: np.uint8([0, 1 + n % 2, 2 - n % 2])[mask], "{n}_json/img.png", "{n}_json/label.png")
    for n in range(COUNT):
        listing(tmp_path, f"{n}_json/label_names.txt", "background\nblue\nred" if n % 2 else "background\nred\nblue")
    assert by_name(at_once(tmp_path)) == NAMED
