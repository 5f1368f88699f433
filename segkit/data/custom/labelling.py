"""The second part of a reading: the classes, and how each sample's mask becomes them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from segkit.config import DataConfig
from segkit.core.errors import InputError, first_few
from segkit.core.labels import COLOR, IGNORE, UNKNOWN, LabelSpace, unpack
from segkit.data.choice import Reading, with_keys
from segkit.data.custom.class_list import Entry
from segkit.data.custom.folder import Folder
from segkit.data.custom.formats.annotations import IGNORED_NAME
from segkit.data.custom.values.binary import binary_threshold
from segkit.data.custom.values.census import Census, Masks
from segkit.data.custom.values.encoding import propose_encoding
from segkit.data.custom.values.lists import find_class_list
from segkit.data.custom.values.naming import Naming
from segkit.data.custom.values.nodata import propose_nodata
from segkit.data.custom.values.per_mask import MaskTable, lists_beside_masks, table_of_prediction, with_mask_table
from segkit.data.custom.values.proposal import comparable, propose_values
from segkit.data.custom.values.questions import remedies_for_strays, stray_readings
from segkit.data.custom.values.table import (
    format_values,
    in_terms_of,
    label_space,
    name_drawings,
    naming_from,
    naming_of,
    with_ignored,
)
from segkit.data.sample import Decoding, Sample
from segkit.data.trained import Trained
from segkit.runtime.threads import map_ahead

FEW_FILES = 5
"""A class that is in no more files than this, with no list to name it, may be a mistake."""


@dataclass
class Labelling:
    config: DataConfig
    """With the value keys that were inferred."""
    labels: LabelSpace
    census: Census
    mask_tables: dict[str, MaskTable]
    """By `Sample.key`, for the masks whose raw values are not the dataset's."""
    notes: list[str] = field(default_factory=list)
    remedies: list[Reading] = field(default_factory=list)
    """For stray values, if there are any."""

    def decoded(self, samples: Sequence[Sample]) -> list[Sample]:
        """The samples, each with the `Decoding` that turns its mask into classes."""
        config = self.config
        decoding = Decoding(config.mask_frame, config.encoding or "indices", config.threshold, config.strays)
        with_tables = [sample for sample in samples if sample.key in self.mask_tables]
        exceptions = {sample.key: sample for sample in map_ahead(self._with_mask_table, with_tables)}
        return [exceptions.get(sample.key) or replace(sample, decoding=decoding) for sample in samples]

    def _with_mask_table(self, sample: Sample) -> Sample:
        return with_mask_table(sample, self.mask_tables[sample.key], self.labels, self.config)


def settle_labels(
    masks: Masks, drawn_names: Sequence[str], folder: Folder, config: DataConfig, trained: Trained | None
) -> Labelling:
    """`drawn_names` are the names of the shapes, where the labels are annotations and not pictures."""
    mask_tables = {
        sample.key: table for sample, facts in masks if facts.comment and (table := table_of_prediction(facts))
    }
    if not drawn_names and not config.class_list and (from_lists := lists_beside_masks(masks, folder)):
        mask_tables |= from_lists
        names = dict.fromkeys(name for table in from_lists.values() for name in table.names)
        listed = [Entry(name) for name in names]
        notes = ["Each mask is read by the class list in its own folder."]
    else:
        listed, notes = _class_list(folder, config)
    masks = [(sample, facts) for sample, facts in masks if sample.key not in mask_tables]
    entries = [Entry(name) for name in config.classes] if config.classes else listed
    if drawn_names:
        config = with_keys(config, dict.fromkeys(["encoding", "threshold", "strays"]))
        census = Census.of(masks, "indices")
        naming = name_drawings(drawn_names, entries, config.layout)
        order = [entry.name for entry in entries]
    else:
        if not (entries or masks) and mask_tables:
            entries = [Entry(name) for name in next(iter(mask_tables.values())).names]
        known = entries or [Entry(name) for name in (trained.labels.names if trained else ())]
        nodata_keys, nodata_notes = propose_nodata(masks, known, config)
        config = with_keys(config, nodata_keys)
        notes += nodata_notes
        config, census, naming = _from_values(masks, entries, listed, config, trained)
        order = list(config.classes or (trained.labels.names if trained else ()))
        if not (entries or trained):
            notes += _rare_value_notes(census, naming)

    naming = with_ignored(naming, config, strict=not trained)
    labels = label_space(naming, order, listed)
    if trained:
        labels = in_terms_of(trained.labels, labels, census.values, config)
    labelling = Labelling(config, labels, census, mask_tables, notes)
    shown = census.values
    if config.threshold:
        notes.append(f"The masks are read as black and white, with white from {config.threshold} up.")
        shown = [value for value in shown if value <= 255]
    elif strays := {value for value in census.values if labels.class_of(value) == UNKNOWN}:
        if config.strays:
            notes.append(f"Stray values, which data.strays={config.strays} settles: {len(strays):,}")
        elif trained or drawn_names:
            labelling.remedies = stray_readings()
        else:
            labelling.remedies = list(remedies_for_strays(census, naming, strays, entries, config))
    notes += _near_color_notes(masks, census, config)
    notes.append(format_values(labels, shown))
    return labelling


