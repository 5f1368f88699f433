"""The keys that were inferred, in a run's config.

They are written out like any other, so that the run is read the same way again. `data.inferred` tells them from those
that the user gave, by a checksum: a key that has been edited or overridden since counts as given.
"""

from segkit.config import DataConfig
from segkit.core.schema import FOLDER_KEYS
from segkit.data.choice import with_keys
from segkit.io.files import digest


def recorded(given: DataConfig, resolved: DataConfig) -> DataConfig:
    """`given` with what was inferred for the keys that it leaves unset."""
    keys = [
        key for key in (*FOLDER_KEYS, "ignore") if getattr(given, key) is None and getattr(resolved, key) is not None
    ]
    if given.classes not in (None, resolved.classes):  # the inferred values go with another list of names
        keys = [key for key in keys if key != "values"]
    checksums = given.inferred | {key: _checksum(resolved, key) for key in keys}
    return with_keys(given, {key: getattr(resolved, key) for key in keys} | {"inferred": checksums})


def as_given(config: DataConfig, keys: tuple[str, ...] = (*FOLDER_KEYS, "ignore")) -> DataConfig:
    """With the inferred ones of these keys unset."""
    unset = [key for key in keys if _is_inferred(config, key)]
    inferred = {key: checksum for key, checksum in config.inferred.items() if key not in keys}
    return with_keys(config, dict.fromkeys(unset) | {"inferred": inferred})


def _is_inferred(config: DataConfig, key: str) -> bool:
    """The migration of an earlier format states the value that it gave a key, in place of a checksum."""
    return config.inferred.get(key) in (_checksum(config, key), f"was {getattr(config, key)}")


def _checksum(config: DataConfig, key: str) -> str:
    return "x" + digest([repr(getattr(config, key))])[:6]  # with a letter, so that YAML never takes it for a number
