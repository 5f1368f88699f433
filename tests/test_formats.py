"""Annotations that are shapes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as coco_mask
from scenes import COUNT, SIDE, THREE, at_once, boxes, by_name, check, counts, offered, pairs, scene, white, with_text

import segkit
from segkit.data.custom.formats.shapes import cover_polygons
from segkit.data.dataset import open_dataset

NAMES = ["background", "red", "blue"]
NAMED = dict(zip(NAMES, THREE, strict=True))


def corners(left, top, right, bottom):
    return np.array([(left, top), (right, top), (right, bottom), (left, bottom)], float)


def run_edges(inside):
    return np.flatnonzero(np.diff(inside.ravel().astype(int), prepend=0, append=0))


def yolo(root):
    for n in range(COUNT):
        lines = [f"{label - 1} " + " ".join(map(str, (corners(*box) / SIDE).flat)) for label, *box in boxes(n)]
        with_text(root, f"labels/{n}.txt", "\r\n".join(lines))
    return with_text(root, "data.yaml", "path: ../somewhere\nnames:\n  0: red\n  1: blue\n")


def cvat(root, more=""):
    images = ""
    for n in range(COUNT):
        (_, *first), (_, left, top, right, bottom) = boxes(n)
        points = ";".join(f"{x},{y}" for x, y in corners(*first))
        inside = scene(n)[1][top - 1 : bottom, left:right] == 2
        runs = ", ".join(map(str, np.diff(run_edges(inside), prepend=0)))
        box = f'left="{left}" top="{top - 1}" width="{right - left}" height="{bottom - top + 1}"'
        shapes = f'<polygon label="red" points="{points}"/><mask label="blue" rle="{runs}" {box}/>{more}'
        images += f'<image name="{n}.png" width="{SIDE}" height="{SIDE}">{shapes}</image>'
    labels = "".join(f"<label><name>{name}</name></label>" for name in NAMES[1:])
    text = f"<annotations><meta><task><labels>{labels}</labels></task></meta>{images}</annotations>"
    return with_text(root, "annotations.xml", text)


def brush(inside):
    """Label Studio's bit stream, with every run as a repeat of the widest kind."""
    rgba = np.repeat(inside.ravel() * 255, 4)
    starts = np.flatnonzero(np.diff(rgba, prepend=-1))
    bits = f"{rgba.size:032b}{7:05b}" + "".join(f"{width - 1:04b}" for width in (3, 4, 8, 16))
    for start, length in zip(starts, np.diff(starts, append=rgba.size), strict=True):
        bits += f"111{length - 1:016b}{rgba[start]:08b}"
    return np.packbits(np.array(list(bits), np.uint8)).tolist()


def label_studio_tasks():
    tasks = []
    for n in range(COUNT):
        polygon = {"points": (corners(*boxes(n)[0][1:]) * 100 / SIDE).tolist(), "polygonlabels": ["red"]}
        stroke = {"format": "rle", "rle": brush(scene(n)[1] == 2), "brushlabels": ["blue"]}
        results = [{"original_width": SIDE, "original_height": SIDE, "value": value} for value in (polygon, stroke)]
        data = {"image": f"/data/upload/3/1f2e3d4c-{n}.png"}
        tasks.append({"id": 100 - n, "data": data, "annotations": [{"completed_by": 1, "result": results}]})
    return tasks


def label_studio_min(root):
    records = [
        task["data"] | {"tag": [own["value"] | own for own in task["annotations"][0]["result"]]}
        for task in label_studio_tasks()
    ]
    return with_text(root, "export.json", records)


def brush_files(root, with_tasks=True):
    for n in range(COUNT):
        for label in (1, 2):
            name = f"brush/task-{100 - n}-annotation-{n}-by-1-tag-{NAMES[label]}-0.png"
            pairs(root, lambda n, mask, own=label: white(n, mask == own), None, name, [n])
    tasks = [task | {"annotations": []} for task in label_studio_tasks()]
    return with_text(root, "tasks.json", tasks) if with_tasks else root