def _class_list(folder: Folder, config: DataConfig) -> tuple[list[Entry], list[str]]:
    """Beside `data.classes`, it gives only the colours, and need not be in order."""
    try:
        path, entries = find_class_list(folder, config)
    except InputError:
        if config.classes:
            return [], []
        raise
    return entries, [f"Classes from {path}."] if entries and not config.classes else []


def _from_values(
    masks: Masks, entries: list[Entry], listed: list[Entry], config: DataConfig, trained: Trained | None
) -> tuple[DataConfig, Census, Naming]:
    """For labels that are pictures. `listed` is the folder's class list; `entries` is `data.classes`, or else that."""
    expected = _as_entries(config, trained) or entries or listed
    # A run that recorded no encoding is of release 0.1, which knew only one.
    is_own_folder = bool(trained and trained.is_own_folder)
    encoding = config.encoding or ("indices" if is_own_folder else propose_encoding(masks, expected, config))
    config = with_keys(config, {"encoding": encoding})
    census = comparable(Census.of(masks, encoding), expected, config)
    if trained:
        model_entries = [Entry(name) for name in trained.labels.names]
        has_given_values = config.values or config.threshold
        has_other_names = bool(entries) and entries != model_entries and (bool(config.classes) or not is_own_folder)
        if not (has_given_values or has_other_names) and _separates(trained.labels, census):
            return config, census, naming_of(trained.labels)
        entries = entries or model_entries
    config = with_keys(config, propose_values(census, entries, config))
    return config, census, naming_from(config)


def _as_entries(config: DataConfig, trained: Trained | None) -> list[Entry]:
    """The raw values that the keys name, as a class list would."""
    values = [Entry("", value) if isinstance(value, int) else Entry("", None, value) for value in config.values or ()]
    if values or not trained or config.classes or config.class_list:
        return values
    table = [(value, index) for value, index in trained.labels.table if index != IGNORE]
    return [Entry("", None, unpack(value)) for value, _ in table if value >= COLOR]


def _separates(known: LabelSpace, census: Census) -> bool:
    """A model's own table is used as it is, unless it would make one class of two-class masks."""
    is_binary = len(census.values) == 2 or binary_threshold(census)
    return len(known) != 2 or not is_binary or {*map(known.class_of, census.values)} == {0, 1}


def _rare_value_notes(census: Census, naming: Naming) -> list[str]:
    notes = []
    for value, usage in census.usage.items():
        name = naming.get(value, IGNORED_NAME)
        is_rare = usage.files <= min(FEW_FILES, len(census.masks) / 4)
        if is_rare and name != IGNORED_NAME and list(naming.values()).count(name) == 1:
            files = first_few(list(dict.fromkeys(sample.mask for sample in census.samples_with(value))))
            notes.append(
                f"'{name}' is taken for a class, but is only in {files}. "
                "If it is a slip, correct it or add it to data.ignore."
            )
    return notes


def _near_color_notes(masks: Masks, census: Census, config: DataConfig) -> list[str]:
    if not census.colors or config.strays or config.threshold:
        return []
    near = [unpack(value) for value in Census.of(masks, census.encoding).colors if value not in census.usage]
    return [f"Read as the nearest listed colour, 1 or 2 away: {first_few(near, 3)}"] if near else []
