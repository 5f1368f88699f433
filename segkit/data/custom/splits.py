"""Making sure that a user's folder has a training and a validation split."""

from segkit.config import DataConfig
from segkit.data.custom.folders import split_name
from segkit.data.sample import Sample
from segkit.errors import InputError, some
from segkit.files import digest

MOST_HELD_OUT = 500


def settle_splits(
    splits: dict[str, list[Sample]], config: DataConfig, recorded: tuple[str, ...] | None
) -> tuple[tuple[str, ...], list[str]]:
    """Complete `splits`, in which "" holds the samples of no split. Returns the held-out images' marks, and notes.

    `recorded` is None for training. For a trained model it is what its run held out, which may be nothing.
    """
    train, val = split_name(config.train_split), split_name(config.val_split)
    if "" in splits:
        if train in splits:
            outside = some([sample.image for sample in splits[""]], 3)
            raise InputError(f"There is a '{train}' split, and also images in no split: {outside}. Move them into one.")
        splits[train] = splits.pop("")
    labelled = [name for name, samples in splits.items() if samples[0].mask]
    if recorded is None and train not in splits:
        if len(labelled) > 1:
            raise InputError(f"There is no '{train}' split, only {some(labelled)}. Choose with data.train_split.")
        splits[train] = splits.pop(labelled[0])
    if val in splits:
        return (), []
    if recorded is None:
        return _hold_out(splits, train, val, config)

    marks = set(recorded)
    same = [sample for sample in splits.get(train, []) if _mark(sample) in marks]
    if 2 * len(same) > len(recorded):  # it is the model's own data, perhaps with images added or removed since
        _move(same, splits, train, val)
        return recorded, [f"The {len(same):,} images that the run held out stand for '{val}'."]
    stand_in = "test" if "test" in labelled else labelled[0]
    splits[val] = splits[stand_in]
    return (), [f"There is no '{val}' split, so all {len(splits[val]):,} images of '{stand_in}' stand for it."]


def _hold_out(
    splits: dict[str, list[Sample]], train: str, val: str, config: DataConfig
) -> tuple[tuple[str, ...], list[str]]:
    pool = splits[train]
    if len(pool) == 1:
        splits[val] = pool
        return (), ["With a single image, validation uses the training image, and its score means little."]
    share = config.val_share or min(0.2 if len(pool) < 100 else 0.1, MOST_HELD_OUT / len(pool))
    # By the file's own name, so that the same images are held out however the folders are arranged.
    shuffled = sorted(pool, key=lambda sample: digest([str(config.split_seed), sample.image.stem]))
    chosen = shuffled[: min(max(round(share * len(pool)), 1), len(pool) - 1)]
    _move(chosen, splits, train, val)
    note = f"There is no validation split, so {len(chosen):,} images are held out (data.val_share={share:.2g})."
    return tuple(map(_mark, splits[val])), [note]


def _move(chosen: list[Sample], splits: dict[str, list[Sample]], train: str, val: str) -> None:
    ids, pool = {sample.id for sample in chosen}, splits.pop(train)
    for sample in pool:
        splits.setdefault(val if sample.id in ids else train, []).append(sample)


def _mark(sample: Sample) -> str:
    """Tells an image from another folder's of the same name, and gives away neither name."""
    return digest([sample.id, str(sample.image.is_file() and sample.image.stat().st_size)])[:12]
