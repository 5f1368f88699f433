"""The classes of the public datasets, with the colours and raw values that their authors gave them."""

from pathlib import Path
from typing import NamedTuple

from segkit.core.labels import IGNORE, Color, LabelSpace


class CityscapesClass(NamedTuple):
    name: str
    label_id: int
    color: Color
    category: str
    mean_instance_pixels: float | None = None


# Cordts et al., 2016.
CITYSCAPES_CLASSES = tuple(
    CityscapesClass(*row)
    for row in (
        ("road", 7, (128, 64, 128), "flat"),
        ("sidewalk", 8, (244, 35, 232), "flat"),
        ("building", 11, (70, 70, 70), "construction"),
        ("wall", 12, (102, 102, 156), "construction"),
        ("fence", 13, (190, 153, 153), "construction"),
        ("pole", 17, (153, 153, 153), "object"),
        ("traffic light", 19, (250, 170, 30), "object"),
        ("traffic sign", 20, (220, 220, 0), "object"),
        ("vegetation", 21, (107, 142, 35), "nature"),
        ("terrain", 22, (152, 251, 152), "nature"),
        ("sky", 23, (70, 130, 180), "sky"),
        ("person", 24, (220, 20, 60), "human", 3462.4756337644),
        ("rider", 25, (255, 0, 0), "human", 3930.4788056518),
        ("car", 26, (0, 0, 142), "vehicle", 12794.0202738185),
        ("truck", 27, (0, 0, 70), "vehicle", 27855.1264367816),
        ("bus", 28, (0, 60, 100), "vehicle", 35732.1511111111),
        ("train", 31, (0, 80, 100), "vehicle", 67583.7075812274),
        ("motorcycle", 32, (0, 0, 230), "vehicle", 6298.7200839748),
        ("bicycle", 33, (119, 11, 32), "vehicle", 4672.3249222261),
    )
)

# Brostow et al., 2009, in the 11-class form of Badrinarayanan et al., 2017.
_CAMVID = {
    "sky": (128, 128, 128),
    "building": (128, 0, 0),
    "pole": (192, 192, 128),
    "road": (128, 64, 128),
    "pavement": (60, 40, 222),
    "tree": (128, 128, 0),
    "sign": (192, 128, 128),
    "fence": (64, 64, 128),
    "car": (64, 0, 128),
    "pedestrian": (64, 64, 0),
    "bicyclist": (0, 128, 192),
}

# Zhou et al., 2017: each class's first name that no earlier class has, and its colour.
_ADE20K = [line.split("\t") for line in Path(__file__).with_name("ade20k.tsv").read_text().splitlines()]

# Everingham et al., 2010.
_VOC = (
    *("background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor"),
)


def _voc_color(index: int) -> list[int]:
    """The index's bits dealt out to red, green and blue, from the top bit down."""
    return [sum((index >> (3 * bit + channel) & 1) << (7 - bit) for bit in range(3)) for channel in range(3)]


STANDARD_LABELS = {
    "cityscapes": LabelSpace.of(
        [c.name for c in CITYSCAPES_CLASSES],
        [c.color for c in CITYSCAPES_CLASSES],
        [c.label_id for c in CITYSCAPES_CLASSES],
        ignored=range(34),
    ),
    "ade20k": LabelSpace.of(
        [name for name, *_ in _ADE20K], [list(map(int, color)) for _, *color in _ADE20K], range(1, 151), ignored=[0]
    ),
    "camvid": LabelSpace.of(list(_CAMVID), _CAMVID.values(), ignored=[11]),
    "voc": LabelSpace.of(_VOC, map(_voc_color, range(len(_VOC))), ignored=[IGNORE]),
}
