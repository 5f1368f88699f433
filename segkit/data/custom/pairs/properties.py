"""`data.class_property`: which property of a GeoJSON feature is its class."""

import re
from collections.abc import Sequence
from typing import Any

from segkit.config import DataConfig
from segkit.core.errors import InputError, first_few, suggest
from segkit.core.labels import BACKGROUND, MAX_CLASSES
from segkit.data.choice import Choice, Reading
from segkit.data.custom.formats.annotations import FOREGROUND
from segkit.data.custom.formats.geojson import Figure
from segkit.data.custom.formats.shapes import Shape
from segkit.data.custom.names import normalised_words

# The values of the key that name no property.
ONE_CLASS, BY_FILE = "(none)", "(file)"
UNCLASSIFIED = "unclassified"
"""The class of a feature that lacks the property."""
MAX_PROPERTIES_OFFERED = 6
FEW_FEATURES = 12
"""Up to this many may each be a class of their own, as when a map's polygons were dissolved by class."""

_CLASS_WORD = re.compile(r"class\w*|label\w*|categor(y|ies)|type|kind|(land)?(cover|use)|lulc|dn|gridcode|value")
_ID_WORD = re.compile(r"(f|g|o|u|uu|gu|object|osm)?id|index")

Column = list[str | None]
"""One property's value for each feature."""


def with_class(shape: Shape, class_property: str | None) -> Shape:
    if class_property in (None, ONE_CLASS):
        return shape._replace(name=FOREGROUND)
    figure: Figure = shape.geometry
    name = figure.file.stem if class_property == BY_FILE else _as_name(figure.properties.get(class_property or ""))
    return shape._replace(name=name or UNCLASSIFIED)


def propose_class_property(figures_by_image: Sequence[Sequence[Figure]], source: str | None) -> str:
    features = _features([figure for figures in figures_by_image for figure in figures])
    names = dict.fromkeys(name for feature in features for name in feature.properties)
    columns = {name: [_as_name(feature.properties.get(name)) for feature in features] for name in names}
    columns = {name: column for name, column in columns.items() if _could_be_classes(name, column)}
    if _is_text(columns.get("class", [])):  # beside it, numbers are measurements, as in what `predict` writes
        columns = {name: column for name, column in columns.items() if _is_text(column) or _says_class(name)}
    if _are_layers(figures_by_image):
        columns[BY_FILE] = [feature.file.stem for feature in features]
    candidates = _without_synonyms(columns)
    if not candidates:
        return ONE_CLASS
    only, *others = candidates
    # A number that is not called a class may as well count storeys, and two files may be two people's work.
    if not others and only != BY_FILE and (_says_class(only) or _is_text(columns[only])):
        return only
    readings = [_reading(name, columns[name]) for name in candidates[:MAX_PROPERTIES_OFFERED]]
    readings.append(Reading("All shapes show one kind of thing.", {"class_property": ONE_CLASS}))
    raise Choice(f"{source} does not say which property is the class. It could be: {first_few(candidates)}.", readings)


def check_class_property(figures: Sequence[Figure], config: DataConfig) -> None:
    """That it exists, and that the keys say what the features without it are."""
    name = config.class_property or ONE_CLASS
    if name in (ONE_CLASS, BY_FILE) or not figures:
        return
    features = _features(figures)
    column = [_as_name(feature.properties.get(name)) for feature in features]
    if not any(column):
        known = [*dict.fromkeys(key for feature in features for key in feature.properties), ONE_CLASS, BY_FILE]
        raise InputError(f"data.class_property: no feature of {config.masks} has '{name}'. {suggest(name, known)}")
    if None in column and UNCLASSIFIED not in (*(config.classes or ()), *(config.ignore or ())):
        classes = [*(config.classes or dict.fromkeys([BACKGROUND, *_values(column)])), UNCLASSIFIED]
        readings = [
            Reading("What they cover is unlabelled.", {"ignore": [*(config.ignore or ()), UNCLASSIFIED]}),
            Reading("They are a class of their own.", {"classes": classes}),
        ]
        example = features[column.index(None)].file
        raise Choice(f"{column.count(None):,} of {len(column):,} features have no '{name}'; see {example}.", readings)


def _features(figures: Sequence[Figure]) -> list[Figure]:
    """One figure of each feature, whose parts share its properties."""
    return list({id(figure.properties): figure for figure in figures}.values())


def _as_name(value: Any) -> str | None:
    if value is None or isinstance(value, list | dict) or value != value:  # the last is NaN
        return None
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value).strip() or None


def _values(column: Column) -> list[str]:
    return sorted({value for value in column if value is not None})


def _says_class(name: str) -> bool:
    return any(map(_CLASS_WORD.fullmatch, normalised_words(name)))


def _is_text(column: Column) -> bool:
    """As opposed to numbers and dates."""
    return any(re.search(r"[^\W\d_]{2}", value) for value in _values(column))


def _could_be_classes(name: str, column: Column) -> bool:
    """Not an id, a measurement, or a remark that is the same everywhere."""
    values = _values(column)
    has_fractions = any(re.fullmatch(r"-?\d*\.\d+(e-?\d+)?|-?\d+e-\d+", value) for value in values)
    if not 0 < len(values) <= MAX_CLASSES or has_fractions:
        return False
    if _says_class(name):
        return True
    if len(values) == 1:
        return False
    if 2 * len(values) <= len(column) - column.count(None):
        return True
    is_named_id = any(map(_ID_WORD.fullmatch, normalised_words(name)))
    are_numbered = len({re.sub(r"\d+", "", value) for value in values}) == 1  # such as "field 1" and "field 2"
    return len(column) <= FEW_FEATURES and _is_text(column) and not (is_named_id or are_numbered)


def _are_layers(figures_by_image: Sequence[Sequence[Figure]]) -> bool:
    """Whether a few files label the same images, as roads.geojson and buildings.geojson do."""
    files = [{figure.file for figure in figures} for figures in figures_by_image]
    names = {file.stem for own in files for file in own}
    return any(len(own) > 1 for own in files) and len(names) <= FEW_FEATURES


def _without_synonyms(columns: dict[str, Column]) -> list[str]:
    """The likeliest first. Of properties that divide the features alike, such as a code and its name, one is kept."""
    kept: list[str] = []
    for name in sorted(columns, key=lambda name: (name == BY_FILE, not _is_text(columns[name]), not _says_class(name))):
        if not any(_go_one_to_one(columns[name], columns[other]) for other in kept):
            kept.append(name)
    return sorted(kept, key=lambda name: not _says_class(name))


def _go_one_to_one(one: Column, other: Column) -> bool:
    return len(set(one)) == len(set(other)) == len(set(zip(one, other, strict=True)))


def _reading(name: str, column: Column) -> Reading:
    what = "Each file is a class" if name == BY_FILE else f"'{name}' is the class"
    return Reading(f"{what}: {first_few(_values(column), 8)}.", {"class_property": name})
