"""One small dataset, and the many forms in which users bring such a thing."""

import base64
import io
import json

import numpy as np
from generated import photo, save, with_palette
from PIL import Image
from pycocotools import mask as rle

NAMES = ["background", "road", "no"]
COLORS = np.array([(0, 0, 0), (128, 64, 128), (20, 220, 60)], np.uint8)
HEIGHT, WIDTH = 32, 48
SPLITS = ["train"] * 4 + ["val"] * 2


def boxes(index):
    """Class, left, top, right and bottom, in the order drawn. They overlap, and the later is the smaller."""
    return [(1, 2 + index, 3, 32, 20 + index), (2, 20, 10 + index, 44 - index, 30)]


def truth(index):
    mask = np.zeros((HEIGHT, WIDTH), np.uint8)
    for label, left, top, right, bottom in boxes(index):
        mask[top:bottom, left:right] = label
    return mask


def picture(index):
    return photo(truth(index), np.random.default_rng(index))


def write(
    root,
    image="images/{split}/{n}.jpg",
    mask="masks/{split}/{n}.png",
    encode=lambda mask: mask,
    files=None,
    val="val",
    **options,
):
    for index, split in enumerate(SPLITS):
        names = {"n": f"ü {index}", "split": val if split == "val" else split}
        save(root / image.format(**names), picture(index))
        if mask:
            save(root / mask.format(**names), encode(truth(index)), **options)
    for name, text in (files or {}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode())
    return root


def colored(mask):
    return COLORS[mask]


def shifted_colors(mask):
    noise = np.random.default_rng(0).integers(-2, 3, (*mask.shape, 3))
    return (COLORS[mask] + noise).clip(0, 255).astype(np.uint8)


def labelme(root):
    write(root, image="{split}/{n}.jpg", mask=None)
    for index, split in enumerate(SPLITS):
        shapes = []
        for label, left, top, right, bottom in boxes(index):
            corners = [[left, top], [right - 1, top], [right - 1, bottom - 1], [left, bottom - 1]]
            kind = ("polygon", "rectangle", "mask")[(index + label) % 3]
            points = {"polygon": corners, "rectangle": corners[1::2], "mask": corners[::2]}[kind]
            Image.fromarray(np.ones((bottom - top, right - left), np.uint8)).save(patch := io.BytesIO(), "PNG")
            shapes.append(
                {
                    "label": NAMES[label],
                    "shape_type": kind,
                    "points": points,
                    "mask": base64.b64encode(patch.getvalue()).decode(),
                }
            )
        (root / split / f"ü {index}.json").write_text(
            json.dumps({"shapes": shapes, "imageHeight": HEIGHT, "imageWidth": WIDTH})
        )
    return root


def coco(root, image="{split}2017/{n}.jpg", document="annotations/instances_{split}2017.json"):
    write(root, image=image, mask=None)
    for split in set(SPLITS):
        indices, annotations = [index for index, own in enumerate(SPLITS) if own == split], []
        for index in indices:
            for label, left, top, right, bottom in boxes(index):
                inside = np.zeros((HEIGHT, WIDTH), np.uint8, order="F")
                inside[top:bottom, left:right] = 1
                edges = np.flatnonzero(np.diff(inside.ravel("F"))) + 1
                forms = (
                    [[left, top, right, top, right, bottom, left, bottom]],
                    {"size": [HEIGHT, WIDTH], "counts": rle.encode(inside)["counts"].decode()},
                    {"size": [HEIGHT, WIDTH], "counts": np.diff([0, *edges, inside.size]).tolist()},
                )
                annotations.append(
                    {"image_id": index, "category_id": 7 * label, "segmentation": forms[(index + label) % 3]}
                )
        images = [{"id": index, "file_name": f"ü {index}.jpg", "height": HEIGHT, "width": WIDTH} for index in indices]
        categories = [{"id": 14, "name": "no"}, {"id": 7, "name": "road"}]
        (path := root / document.format(split=split)).parent.mkdir(exist_ok=True)
        path.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    return root


