"""What a file of shapes leaves open, such as boxes among outlines, several annotators, or the direction of runs."""

from collections import Counter

from segkit.config import DataConfig
from segkit.core.errors import first_few
from segkit.data.choice import Choice, Keys, Reading, with_keys
from segkit.data.custom.formats.map_drawing import extent_of
from segkit.data.custom.formats.run_lengths import likely_order
from segkit.data.custom.pairs.listing import Listing
from segkit.data.custom.pairs.properties import check_class_property, propose_class_property
from segkit.data.custom.scene_size import LARGE_SIDE
from segkit.data.custom.traits import evenly_spaced
from segkit.io.images import upright_size
from segkit.io.windows import Window

SAMPLED_IMAGES = 12
MAX_ANNOTATORS_OFFERED = 4
MANY_SHAPES, SMALL_PART = 20, 0.4
"""So many shapes do not keep to so small a share of a scene by chance."""


def propose_shape_keys(listing: Listing, config: DataConfig) -> Keys:
    if not config.annotator:
        _ask_about_annotators(listing)
    if not config.boxes:
        _ask_about_boxes(listing, config)
    if config.layout == "geojson":
        if not config.labelled_area:
            _ask_about_labelled_area(listing)
        return _class_property(listing, config)
    if config.layout == "runlengths" and not config.run_order:
        return {"run_order": _run_order(listing, config)}
    return {}


def _class_property(listing: Listing, config: DataConfig) -> Keys:
    by_image = [[shape.geometry for shape in annotations[-1].shapes] for _, annotations in listing.annotations]
    keys = {} if config.class_property else {"class_property": propose_class_property(by_image, config.masks)}
    check_class_property([figure for figures in by_image for figure in figures], with_keys(config, keys))
    return keys


def _ask_about_labelled_area(listing: Listing) -> None:
    """People often label one part of a large scene. To call the rest background would invent labels."""
    for image, annotations in listing.annotations:
        shapes = annotations[-1].shapes
        if len(shapes) < MANY_SHAPES:
            continue
        scene = Window.whole(upright_size(image))
        share = extent_of(shapes).shared_with(scene).area / scene.area
        if max(scene.size) > LARGE_SIDE and share < SMALL_PART:
            readings = [
                Reading("The whole scene is labelled, and the rest shows nothing.", {"labelled_area": "image"}),
                Reading("Only the box round a scene's shapes is labelled.", {"labelled_area": "shapes"}),
            ]
            raise Choice(f"All {len(shapes):,} shapes on {image} lie in {share:.0%} of it.", readings)


def _ask_about_annotators(listing: Listing) -> None:
    repeated, shared = [], []
    counts: Counter[str | None] = Counter()
    for image, annotations in listing.annotations:
        authors = [annotation.author for annotation in annotations]
        if len(set(authors)) < len(authors):
            repeated.append(image)
        if len(set(authors)) > 1:
            shared.append(image)
            counts.update(authors)
    if repeated:
        listing.notes.append(f"Where one person made several annotations, the last counts: {first_few(repeated, 2)}")
    if shared:
        busiest = counts.most_common(MAX_ANNOTATORS_OFFERED)
        readings = [Reading(f"Annotator {author}'s work counts.", {"annotator": author}) for author, _ in busiest]
        raise Choice(f"Several people labelled {first_few(shared, 2)}.", readings)


def _ask_about_boxes(listing: Listing, config: DataConfig) -> None:
    shapes = [(image, shape) for image, annotations in listing.annotations for shape in annotations[-1].shapes]
    boxed = [image for image, shape in shapes if not shape.is_outline]
    if not boxed:
        return
    filled = Reading("A box is its object's outline.", {"boxes": "fill"})
    if len(boxed) == len(shapes):
        question = (
            f"{config.masks} holds only boxes, lines or points, as for detection. They do not say which pixels are an "
            "object's. Export the data for segmentation."
        )
        raise Choice(question, [filled])
    readings = [
        filled,
        Reading("What lies in a box is unlabelled.", {"boxes": "ignore"}),
        Reading("Boxes are no labels.", {"boxes": "skip"}),
    ]
    question = (
        f"{len(boxed):,} of {len(shapes):,} objects are a box, line or point, and have no outline; see {boxed[0]}."
    )
    raise Choice(question, readings)


def _run_order(listing: Listing, config: DataConfig) -> str:
    examples = [
        (image, annotations[-1])
        for image, annotations in listing.annotations
        if annotations[-1].shapes and image.is_file()
    ]
    if order := likely_order(evenly_spaced(examples, SAMPLED_IMAGES)):
        return order
    readings = [
        Reading("The runs go down the columns, as is usual on Kaggle.", {"run_order": "columns"}),
        Reading("The runs go along the rows.", {"run_order": "rows"}),
    ]
    raise Choice(f"{config.masks} does not say which way its runs go. Compare the pictures.", readings)