def run_lengths(root, by_rows=False, header="ImageId,ClassId,EncodedPixels", row="{n}.png,{name},{runs}"):
    lines = [header]
    for n in range(COUNT):
        for label in (1, 2):
            inside = scene(n)[1] == label
            starts, ends = run_edges(inside if by_rows else inside.T).reshape(-1, 2).T
            runs = " ".join(f"{start + 1} {end - start}" for start, end in zip(starts, ends, strict=True))
            lines.append(row.format(n=n, name=NAMES[label], runs=runs))
    return with_text(root, "train.csv", "\n".join(lines))


EXPORTS = {
    "yolo": yolo,
    "cvat": cvat,
    "label studio": lambda root: with_text(root, "export.json", label_studio_tasks()),
    "label studio min": label_studio_min,
    "brush files": brush_files,
    "runs by columns": run_lengths,
    "runs by rows": lambda root: run_lengths(root, True, "My export\n\nid;rle;class", "{n};{runs};{name}"),
    "runs with joined ids": lambda root: run_lengths(
        root, False, "ImageId_ClassId,EncodedPixels", "{n}.png_{name},{runs}"
    ),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_every_export_gives_every_pixel_its_class(tmp_path, name):
    EXPORTS[name](pairs(tmp_path, label=None))
    assert by_name(at_once(tmp_path)) == NAMED
    dataset = open_dataset(segkit.load_config("custom", [f"data.root={tmp_path}"]).data)
    order = np.array([dataset.labels.names.index(name) for name in NAMES])
    for sample in dataset.samples("train"):
        assert np.array_equal(sample.read_classes(dataset.labels), order[scene(int(sample.image.stem))[1]])


@pytest.mark.parametrize("name", ["yolo", "cvat", "runs by rows"])
def test_an_export_beside_masks_is_a_question_only_if_they_differ(tmp_path, name):
    assert counts(at_once(EXPORTS[name](pairs(tmp_path)))) == THREE
    pairs(tmp_path, lambda n, mask: np.uint8(mask == 0))
    assert NAMED in map(by_name, offered(tmp_path))


def test_an_image_without_a_yolo_file_shows_nothing(tmp_path):
    yolo(pairs(tmp_path, label=None, numbers=range(COUNT + 1)))
    assert by_name(at_once(tmp_path)) == NAMED | {"background": THREE[0] + SIDE**2}
    with_text(tmp_path, f"labels/{COUNT}.txt", "0 12 14 30 14 30 40")
    assert f"{COUNT}.txt, line 1" in check(tmp_path)["said"]


def test_boxes_among_outlines_are_a_question(tmp_path):
    cvat(pairs(tmp_path, label=None), '<box label="red" xtl="0" ytl="45" xbr="10" ybr="48"/>')
    found = [(by_name(report)["red"], report["ignored_pixels"]) for report in offered(tmp_path)]
    assert found == [(THREE[1] + 30 * COUNT, 0), (THREE[1], 30 * COUNT), (THREE[1], 0)]


def test_two_annotators_are_a_question(tmp_path):
    tasks = label_studio_tasks()
    tasks[0]["annotations"] += [{"completed_by": 2, "result": []}, {"completed_by": 3, "was_cancelled": True}]
    first, second = map(by_name, offered(with_text(pairs(tmp_path, label=None), "export.json", tasks)))
    assert (first, second["red"]) == (NAMED, THREE[1] - 240)


def test_two_spellings_of_a_name_are_a_question(tmp_path):
    path = run_lengths(pairs(tmp_path, label=None)) / "train.csv"
    path.write_text(path.read_text().replace("red", "Red", 1))
    assert list(map(counts, offered(tmp_path))) == [THREE, [THREE[0], THREE[1] - 240, THREE[2], 240]]


def test_brush_files_alone_ask_for_the_tasks(tmp_path):
    assert "Export the project as JSON too" in check(brush_files(pairs(tmp_path, label=None), False))["said"]


def square(low, high):
    return corners(low, low, high, high).ravel().tolist()


def coco(root, objects, categories=("tile",), ids=range(COUNT), size=SIDE):
    content = {
        "images": [{"id": id, "file_name": f"{n}.png", "height": size, "width": size} for n, id in enumerate(ids)],
        "categories": [{"id": id, "name": name} for id, name in enumerate(categories, 1)],
        "annotations": [
            {"id": 1, "image_id": n, "category_id": category, "segmentation": outline}
            for n in range(COUNT)
            for category, outline in objects
        ],
    }
    return with_text(pairs(root, label=None), "objects.json", content)


def test_in_coco_the_smaller_object_lies_on_top(tmp_path):
    coco(tmp_path, [(1, [square(10, 20)]), (2, [square(2, 42)])], ("tile", "wall"))
    assert [by_name(at_once(tmp_path))[name] for name in ("tile", "wall")] == [100 * COUNT, 1500 * COUNT]
    assert by_name(at_once(tmp_path, "data.overlap=later"))["tile"] == 0


@pytest.mark.parametrize(
    "options",
    [
        {"objects": [(1, [square(10, 20)])], "ids": list(map(str, range(COUNT)))},
        {"objects": [(1, [square(10, 20)])], "size": None},
        {"objects": [(2, square(10, 20)), (2, []), (2, [[]])], "categories": ("things", "tile")},
        {"objects": [("1", corners(10, 10, 20, 20).tolist())]},
    ],
)
def test_loose_coco_files(tmp_path, options):
    assert by_name(at_once(coco(tmp_path, **options))) == {"background": COUNT * (SIDE**2 - 100), "tile": 100 * COUNT}


@pytest.mark.parametrize(
    ("ids", "message"),
    [([0, *range(COUNT - 1)], "both 0.png, 1.png"), (range(1, COUNT + 1), "image 0 is used but not")],
)
def test_coco_ids_that_lose_objects_are_refused(tmp_path, ids, message):
    assert message in check(coco(tmp_path, [(1, [square(10, 20)])], ids=ids))["said"]


@given(st.lists(st.lists(st.floats(-20, 90), min_size=12, max_size=12), min_size=1, max_size=3), st.integers(1, 70))
def test_polygons_cover_what_pycocotools_draws(polygons, height):
    canvas = np.zeros((height, 61), np.uint8)
    cover_polygons(polygons, canvas.shape).paint(canvas, 1)
    assert np.array_equal(canvas, coco_mask.decode(coco_mask.merge(coco_mask.frPyObjects(polygons, *canvas.shape))))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("via.json", '{"0.png": {"regions": [{"shape_attributes": {}}]}}', "VIA's JSON"),
        ("annotations.xml", '<annotations><track id="0"/></annotations>', "CVAT for video"),
        ("annotations.xml", '<!DOCTYPE a [<!ENTITY b "c">]><annotations/>', "XML entities"),
        ("labels/0.txt", "0 0.5 0.5 0.2 0.2", "only boxes"),
    ],
)
def test_what_is_recognised_and_not_read_is_named(tmp_path, name, text, message):
    assert message in check(with_text(pairs(tmp_path, label=None), name, text))["said"]


def test_a_coco_file_for_each_class(tmp_path):
    (coco(tmp_path, [(1, [square(10, 20)])]) / "objects.json").rename(tmp_path / "instances.json")
    coco(tmp_path, [(1, [square(2, 42)])], ("wall",))
    assert counts(offered(tmp_path)[-1])[::2] == [1500 * COUNT, 100 * COUNT]


@pytest.mark.parametrize(("name", "text"), [("classes.txt", "red\nblue\nunused"), ("obj.names", "red\nblue")])
def test_yolo_names_from_a_list(tmp_path, name, text):
    (yolo(pairs(tmp_path, label=None)) / "data.yaml").unlink()
    assert by_name(at_once(with_text(tmp_path, name, text))) == NAMED