def form(**options):
    return lambda root: write(root, **options)


LIST = {"class_names.txt": "\n".join(NAMES)}
COLOR_LIST = {"class_dict.csv": "name,r,g,b,class_11\nbackground,0,0,0,1\nroad,128,64,128,1\nno,20,220,60,0\n"}
ROBOFLOW = "Pixel Value, Class\n0, background\n1, road\n2, no\n"
VOC = {"image": "JPEGImages/{n}.png", "mask": "SegmentationClass/{n}.png"}
SETS = {"ImageSets/Segmentation/train.txt": "ü 0\nü 1\nü 2\nü 3\n", "ImageSets/Segmentation/val.txt": "ü 4\r\nü 5\r\n"}
LABELMAP = "# label:color_rgb:parts:actions\nroad:128,64,128::\nbackground:0,0,0::\nno:20,220,60::\n"
LITTER = dict.fromkeys(
    [".DS_Store", "masks/train/._ü 0.png", "images/val/Thumbs.db", "__MACOSX/images/x.jpg", "images/train/notes.txt"],
    "x",
)

FORMS = {
    "splits below": form(),
    "splits above": form(image="{split}/Image/{n}.JPG", mask="{split}/LABELS/{n}.PNG", val="Validation"),
    "no splits": form(image="images/{n}.jpg", mask="annotations/{n}.png"),
    "wrapped": form(image="set/images/{split}/a/{n}.jpg", mask="set/mask/{split}/a/{n}.png", val="valid"),
    "sibling labels": form(image="{split}/{n}.png", mask="{split}_labels/{n}_L.png", encode=colored, files=COLOR_LIST),
    "sibling annot": form(image="{split}/{n}.png", mask="{split}annot/{n}.png", files=LIST),
    "named splits": form(image="{split}_data/images/{n}.jpg", mask="{split}_data/masks/{n}.png"),
    "suffix": form(mask="masks/{split}/{n}_mask.png"),
    "roboflow": form(
        image="{split}/{n}.jpg",
        mask="{split}/{n}_mask.png",
        val="valid",
        files={"train/_classes.csv": ROBOFLOW, "valid/_classes.csv": ROBOFLOW},
    ),
    "voc": form(**VOC, encode=with_palette, files={**SETS, "class_names.txt": "__ignore__\n_background_\nroad\nno"}),
    "cvat": form(
        **VOC,
        encode=colored,
        files={"labelmap.txt": LABELMAP, "ImageSets/Segmentation/default.txt": "".join(SETS.values())},
    ),
    "tab list": form(
        encode=colored, files={"label_colors.txt": "0 0 0\t\tbackground\n128 64 128\troad\n20 220 60\tno"}
    ),
    "labelme": labelme,
    "coco": coco,
    "coco from roboflow": lambda root: coco(root, "{split}/{n}.jpg", "{split}/_annotations.coco.json"),
    "litter": form(files=LITTER),
    "palette with a colour list": form(encode=with_palette, files=COLOR_LIST),
    "grey as rgb": form(encode=lambda mask: np.dstack([mask] * 3), files=COLOR_LIST),
    "rgba": form(encode=lambda mask: Image.fromarray(colored(mask)).convert("RGBA"), files=COLOR_LIST),
    "colours a little off": form(encode=shifted_colors, files=COLOR_LIST),
    "16-bit": form(encode=lambda mask: mask.astype(np.uint16) * 1000),
    "gaps": form(encode=lambda mask: mask * 85),
    "gaps with a list": form(encode=lambda mask: mask * 85, files=LIST),
    "gaps up to 255": form(encode=lambda mask: np.array([0, 128, 255], np.uint8)[mask]),
    "tiff": form(mask="masks/{split}/{n}.tif"),
    "bmp": form(mask="masks/{split}/{n}.bmp"),
    "gif": form(mask="masks/{split}/{n}.gif", encode=with_palette, optimize=False),
    "grey gif": form(mask="masks/{split}/{n}.gif", encode=lambda mask: mask * 85),
}
