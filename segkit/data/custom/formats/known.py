"""The formats that segkit reads, by their `data.layout`, and those that it can only name."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from segkit.core.errors import first_few
from segkit.data.custom.folder import Folder
from segkit.data.custom.formats.annotations import first_bytes
from segkit.data.custom.formats.coco import COCO
from segkit.data.custom.formats.cvat import CVAT
from segkit.data.custom.formats.geojson import GEOJSON
from segkit.data.custom.formats.label_studio import LABEL_STUDIO
from segkit.data.custom.formats.labelme import LABELME
from segkit.data.custom.formats.run_lengths import RUN_LENGTHS
from segkit.data.custom.formats.yolo import YOLO

FORMATS = {
    "labelme": LABELME,
    "coco": COCO,
    "yolo": YOLO,
    "cvat": CVAT,
    "labelstudio": LABEL_STUDIO,
    "runlengths": RUN_LENGTHS,
    "geojson": GEOJSON,
}

_TO_PNG = "Save each mask as a PNG of class numbers."
_TO_GEOJSON = "Export it as GeoJSON, as `ogr2ogr labels.geojson FILE` does."
_TO_COCO = "Export it as COCO, or as PNG masks."
# An extension, text near the start of the file, the format's name, and the remedy.
_UNREAD = (
    (".json", b'"shape_attributes"', "VIA's JSON", _TO_COCO),
    (".json", b'"geometryType"', "Supervisely's JSON", _TO_COCO),
    (".json", b'"exterior"', "Supervisely's JSON", _TO_COCO),
    (".json", b'"segments_info"', "COCO's panoptic JSON", _TO_PNG),
    (".json", b'"imgHeight"', "Cityscapes' polygons", _TO_PNG),
    (".json", b'"schema_ref"', "Darwin's JSON", _TO_COCO),
    (".ndjson", b'"data_row"', "Labelbox's NDJSON", _TO_COCO),
    (".shp", b"", "a shapefile", _TO_GEOJSON),
    (".gpkg", b"", "a GeoPackage", _TO_GEOJSON),
    (".kml", b"", "KML", _TO_GEOJSON),
    (".xml", b"<track ", "CVAT for video", "Export it as 'CVAT for images'."),
    (".xml", b"<polygon>", "LabelMe's XML", _TO_COCO),
    (".xml", b"<bndbox>", "Pascal VOC's boxes", "Boxes do not say which pixels are an object's: draw outlines."),
    (".xml", b"<Vertices", "ImageScope's XML", _TO_PNG),
    (".npz", b"", "NumPy's archive", _TO_PNG),
    (".h5", b"", "HDF5", _TO_PNG),
    (".hdf5", b"", "HDF5", _TO_PNG),
    (".roi", b"", "ImageJ's regions", _TO_PNG),
    (".parquet", b"", "Parquet", "Save its images and masks as files."),
    (".tfrecord", b"", "TFRecord", _TO_COCO),
    *(
        (suffix, b"", "an archive", "Unpack it.")
        for suffix in (".zip", ".tar", ".tar.gz", ".tgz", ".ppm.gz", ".7z", ".rar")
    ),
    *((suffix, b"", "a video", "Save its frames as images.") for suffix in (".mp4", ".avi", ".mov", ".mkv")),
)


def describe_unread(folder: Folder, used: Collection[Path | None] = ()) -> list[str]:
    """A sentence for each format in the folder that is recognised and not read, and for GeoJSON that is not `used`."""
    found = defaultdict(list)
    for suffix, sign, title, remedy in _UNREAD:
        for file in folder.with_suffix(suffix):
            if not sign or sign in first_bytes(folder.path(file)):
                found[title, remedy].append(file)
    if images := folder.unsupported_images():
        found["an image format", "Save them as PNG or JPEG."] = images
    sentences = [
        f"{first_few(list(dict.fromkeys(files)), 2)}: this is {title}, which segkit does not read. {remedy}"
        for (title, remedy), files in found.items()
    ]
    unused = [file for file in folder.with_suffix(GEOJSON.suffix) if folder.path(file) not in used]
    if files := [file for file in unused if GEOJSON.recognises(folder.path(file))]:
        sentences.append(
            f"{first_few(files, 2)}: this GeoJSON is not among the labels. It can label georeferenced images, such as "
            "GeoTIFF files. Name it with data.masks."
        )
    return sentences
