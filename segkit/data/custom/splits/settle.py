"""Making sure that a user's folder has a training and a validation split."""

from collections.abc import Sequence

from segkit.config import DataConfig
from segkit.core.errors import InputError, first_few
from segkit.core.labels import LabelSpace
from segkit.data.choice import Choice, Reading
from segkit.data.custom.folder import Folder, folder_of, name_of
from segkit.data.custom.names import split_name
from segkit.data.custom.splits.by_area import by_file, choose_edge, with_gaps
from segkit.data.custom.splits.folds import choose_fold
from segkit.data.custom.splits.hold_out import choose_held_out, share_for
from segkit.data.custom.splits.listed import Splits
from segkit.data.facts import ImageFacts
from segkit.data.inspector import Inspector
from segkit.data.sample import Sample
from segkit.data.survey import survey
from segkit.data.trained import Trained
from segkit.io.files import digest


def settle_splits(
    splits: Splits,
    config: DataConfig,
    labels: LabelSpace,
    trained: Trained | None,
    folder: Folder,
    inspector: Inspector,
) -> tuple[str, ...]:
    """Complete `splits`, in which "" holds the samples of no split. Returns the hashes of the held-out images."""
    train, val = split_name(config.train_split), split_name(config.val_split)
    if "" in splits:
        splits[train] = sorted(splits.get(train, []) + splits.pop(""), key=lambda sample: sample.id)
    labelled = [name for name, samples in splits.items() if samples[0].mask]
    if (trained is None or trained.is_own_folder) and train not in splits:
        others = [name for name in labelled if name != val] or labelled
        if len(others) > 1 or (others == ["test"] and val in splits):
            readings = [Reading(f"'{name}' is for training.", {"train_split": name}) for name in others]
            raise Choice(f"There is no '{train}' split, only {first_few(labelled)}.", readings)
        splits[train] = splits.pop(others[0])

    if _is_cross_validated(config, trained) and val != train and val in splits:
        folder.notes.append(f"The {len(splits[val]):,} images of '{val}' are divided among the folds too.")
        splits[train] = sorted(splits.get(train, []) + splits.pop(val), key=lambda sample: sample.id)

    hashes: tuple[str, ...] = ()
    if val in splits:
        _leave_out_predictions(splits, val, folder)
    if val not in splits and trained and trained.held_out:
        hashes = _hold_out_again(splits, train, val, trained, folder, inspector)
    if val not in splits and trained and not trained.is_own_folder:
        stand_in = "test" if "test" in labelled else next((name for name in labelled if name in splits), val)
        splits[val] = splits.get(stand_in, [])
        folder.notes.append(
            f"There is no '{val}' split, so all {len(splits[val]):,} images of '{stand_in}' stand for it."
        )
    elif val not in splits and (config.folds or config.fold):
        hashes = _hold_out_fold(splits, train, val, config, folder, inspector)
    elif val not in splits:
        hashes = _hold_out(splits, train, val, config, labels, folder, inspector)
        if trained and hashes:  # the model was trained on them
            raise InputError(
                f"The run's '{val}' split is no longer in {folder.root}. Restore it, or set data.val_split."
            )
    for name in {val, "test"} & splits.keys() - {train}:
        _leave_out_predictions(splits, name, folder)
    if val not in splits:
        raise InputError(
            f"Every mask in {folder.root} that could validate is a prediction of segkit's, which would only be "
            "compared with itself. Add a mask that a person drew, or correct one."
        )
    return hashes


def _is_cross_validated(config: DataConfig, trained: Trained | None) -> bool:
    """For a fold's model, another folder and another validation split stay as they are."""
    if trained is None:
        return bool(config.folds or config.fold)
    is_as_before = trained.data is not None and trained.data.val_split == config.val_split
    return bool(config.folds and trained.is_own_folder and is_as_before)


def _hold_out_fold(
    splits: Splits, train: str, val: str, config: DataConfig, folder: Folder, inspector: Inspector
) -> tuple[str, ...]:
    readable = _readable(splits[train], inspector)
    if not readable:  # the check will name the files
        splits[val] = splits[train]
        return ()
    samples, images = [sample for sample, _ in readable], [image for _, image in readable]
    chosen = [samples[index] for index in choose_fold(samples, images, config, folder)]
    folder.notes.append(
        f"Fold {config.fold} of {config.folds} is held out: {len(chosen):,} of {len(samples):,} images."
    )
    marks = marks_of(readable)
    _move(chosen, splits, train, val)
    return tuple(marks[sample.key] for sample in chosen)


