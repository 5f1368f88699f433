"""Drafts, and their way back into a dataset. Each tool is imitated from its own documentation."""

import json
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
import tifffile
from generated import blocks, photo, save
from PIL import Image, ImageDraw

import segkit
from segkit.data.check import check_dataset
from segkit.data.dataset import open_dataset
from segkit.data.unlabelled import usable_unlabelled
from segkit.review.drafts import write_drafts
from segkit.review.outlines import outlines_of

SIZE = (48, 64)


def pair(seed):
    rng = np.random.default_rng(seed)
    mask = blocks(rng, [0, 1, 2], SIZE)
    return photo(mask, rng), mask


def ringed():
    """A ring of class 1 with a hole, and in that an island of class 2."""
    mask = np.zeros(SIZE, np.uint8)
    mask[8:44, 8:50], mask[16:36, 16:42], mask[22:30, 22:32] = 1, 0, 2
    return mask


def opened(root, *overrides):
    dataset = open_dataset(segkit.load_config("custom", [f"data.root={root}", *overrides]).data)
    check_dataset(dataset, ["train", "val"]).raise_errors()
    return dataset


def masks_in(dataset, split="train"):
    root = dataset.config.root
    return {sample.key.removeprefix(f"{root}/"): sample.read(dataset.labels)[1] for sample in dataset.samples(split)}


def new_masks(root, *overrides):
    return {key: mask for key, mask in masks_in(opened(root, *overrides)).items() if not key.startswith("train/")}


def draft(root, out, *overrides):
    dataset = opened(root, *overrides)
    pool = [found.sample for found in usable_unlabelled(dataset.config, dataset, None)]
    write_drafts(out, pool, lambda sample: ringed(), dataset.labels)
    return out


@pytest.fixture
def root(tmp_path):
    """Mask PNGs whose values are not their classes' numbers, and unlabelled images with the names of labelled ones."""
    root = tmp_path / "data"
    for n, split in enumerate(["train", "train", "train", "val"]):
        save(root / f"{split}/images/a {n}.png", pair(n)[0])
        save(root / f"{split}/masks/a {n}.png", 100 * pair(n)[1])
    for n in range(3):
        save(root / f"unlabelled/a {n}.png", pair(10 + n)[0])
    (root / "classes.txt").write_text("0 background\n100 cell\n200 <core>\n")
    return root


def edit_in_labelme(drafts, checked=1):
    """The first gets a new corner. All are saved again, which makes floats of their points."""
    for number, path in enumerate(sorted(drafts.glob("images/*.json"))):
        content = json.loads(path.read_text())
        for shape in content["shapes"]:
            shape["points"] = np.array(shape["points"], float).tolist()
        if number == 0:
            content["shapes"].append({"label": "<core>", "shape_type": "rectangle", "points": [[0, 0], [4, 3]]})
        content["flags"]["checked"] = number == checked
        path.write_text(json.dumps(content, indent=2))
    return list(drafts.glob("images/*.json"))


def edit_in_cvat(drafts):
    tree = ElementTree.parse(drafts / "cvat/annotations.xml")
    allowed = {label["name"] for label in json.loads((drafts / "cvat/labels.json").read_text())}
    first, second, _ = tree.iterfind("image")
    ElementTree.SubElement(first, "polygon", label="<core>", points="0,0;5,0;5,4;0,4")
    ElementTree.SubElement(second, "tag", label="checked")
    assert {shape.get("label") for shape in tree.iterfind("image/*")} <= allowed
    tree.write(drafts / "annotations.xml")
    return [drafts / "annotations.xml"]


def edit_in_label_studio(drafts):
    tasks = json.loads((drafts / "label-studio/tasks.json").read_text())
    corner = {"points": (np.array([[0, 0], [5, 0], [5, 4], [0, 4]]) * 100 / SIZE[::-1]).tolist()}
    added = [[{"value": corner | {"polygonlabels": ["<core>"]}, "original_height": 48, "original_width": 64}], []]
    for task, more in zip(tasks, added, strict=False):  # nobody submits the third
        task["annotations"] = [{"completed_by": 1, "result": task["predictions"][0]["result"] + more}]
    (drafts / "project-1.json").write_text(json.dumps(tasks))
    return [drafts / "project-1.json"]


@pytest.mark.parametrize("place", ["corrections/round 1", "."])
@pytest.mark.parametrize("edit", [edit_in_labelme, edit_in_cvat, edit_in_label_studio])
def test_changed_and_checked_drafts_join_a_dataset_of_pngs_and_others_do_not(root, tmp_path, edit, place):
    before = masks_in(opened(root))
    (root / place).mkdir(parents=True, exist_ok=True)
    for file in edit(draft(root, tmp_path / "drafts")):
        shutil.copy(file, root / place)
    dataset = opened(root)
    changed = ringed()
    changed[:4, :5] = 2
    np.testing.assert_equal(masks_in(dataset), before | {"unlabelled/a 0.png": changed, "unlabelled/a 1.png": ringed()})
    assert [found.sample.image.name for found in usable_unlabelled(dataset.config, dataset, None)] == ["a 2.png"]


def test_drafts_as_they_were_written_are_no_labels_wherever_they_lie(root):
    draft(root, root / "train/drafts")
    dataset = opened(root)
    assert len(dataset.samples("train")) == 3
    assert any("unchanged drafts" in note and "a_0.draft-" in note for note in dataset.notes)
    edit_in_labelme(root / "train/drafts")
    (note,) = [note for note in opened(root).notes if "unchanged drafts" in note]
    assert [f"a_{n}.draft-" in note for n in range(3)] == [False, False, True]


