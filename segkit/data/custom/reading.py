"""Reading a user's folder: its pairs, then its values, then its splits."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from segkit.config import DataConfig
from segkit.core.errors import InputError, first_few
from segkit.core.labels import LabelSpace
from segkit.core.schema import FOLDER_KEYS
from segkit.data.choice import Choice, Reading, with_keys
from segkit.data.custom.corrections import Corrector
from segkit.data.custom.exports import exports_of_drafts
from segkit.data.custom.folder import Folder, folder_of
from segkit.data.custom.formats.known import describe_unread
from segkit.data.custom.labelling import settle_labels
from segkit.data.custom.missing import (
    FIRST_PAGES,
    MISSING_MASKS,
    SKIP_BAD_PAIRS,
    UNLABELLED_SPLIT,
    SplitBuilder,
    remedies_for_sizes,
    samples_without_masks,
)
from segkit.data.custom.names import split_name
from segkit.data.custom.pairs.label_sets import selected_by
from segkit.data.custom.pairs.listing import Listing, list_samples
from segkit.data.custom.pairs.proposal import describe, propose_pairs
from segkit.data.custom.pairs.questions import propose_shape_keys
from segkit.data.custom.parts import divide_into_parts, without_blank_windows
from segkit.data.custom.record import as_given, recorded
from segkit.data.custom.splits.by_area import by_file
from segkit.data.custom.splits.listed import Splits, split_by_lists
from segkit.data.custom.splits.settle import settle_splits
from segkit.data.facts import MaskFacts
from segkit.data.inspector import Inspector
from segkit.data.sample import Sample
from segkit.data.trained import Trained


@dataclass(frozen=True)
class CustomFolder:
    config: DataConfig
    """With the inferred keys recorded."""
    labels: LabelSpace
    splits: Splits
    held_out: tuple[str, ...]
    notes: list[str]
    passed_over: list[str]
    """Sentences about the files that are not used."""
    remedies: Callable[[str], list[Reading]]
    """For a kind of problem that the check may find."""
    unlabelled: list[Sample]
    """The images of its `unlabelled/` folders, whole."""


def read_folder(root: Path, config: DataConfig, trained: Trained | None, inspector: Inspector) -> CustomFolder:
    if trained and trained.data and trained.held_out and not trained.is_own_folder:
        # It may be the model's own data in another place, which is then read as it was. The held-out images tell.
        keys = {key: getattr(trained.data, key) for key in (*FOLDER_KEYS, "ignore") if getattr(config, key) is None}
        with suppress(InputError):
            as_before = _read(root, with_keys(config, keys), replace(trained, is_own_folder=True), inspector)
            held_out = as_before.held_out
            if held_out and 2 * len(as_before.splits[split_name(config.val_split)]) > len(held_out):
                return as_before
    return _read(root, config, trained, inspector)


def _read(root: Path, config: DataConfig, trained: Trained | None, inspector: Inspector) -> CustomFolder:
    folder, given, config = _find_pairs(root, config, trained)
    listing = list_samples(folder, config)
    if shape_keys := propose_shape_keys(listing, config):
        config = with_keys(config, shape_keys)
        listing = list_samples(folder, config)
    config = with_keys(config, {"window": divide_into_parts(listing, config, trained, inspector)})
    builder = SplitBuilder(dict(listing.splits), config, folder.notes)
    if config.bad_pairs:
        builder.drop_bad_pairs(inspector)

    samples = [sample for members in builder.splits.values() for sample in members]
    facts = zip(samples, inspector.masks(samples), strict=True)
    masks = [(sample, mask) for sample, mask in facts if isinstance(mask, MaskFacts)]
    labelling = settle_labels(masks, listing.drawn_names, folder, config, trained)
    builder.splits = {split: labelling.decoded(members) for split, members in builder.splits.items()}

    unmasked = _apply_split_lists(builder, listing, folder, trained)
    builder.add_unmasked(unmasked, labelling)
    if config.bad_pairs and config.missing_masks == "background":
        builder.drop_bad_pairs(inspector)
    Corrector(builder.splits, folder, config, labelling.labels, inspector).apply()
    splits = builder.splits
    if not (given.images or given.masks or trained):
        _ask_about_images_in_no_split(splits, config)
    held_out = settle_splits(splits, config, labelling.labels, trained, folder, inspector)
    _drop_blank_windows(splits, labelling.labels, folder, inspector)

    def remedies(kind: str) -> list[Reading]:
        if kind == "missing partner" and builder.has_missing_masks:
            return MISSING_MASKS
        if kind == "size mismatch":
            return remedies_for_sizes(samples, inspector)
        if kind == "page mismatch":
            return [SKIP_BAD_PAIRS, FIRST_PAGES]
        if kind in ("missing partner", "unreadable file"):
            return [SKIP_BAD_PAIRS]
        return labelling.remedies if kind == "stray value" else []

    labelled = {sample.key for members in splits.values() for sample in members}
    unlabelled = [sample for sample in samples_without_masks(folder, folder.unlabelled) if sample.key not in labelled]
    counts = Counter({name: len(members) for name, members in splits.items()})
    counts += {UNLABELLED_SPLIT: len(unlabelled)}
    sizes = ", ".join(f"{name} {count:,}" for name, count in counts.items())
    summary = f"{root}: {describe(config.model_dump())}. Images: {sizes}."
    notes = [summary, *listing.notes, *folder.notes, *labelling.notes]
    passed_over = [
        *_describe_passed_over(listing),
        *describe_unread(folder, listing.label_files),
        *map(str, folder.unreadable),
    ]
    return CustomFolder(
        recorded(given, labelling.config), labelling.labels, splits, held_out, notes, passed_over, remedies, unlabelled
    )


def _find_pairs(
    root: Path, config: DataConfig, trained: Trained | None, sets_aside: bool = True
) -> tuple[Folder, DataConfig, DataConfig]:
    """The folder, the keys that count as given, and those with the pair keys added."""
    folder = Folder(root, config, sets_aside)
    if sets_aside:
        folder.take_as_corrections(exports_of_drafts(folder))
    given = _keys_to_keep(folder, config, trained)
    try:
        return folder, given, with_keys(given, propose_pairs(folder, given, trained))
    except InputError as error:
        if isinstance(error, Choice) or not (folder.unlabelled or folder.corrections):
            raise
    # Nothing pairs without them: some datasets keep their images in unlabeled/ and their masks in labeled/.
    return _find_pairs(root, config, trained, sets_aside=False)


def _keys_to_keep(folder: Folder, config: DataConfig, trained: Trained | None) -> DataConfig:
    """A run reads its own folder as it did before, unless a part of that has been renamed. A new run looks again."""
    if not (trained and trained.is_own_folder):
        return as_given(config)
    files = folder.pictures + folder.others
    lost = [key for key in ("images", "masks") if not selected_by(folder, files, getattr(config, key))]
    return with_keys(as_given(config, ("images", "masks")), dict.fromkeys(lost)) if lost else config


def _apply_split_lists(builder: SplitBuilder, listing: Listing, folder: Folder, trained: Trained | None) -> Splits:
    """Where no folder names a split, lists of names may. Returns the images without masks, by split."""
    if {*builder.splits, *listing.unmasked} != {""}:
        return listing.unmasked
    unmasked = {sample.image for sample in listing.unmasked.get("", [])}
    only_voc_lists = bool(trained and trained.has_marks_of_release_0_1)  # that release knew only ImageSets
    parts = by_file([*builder.splits[""], *listing.unmasked.get("", [])])
    files = [replace(first, id=first.file_id, page=None, window=None) for first, *_ in parts.values()]
    by_list = {
        split: [part for file in members for part in parts[file.image]]
        for split, members in split_by_lists(files, folder, only_voc_lists).items()
    }
    labelled = {
        split: [sample for sample in members if sample.image not in unmasked] for split, members in by_list.items()
    }
    builder.splits = {split: members for split, members in labelled.items() if members} or builder.splits
    return {split: [sample for sample in members if sample.image in unmasked] for split, members in by_list.items()}


def _drop_blank_windows(splits: Splits, labels: LabelSpace, folder: Folder, inspector: Inspector) -> None:
    count = sum(map(len, splits.values()))
    splits |= {split: without_blank_windows(members, labels, inspector) for split, members in splits.items()}
    if dropped := count - sum(map(len, splits.values())):
        folder.notes.append(f"Windows that are left out, as all their pixels are nodata or unlabelled: {dropped:,}")


def _ask_about_images_in_no_split(splits: Splits, config: DataConfig) -> None:
    train = split_name(config.train_split)
    outside = [sample for sample in splits.get("", []) if not sample.is_predicted]
    if not outside or train not in splits:
        return
    pairs = {key: getattr(config, key) for key in ("layout", "images", "masks")}
    readings = [Reading("They are for training too.", pairs)]
    if split_name(config.val_split) not in splits:
        in_training = {name for sample in splits[train] for name in folder_of(sample.id).split("/")}
        in_no_split = {name for sample in outside for name in folder_of(sample.id).split("/")}
        candidates = sorted(in_no_split - in_training - {""})
        readings += [Reading(f"{name}/ is for validation.", {"val_split": name}) for name in candidates[:3]]
    raise Choice(
        f"There is a '{train}' split, and also images in no split: {first_few(list(by_file(outside)), 3)}.",
        readings,
    )


def _describe_passed_over(listing: Listing) -> list[str]:
    by_folder: dict[str, list[str]] = {}
    for file in listing.passed_over:
        by_folder.setdefault(folder_of(file), []).append(file)
    groups = [f"{first} (and {len(rest):,} beside it)" if rest else first for first, *rest in by_folder.values()]
    return [f"Pictures that are neither the images nor their masks: {first_few(groups, 8)}"] if groups else []
