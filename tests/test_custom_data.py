import json
import os
import shutil
import sys

import numpy as np
import pytest
from forms import COLOR_LIST, FORMS, LIST, NAMES, SPLITS, colored, labelme, picture, truth, write
from generated import TINY, photo, save
from PIL import Image

import segkit
from segkit.core.labels import match_names
from segkit.data.dataset import open_dataset


def read(root, *keys):
    """The label space, and each image's split and classes by its number."""
    dataset = open_dataset(segkit.load_config("custom", [f"data.root={root}", *keys]).data)
    samples = {int(sample.id[-1]): (split, sample) for split in dataset.splits() for sample in dataset.samples(split)}
    return dataset.labels, {n: (split, s.read(dataset.labels)[1]) for n, (split, s) in samples.items()}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_class_for_every_pixel(cli, tmp_path, name):
    labels, masks = read(FORMS[name](tmp_path))
    order = list(match_names(NAMES, labels.names).values()) or [0, 1, 2]
    assert (len(labels), len(order), len(masks)) == (3, 3, 6)
    for index, (_, mask) in masks.items():
        assert np.array_equal(mask, np.array(order)[truth(index)])
    splits = [masks[index][0] for index in range(6)]
    assert splits.count("val") == 1 if name in ("no splits", "cvat") else splits == SPLITS
    assert json.loads(cli("check", "custom", "--data", tmp_path, "--json"))["problems"] == []


def white(mask):
    return (mask == 2).astype(np.uint8) * 255


@pytest.mark.parametrize(
    "options",
    [
        {"encode": white},
        {"encode": white, "files": {"classes.txt": "ground\ncrack"}},
        {"encode": lambda mask: mask == 2},
        {"encode": lambda mask: np.dstack([white(mask)] * 3)},
        {"encode": white, "mask": "masks/{split}/{n}.jpg"},
        {"encode": lambda mask: np.dstack([white(mask)] * 3), "mask": "masks/{split}/{n}.jpg", "quality": 90},
        {"encode": lambda mask: white(mask) ^ np.random.default_rng(0).integers(0, 9, mask.shape, np.uint8)},
    ],
)
def test_black_and_white_masks_are_two_classes(tmp_path, options):
    labels, masks = read(write(tmp_path, **options))
    assert len(labels) == 2
    assert all(np.array_equal(mask, truth(index) == 2) for index, (_, mask) in masks.items())


@pytest.mark.parametrize("files", [{}, {"classes.txt": "a\nb\nc"}])
def test_255_among_class_numbers_is_ignored(tmp_path, files):
    def with_a_gap(mask):
        mask[12:18, 10:26] = 255
        return mask

    labels, masks = read(write(tmp_path, encode=with_a_gap, files=files))
    assert len(labels) == 3
    assert np.array_equal(masks[0][1], with_a_gap(truth(0)))


def test_a_listed_class_is_a_class_until_a_key_ignores_it(tmp_path):
    write(tmp_path, files={"classes.txt": "Void\nroad\nno"})
    assert read(tmp_path)[0].names == ("Void", "road", "no")
    labels, masks = read(tmp_path, "data.ignore=void")
    assert labels.names == ("road", "no")
    assert np.array_equal(masks[0][1], np.array([255, 0, 1])[truth(0)])


def test_labelme_circles_and_ignored_shapes(tmp_path):
    circle = {"label": "road", "shape_type": "circle", "points": [[20, 16], [26, 24]]}
    ignored = {"label": "__ignore__", "shape_type": "rectangle", "points": [[0, 0], [47, 9]]}
    (labelme(tmp_path) / "train/ü 0.json").write_text(json.dumps({"shapes": [circle, ignored]}))
    labels, masks = read(tmp_path)
    mask, distance = masks[0][1], np.hypot(*np.mgrid[-6:16, -20:28])
    assert set(mask[:10].flat) == {255}
    assert (set(mask[10:][distance < 9.5]), set(mask[10:][distance > 11])) == ({labels.names.index("road")}, {0})