def test_nor_is_one_that_was_filed_as_an_image_with_its_png(root):
    first, second, _ = sorted(draft(root, root / "review").glob("images/*.png"))
    for image, mask in ((first, ringed()), (second, ringed()[::-1])):
        shutil.copy(image, root / "train/images")
        save(root / "train/masks" / image.name, 100 * mask)
    assert [key for key in masks_in(opened(root)) if "draft" in key] == [f"train/images/{second.name}"]


def test_a_correction_replaces_a_mask_in_its_split_and_a_later_round_wins(root):
    for folder, checked in (("round-9", None), ("round-10", 0)):
        dataset = opened(root)
        write_drafts(root / "corrections" / folder, dataset.samples("val"), lambda _: ringed() % 2, dataset.labels)
        edit_in_labelme(root / "corrections" / folder, checked)
    (sample,) = opened(root).samples("val")
    assert (sample.image.name, sample.mask.parts[-3]) == ("a 3.png", "round-10")
    assert np.array_equal(Image.open(root / "val/masks/a 3.png"), 100 * pair(3)[1])


def test_a_page_of_a_deep_stack_is_labelled_and_not_its_8_bit_copy(tmp_path):
    root = tmp_path / "data"
    for n, split in enumerate(["train", "train", "val"]):
        save(root / f"{split}/images/{n}.png", pair(n)[0][..., 0].astype(np.uint16) * 16)
        save(root / f"{split}/masks/{n}.png", pair(n)[1])
    (root / "classes.txt").write_text("background\ncell\n<core>\n")
    (root / "unlabelled").mkdir()
    pages = np.stack([pair(10 + n)[0][..., 0].astype(np.uint16) * 16 for n in range(5)])
    tifffile.imwrite(root / "unlabelled/stack.tif", pages)
    edit_in_labelme(draft(root, root / "corrections"), checked=3)
    assert list(new_masks(root)) == ["unlabelled/stack.tif (page 1)", "unlabelled/stack.tif (page 4)"]
    assert np.array_equal(opened(root).samples("train")[-1].read_pixels()[..., 0], pages[3])


def test_with_no_background_class_what_no_shape_covers_is_ignored(root):
    (root / "classes.txt").write_text("0 field\n100 cell\n200 <core>\n")
    (root / "unlabelled/a 1.json").write_text(
        json.dumps({"shapes": [{"label": "Field", "shape_type": "rectangle", "points": [[0, 0], [63, 9]]}]})
    )
    expected = np.full(SIZE, 255)
    expected[:10] = 0
    np.testing.assert_equal(new_masks(root), {"unlabelled/a 1.png": expected})


def test_an_image_from_another_folder_needs_that_folder_or_its_copy(root, tmp_path):
    pool = f"data.unlabelled={shutil.move(root / 'unlabelled', tmp_path / 'pool')}"
    drafts = draft(root, tmp_path / "drafts", pool)
    (root / "corrections").mkdir()
    shutil.copy(edit_in_cvat(drafts)[0], root / "corrections")
    with pytest.raises(segkit.InputError, match=r"annotations\.xml labels a_0\.draft.*data\.unlabelled"):
        opened(root)
    assert list(new_masks(root, pool)) == [f"{tmp_path}/pool/a {n}.png" for n in range(2)]
    shutil.copytree(drafts / "images", root / "corrections/images")
    dataset = opened(root)
    write_drafts(root / "corrections/later", dataset.samples("train")[:1], lambda _: ringed() % 2, dataset.labels)
    edit_in_labelme(root / "corrections/later")
    assert [mask[25, 25] for mask in new_masks(root).values()] == [0, 2]  # the first has lost its island


def test_what_cannot_be_read_is_named_and_other_files_among_the_unlabelled_are_no_labels(root):
    save(root / "corrections/a 1.png", ringed())
    (root / "corrections/task.zip").touch()
    (root / "unlabelled/shapes").mkdir()
    shape = {"label": "cell", "points": [[0, 0], [9, 0], [9, 9]]}
    (root / "unlabelled/shapes/a 2.json").write_text(json.dumps({"shapes": [shape]}))
    assert not new_masks(root)
    assert any("Not read: corrections/a 1.png, corrections/task.zip" in note for note in opened(root).notes)


def test_an_unknown_class_and_an_unclear_name_are_refused(root):
    (root / "corrections").mkdir()
    shape = {"label": "cel", "points": [[0, 0], [9, 0], [9, 9]]}
    (root / "corrections/a 3.json").write_text(json.dumps({"shapes": [shape]}))
    with pytest.raises(segkit.InputError, match=r"a 3\.json has shapes named 'cel'"):
        opened(root)
    (root / "corrections/a 3.json").rename(root / "corrections/a 0.json")
    with pytest.raises(segkit.InputError, match=r"could be .*train/images/a 0\.png or .*unlabelled/a 0\.png"):
        opened(root)


def test_outlines_have_few_corners_and_keep_thin_lines(root):
    canvas = Image.new("L", (600, 400))
    pen = ImageDraw.Draw(canvas)
    pen.ellipse((50, 50, 350, 350), 1)
    pen.ellipse((150, 150, 250, 250), 0)
    pen.line([(400, 20), (450, 200), (590, 330)], 2)
    mask = np.asarray(canvas)
    outlines, painted = outlines_of(mask, opened(root).labels)
    assert [outline.class_index for outline in outlines] == [1, 0, 2]
    assert len(outlines[0].corners) < 100  # its edge has over 500 steps
    for index in (1, 2):
        assert ((mask == index) & (painted == index)).sum() > 0.97 * ((mask == index) | (painted == index)).sum()
