"""Reading a user's folder: its pairs, then its values, then its splits."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from segkit.config import DataConfig
from segkit.core.errors import InputError, first_few
from segkit.core.labels import LabelSpace
from segkit.core.schema import FOLDER_KEYS
from segkit.data.choice import Choice, Reading, with_keys
from segkit.data.custom.folder import Folder, folder_of
from segkit.data.custom.formats.known import describe_unread
from segkit.data.custom.gaps import MISSING_MASKS, SKIP_BAD_PAIRS, Gaps, remedies_for_sizes
from segkit.data.custom.labelling import settle_labels
from segkit.data.custom.names import split_name
from segkit.data.custom.pairs.listing import Listing, list_samples
from segkit.data.custom.pairs.proposal import describe, propose_pairs
from segkit.data.custom.pairs.questions import propose_shape_keys
from segkit.data.custom.pairs.sources import narrowed
from segkit.data.custom.record import as_given, recorded
from segkit.data.custom.splits.listed import Splits, split_by_lists
from segkit.data.custom.splits.settle import settle_splits
from segkit.data.facts import MaskFacts
from segkit.data.inspector import Inspector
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


def read_folder(root: Path, config: DataConfig, trained: Trained | None, inspector: Inspector) -> CustomFolder:
    if trained and trained.data and trained.held_out and not trained.is_own_folder:
        # It may be the model's own data in another place, which is then read as it was. The held-out images tell.
        keys = {key: getattr(trained.data, key) for key in (*FOLDER_KEYS, "ignore") if getattr(config, key) is None}
        keys |= {"overlap": "later"} if trained.has_marks_of_release_0_1 else {}
        with suppress(InputError):
            own = _read(root, with_keys(config, keys), replace(trained, is_own_folder=True), inspector)
            if own.held_out and 2 * len(own.splits[split_name(config.val_split)]) > len(own.held_out):
                return own
    return _read(root, config, trained, inspector)


def _read(root: Path, config: DataConfig, trained: Trained | None, inspector: Inspector) -> CustomFolder:
    folder = Folder(root, config)
    given = _keys_that_hold(folder, config, trained)

    config = with_keys(given, propose_pairs(folder, given, trained))
    listing = list_samples(folder, config)
    if shape_keys := propose_shape_keys(listing, config):
        config = with_keys(config, shape_keys)
        listing = list_samples(folder, config)
    gaps = Gaps(dict(listing.splits), config, folder.notes)
    if config.bad_pairs:
        gaps.drop_bad_pairs(inspector)

    samples = [sample for own in gaps.splits.values() for sample in own]
    facts = zip(samples, inspector.masks(samples), strict=True)
    masks = [(sample, mask) for sample, mask in facts if isinstance(mask, MaskFacts)]
    labelling = settle_labels(masks, listing.drawn_names, folder, config, trained)
    gaps.splits = {split: labelling.decoded(own) for split, own in gaps.splits.items()}

    unmasked = _apply_split_lists(gaps, listing, folder, trained)
    gaps.add_unmasked(unmasked, labelling)
    if config.bad_pairs and config.missing_masks == "background":
        gaps.drop_bad_pairs(inspector)
    splits = gaps.splits
    if not (given.images or given.masks or trained):
        _ask_about_unsplit(splits, config)
    held_out = settle_splits(splits, config, trained, folder, inspector)

    def remedies(kind: str) -> list[Reading]:
        if kind == "missing partner" and gaps.has_missing_masks:
            return MISSING_MASKS
        if kind == "size mismatch":
            return remedies_for_sizes(samples, inspector)
        by_kind = {"missing partner": [SKIP_BAD_PAIRS], "unreadable file": [SKIP_BAD_PAIRS]}
        return labelling.remedies if kind == "stray value" else by_kind.get(kind, [])

    sizes = ", ".join(f"{name} {len(own):,}" for name, own in splits.items())
    summary = f"{root}: {describe(config.model_dump())}. Images: {sizes}."
    notes = [summary, *listing.notes, *folder.notes, *labelling.notes]
    passed_over = [*_describe_passed_over(listing), *describe_unread(folder), *map(str, folder.unreadable)]
    return CustomFolder(
        recorded(given, labelling.config), labelling.labels, splits, held_out, notes, passed_over, remedies
    )


def _keys_that_hold(folder: Folder, config: DataConfig, trained: Trained | None) -> DataConfig:
    """A run reads its own folder as it did before, unless a part of that has been renamed. A new run looks again."""
    if not (trained and trained.is_own_folder):
        return as_given(config)
    files = folder.pictures + folder.others
    lost = [key for key in ("images", "masks") if not narrowed(folder, files, getattr(config, key))]
    return with_keys(as_given(config, ("images", "masks")), dict.fromkeys(lost)) if lost else config


def _apply_split_lists(gaps: Gaps, listing: Listing, folder: Folder, trained: Trained | None) -> Splits:
    """Returns the images without masks, by split."""
    if {*gaps.splits, *listing.unmasked} != {""}:
        return listing.unmasked
    unmasked = {sample.image for sample in listing.unmasked.get("", [])}
    only_official = bool(trained and trained.has_marks_of_release_0_1)  # that release knew only ImageSets
    by_list = split_by_lists([*gaps.splits[""], *listing.unmasked.get("", [])], folder, only_official)
    labelled = {split: [sample for sample in own if sample.image not in unmasked] for split, own in by_list.items()}
    gaps.splits = {split: own for split, own in labelled.items() if own} or gaps.splits
    return {split: [sample for sample in own if sample.image in unmasked] for split, own in by_list.items()}


def _ask_about_unsplit(splits: Splits, config: DataConfig) -> None:
    train = split_name(config.train_split)
    outside = [sample for sample in splits.get("", []) if not sample.is_predicted]
    if not outside or train not in splits:
        return
    pairs = {key: getattr(config, key) for key in ("layout", "images", "masks")}
    readings = [Reading("They are for training too.", pairs)]
    if split_name(config.val_split) not in splits:
        in_training = {name for sample in splits[train] for name in folder_of(sample.id).split("/")}
        own_names = sorted(
            {name for sample in outside for name in folder_of(sample.id).split("/")} - in_training - {""}
        )
        readings += [Reading(f"{name}/ is for validation.", {"val_split": name}) for name in own_names[:3]]
    raise Choice(
        f"There is a '{train}' split, and also images in no split: {first_few([s.image for s in outside], 3)}.",
        readings,
    )


def _describe_passed_over(listing: Listing) -> list[str]:
    by_folder: dict[str, list[str]] = {}
    for file in listing.passed_over:
        by_folder.setdefault(folder_of(file), []).append(file)
    groups = [f"{first} (and {len(rest):,} beside it)" if rest else first for first, *rest in by_folder.values()]
    return [f"Pictures that are neither the images nor their masks: {first_few(groups, 8)}"] if groups else []