def blurred(mask):
    return np.array(Image.fromarray(mask * 100).rotate(17, Image.BICUBIC))


def one_mask(pixels, **options):
    return lambda root: save(write(root, **options) / "masks/train/ü 1.png", pixels)


REFUSALS = {
    "ü 1.png: value 7 (1,536 pixels)": one_mask(np.full((32, 48), 7, np.uint8), files=LIST),
    "ü 1.png: colour (9, 99, 9) (1,536": one_mask(
        np.full((32, 48, 3), (9, 99, 9), np.uint8), encode=colored, files=COLOR_LIST
    ),
    "value 2 (": lambda root: write(root, encode=lambda mask: mask & 2, files={"classes.txt": "a\nb"}),
    "anti-aliased edges": lambda root: write(root, encode=blurred),
    "without smoothing": lambda root: write(root, encode=blurred, files=LIST),
    "JPEG noise": lambda root: write(root, encode=colored, mask="masks/{split}/{n}.jpg"),
    "ü 1.png is 5x4 but its image": one_mask(truth(0)[:4, :5]),
    "ü 1.jpg has no mask": lambda root: (write(root) / "masks/train/ü 1.png").unlink(),
    "ü 1.png has no image": lambda root: (write(root) / "images/train/ü 1.jpg").unlink(),
    "ü 4.jpg has no mask": lambda root: shutil.rmtree(write(root) / "masks/val"),
    "ü 1.jpg cannot be read": lambda root: (write(root) / "images/train/ü 1.jpg").write_bytes(b""),
    "ü 1.json is not valid JSON": lambda root: (labelme(root) / "train/ü 1.json").write_text('{"shapes": ['),
    "takes 1 to 255": lambda root: write(root, files={"classes.txt": "\n".join(f"c{n}" for n in range(256))}),
    "could be a class or mean": lambda root: write(root, encode=lambda mask: np.array([0, 76, 255], np.uint8)[mask]),
    "data.masks": lambda root: write(write(root, encode=np.flipud), mask="labels/{split}/{n}.png"),
    "data.images": lambda root: write(write(root, image="raw/{n}.jpg", mask="painted/{n}.png"), "sharp/{n}.jpg", None),
    "{id}_b": lambda root: write(
        write(root, mask="masks/{split}/{n}_a.png", encode=np.flipud), mask="masks/{split}/{n}_b.png"
    ),
    "data.layout": lambda root: write(labelme(root), image="{split}/{n}.jpg", mask="{split}/{n}_mask.png"),
    "data.class_list": lambda root: write(root, files={**LIST, "labels.txt": "a\nb\nc"}),
    "gives no colours": lambda root: write(root, encode=colored, files=LIST),
    "hold one class": lambda root: write(root, encode=np.zeros_like),
}
SETTLED_BY = {
    "could be a class or mean": ["data.ignore=[]"],
    "data.masks": ["data.masks=labels"],
    "data.images": ["data.images=raw", "data.masks=painted"],
    "{id}_b": ["data.mask_suffix=_b"],
    "data.layout": ["data.layout=masks"],
    "data.class_list": ["data.classes=x,y,z"],
    "gives no colours": ["data.values=[[0,0,0],[128,64,128],[20,220,60]]"],
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals_name_the_cause_and_their_keys_settle_it(cli, tmp_path, message):
    REFUSALS[message](data := tmp_path / "data")
    assert message in cli("train", "custom", *TINY, "--data", data, "--out", tmp_path / "run", status=2)
    assert not (tmp_path / "run").exists()
    cli("check", "custom", "--data", data, "--json", status=2)
    assert any(message in problem["message"] for problem in json.loads(cli.out)["problems"])
    if message in SETTLED_BY:
        assert np.array_equal(read(data, *SETTLED_BY[message])[1][0][1], truth(0))


def test_check_reports_all_problems_at_once(cli, tmp_path):
    one_mask(np.full((32, 48), 7, np.uint8), files={"classes.txt": "a\nb\nc\nd"})(tmp_path)
    (tmp_path / "masks/train/ü 2.png").unlink()
    (tmp_path / "images/train/ü 3.jpg").write_text("text")
    save(tmp_path / "masks/val/ü 4.png", truth(0)[:9])
    shutil.copy(tmp_path / "images/train/ü 0.jpg", tmp_path / "images/val/ü 5.jpg")
    cli("check", "custom", "--data", tmp_path, "--json", status=2)
    found = {(p["kind"], (p["file"] or "")[-5:], p["stops_training"]) for p in json.loads(cli.out)["problems"]}
    assert found == {
        *(("stray value", "1.png", True), ("missing partner", "2.jpg", True), ("unreadable file", "3.jpg", True)),
        *(("size mismatch", "4.png", True), ("image in two splits", "5.jpg", False), ("absent class", "", False)),
    }


def test_check_takes_a_single_image_counts_its_pixels_and_draws_a_sheet(cli, tmp_path):
    save(tmp_path / "data/test/images/a.png", picture(0))
    save(tmp_path / "data/test/masks/a.png", truth(0) | white(truth(0)))
    options = ("--data", tmp_path / "data", "--json", "--sheet", tmp_path / "s.jpg")
    report = json.loads(cli("check", "custom", "data.ignore=255", *options))
    assert report["images"] == 1
    assert [*(row["pixels"] for row in report["classes"]), report["ignored_pixels"]] == np.bincount(
        truth(0).flat
    ).tolist()
    assert Image.open(tmp_path / "s.jpg").width > 500


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_names_that_are_not_utf8_and_a_log_in_the_run_folder(cli, tmp_path):
    name = os.fsdecode(b"caf\xe9 {n}")  # as a zip from Windows leaves them
    data, run = write(tmp_path / "data", f"images/{name}.jpg", f"masks/{name}.png"), tmp_path / "run"
    run.mkdir()
    (run / "slurm-1.out").write_text("started")
    cli("train", "custom", *TINY, "--data", data, "--out", run)
    cli("predict", run, data / "images", "--out", tmp_path / "out", "--areas", "csv")
    assert json.loads(cli("score", run, "--predictions", tmp_path / "out", "--json")) == segkit.evaluate(run)


def test_notices_name_a_rare_value_and_shifted_colours(cli, tmp_path):
    one_mask(truth(1) + 1)(tmp_path / "rare")
    cli("check", "custom", "--data", tmp_path / "rare")
    assert f"'class 3' is taken for a class, but is only in {tmp_path}/rare/masks/train/ü 1.png." in cli.messages
    cli("check", "custom", "--data", FORMS["colours a little off"](tmp_path / "off"))
    assert "nearest listed colour" in cli.messages


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("custom")
    keys = [*TINY, "train.steps=60", "train.crop=64", "train.lr=3e-3", f"data.root={FORMS['cvat'](folder / 'data')}"]
    return segkit.train(segkit.load_config("custom", keys), folder / "data/runs/a")


def test_the_run_records_its_choices_and_what_it_held_out(cli, run, tmp_path):
    config = segkit.load_config(run)
    assert (config.auto, config.data.zoom, config.model.head) == ((), 2, "ccnet")
    cli("predict", run, config.data.root / "JPEGImages", "--out", config.data.root / "out")  # results are no data
    (held_out,) = (run / "held-out.txt").read_text().splitlines()
    scores = segkit.evaluate(run)
    assert scores["miou"] > 0.8
    assert [row["pixels"] for row in scores["classes"]] == np.bincount(truth(int(held_out[-1])).flat)[
        [1, 0, 2]
    ].tolist()
    moved, alone = (
        shutil.copytree(config.data.root, tmp_path / "moved"),
        shutil.copy(run / "validated.safetensors", tmp_path),
    )
    assert segkit.evaluate(alone, data=moved) == scores
    cli(
        "train",
        "custom",
        *TINY,
        "train.steps=60",
        "train.crop=64",
        "train.lr=3e-3",
        "--data",
        moved,
        "--out",
        run,
        "--resume",
    )
    cli("train", run, "--data", config.data.root, "--resume")


def test_another_folder_is_matched_by_name(cli, run, tmp_path):
    def scores(name, order, mapping):
        files = {"classes.txt": "\n".join(order)}
        write(tmp_path / name, "images/{n}.jpg", "masks/{n}.png", lambda mask: np.uint8(mapping)[mask], files)
        return segkit.evaluate(run, data=tmp_path / name)

    plain = scores("plain", NAMES, [0, 1, 2])
    assert (plain["images"], plain["miou"] > 0.8) == (6, True)
    assert scores("reordered", ["No", "Background", "Road"], [1, 2, 0]) == plain
    assert scores("fewer", ["no", "road"], [255, 1, 0])["confusion"] == [
        plain["confusion"][0],
        [0] * 3,
        plain["confusion"][2],
    ]
    with pytest.raises(segkit.InputError, match="no class named river"):
        scores("foreign", ["background", "river", "no"], [0, 1, 2])


def test_a_models_table_never_turns_two_classes_into_one(cli, tmp_path):
    write(tmp_path / "jpeg", encode=white, mask="masks/{split}/{n}.jpg")
    cli("train", "custom", *TINY, "--data", tmp_path / "jpeg", "--out", tmp_path / "run")
    write(tmp_path / "ones", encode=lambda mask: mask // 2)
    own, other = (segkit.evaluate(tmp_path / "run", data=tmp_path / name) for name in ("jpeg", "ones"))
    assert own == other


@pytest.mark.parametrize("frame", ["upright", "stored"])
def test_all_eight_orientations_line_up_with_their_masks(run, tmp_path, frame):
    turn = Image.Transpose
    stored_as = [None, turn.FLIP_LEFT_RIGHT, turn.ROTATE_180, turn.FLIP_TOP_BOTTOM]
    stored_as += [turn.TRANSPOSE, turn.ROTATE_90, turn.TRANSVERSE, turn.ROTATE_270]
    for tag, method in enumerate(stored_as, 1):
        image, mask = (
            Image.fromarray(a) if method is None else Image.fromarray(a).transpose(method)
            for a in (picture(0), truth(0))
        )
        (exif := Image.Exif())[0x0112] = tag
        save(tmp_path / f"images/{tag}.png", image, exif=exif)
        save(tmp_path / f"masks/{tag}.png", mask if frame == "stored" else truth(0))
    (tmp_path / "classes.txt").write_text("\n".join(NAMES))
    keys, predictor = [f"data.root={tmp_path}", f"data.mask_frame={frame}"], segkit.load(run)
    dataset = open_dataset(segkit.load_config("custom", keys).data)
    for sample in dataset.samples("train") + dataset.samples("val"):
        assert all(map(np.array_equal, sample.read(dataset.labels), (picture(0), truth(0))))
        assert np.array_equal(predictor.predict(sample.image), predictor.predict(picture(0)))
    scores = segkit.evaluate(run, keys)
    assert (scores["images"], scores["miou_interval"]) == (8, [scores["miou"]] * 2)


def test_a_foreground_of_two_percent_is_learnt(tmp_path):
    rng = np.random.default_rng(0)
    for index in range(12):
        mask, (top, left) = np.zeros((56, 56), np.uint8), rng.integers(0, 48, 2)
        mask[top : top + 8, left : left + 8] = 255
        save(tmp_path / f"images/{index}.jpg", photo(mask, rng))
        save(tmp_path / f"masks/{index}.png", mask)
    config = segkit.load_config("custom", [*TINY[:2], "train.steps=150", "data.zoom=1", f"data.root={tmp_path}"])
    assert segkit.evaluate(segkit.train(config, tmp_path / "run"))["classes"][1]["iou"] > 0.5