def _hold_out(
    splits: Splits, train: str, val: str, config: DataConfig, labels: LabelSpace, folder: Folder, inspector: Inspector
) -> tuple[str, ...]:
    readable = _readable(splits[train], inspector)
    samples, images = [sample for sample, _ in readable], [image for _, image in readable]
    parts = [sample for sample in samples if sample.is_part and not sample.is_predicted]
    chosen, note = [], ""
    if samples and not _has_too_few_files(samples, config):
        indices, note = choose_held_out(samples, images, config, folder)
        chosen = [samples[index] for index in indices]
    if parts and (not chosen or _share_their_ground(samples, chosen)):
        share = share_for(len(parts), config)
        chosen = choose_edge(parts, survey(parts, labels, inspector).regions, share, config.split_seed)
        what = "windows along one edge of each scene" if parts[0].window else "pages at one end of each stack"
        note = (
            f"There is no validation split, so {len(chosen):,} {what} are held out (data.val_share={share:.2g}). "
            "A gap lies between them and the training data."
            if chosen
            else "Only one page or window has labels, so validation uses it too, and its score means little."
        )
    if note:
        folder.notes.append(note)
    if not chosen:
        splits[val] = splits[train]
        return ()
    marks = marks_of(readable)
    _move(chosen, splits, train, val)
    return tuple(marks[sample.key] for sample in chosen)


def _has_too_few_files(samples: list[Sample], config: DataConfig) -> bool:
    """To hold out a whole one. One of two scenes would be half of all labels."""
    files = [own[0] for own in by_file(samples).values() if not own[0].is_predicted]
    are_two_scenes = len(files) == 2 and all(first.window for first in files) and not config.groups
    return are_two_scenes or (len(files) == 1 and files[0].is_part)


def _share_their_ground(samples: list[Sample], chosen: list[Sample]) -> bool:
    """Whether most of the rest shows the ground that the chosen show, as scenes of one place on several dates do."""
    keys = {sample.key for sample in chosen}
    rest = [sample for sample in samples if sample.key not in keys]
    return 2 * len(with_gaps(rest, chosen)[0]) < len(rest)


def marks_of(readable: list[tuple[Sample, ImageFacts]]) -> dict[str, str]:
    """By which a run knows a sample again: a hash of its pixels. A page or window may be blank, like others, so its
    mark is of its place and of all its file's pixels."""
    contents = {sample.key: image.content for sample, image in readable}
    for parts in by_file(sample for sample, _ in readable if sample.is_part).values():
        of_file = digest(contents[sample.key] for sample in parts)
        contents |= {sample.key: digest([of_file, str(sample.page), str(sample.window)])[:16] for sample in parts}
    return contents


def _hold_out_again(
    splits: Splits, train: str, val: str, trained: Trained, folder: Folder, inspector: Inspector
) -> tuple[str, ...]:
    """The run's own validation images, wherever they lie now. Another dataset is left as it is."""
    hashes = set(trained.held_out)
    old_folders = {folder_of(id) for id in trained.held_out_ids} or {"images", "image", "img", "imgs", "JPEGImages"}
    same, found = [], set()
    readable = _readable(splits.get(train, []), inspector)
    marks = marks_of(readable)
    for sample, _ in readable:
        is_old = trained.has_marks_of_release_0_1
        image_hashes = _hashes_of_release_0_1(sample, old_folders) if is_old else {marks[sample.key]}
        if matching := image_hashes & hashes:
            same.append(sample)
            found |= matching
    if 2 * len(found) > len(hashes) or (same and trained.is_own_folder):  # images may have been added or removed
        _move(same, splits, train, val)
        folder.notes.append(f"The {len(same):,} images that the run held out stand for '{val}'.")
        return trained.held_out
    if trained.is_own_folder:
        raise InputError(
            f"None of the {len(hashes):,} images that the run held out is in {folder.root} any more. Restore them, "
            "or give a folder of other images with --data."
        )
    return ()


def _hashes_of_release_0_1(sample: Sample, old_folders: set[str]) -> set[str]:
    """That release hashed an image's path and the size of its file. Its folder may have been renamed since."""
    size = str(sample.image.stat().st_size)
    ids = [sample.id, *(f"{old}/{name_of(sample.id)}".lstrip("/") for old in old_folders)]
    return {digest([id, size])[:12] for id in ids}


def _readable(samples: Sequence[Sample], inspector: Inspector) -> list[tuple[Sample, ImageFacts]]:
    pairs = zip(samples, inspector.images(samples), strict=True)
    return [(sample, image) for sample, image in pairs if isinstance(image, ImageFacts)]


def _move(chosen: list[Sample], splits: Splits, train: str, val: str) -> None:
    keys = {sample.key for sample in chosen}
    rest = [sample for sample in splits.pop(train) if sample.key not in keys]
    splits[train], splits[val] = with_gaps(rest, chosen)
    if not splits[train]:
        del splits[train]


def _leave_out_predictions(splits: Splits, name: str, folder: Folder) -> None:
    if predicted := list(dict.fromkeys(sample.mask for sample in splits[name] if sample.is_predicted)):
        folder.notes.append(f"Left out of '{name}', as they are segkit's own predictions: {first_few(predicted, 3)}")
        splits[name] = [sample for sample in splits[name] if not sample.is_predicted]
    if not splits[name]:
        del splits[name]
