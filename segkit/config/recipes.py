"""From a recipe's name or path, its bases and `key=value` overrides, to a `Config`."""

import copy
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from segkit.config.moved import relocated
from segkit.config.typed_yaml import MAX_BYTES, read_yaml, write_yaml
from segkit.core.errors import InputError, suggest
from segkit.core.formats import migrate_config, require_known_version
from segkit.core.schema import AUTO_KEYS, Config, Section

Tree = dict[str, Any]
Overrides = Sequence[str] | Mapping[str, Any]

MAX_BASES_DEEP = 50
RUN_HEADING = "# segkit run, format "
PATH_KEYS = (
    *("data.root", "data.class_list", "data.images", "data.masks", "data.groups"),
    *("data.unlabelled", "teacher.model"),
)
"""In an override, their values are taken as they are typed, and not as YAML."""

_PACKAGE = Path(__file__).parents[1]
# A wheel holds the recipes inside the package; a checkout keeps them beside it.
_SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def shipped_recipes() -> dict[str, Path]:
    """The recipes by name. Files that start with `_` serve only as bases."""
    paths = sorted(_SHIPPED.rglob("[!_]*.yaml"))
    return {path.relative_to(_SHIPPED).with_suffix("").as_posix(): path for path in paths}


def load_config(recipe: str | os.PathLike[str], overrides: Overrides = ()) -> Config:
    """Make a checked, frozen config: the defaults, then a recipe's bases, the recipe, and the overrides.

    Args:
        recipe: A name that `segkit recipes` lists, a YAML file, or a run folder.
        overrides: Such as `["train.steps=500"]`, or `{"train.steps": 500}`.
    """
    path = _locate(os.fspath(recipe), Path())
    name = next((name for name, shipped in shipped_recipes().items() if shipped == path), path.stem)
    tree = _merge({"name": name}, _read_with_bases(path.resolve(), (), {}))
    return parse_config(_merge(tree, _read_overrides(overrides)), recipe)


def override(config: Config, overrides: Overrides) -> Config:
    return parse_config(_merge(_as_tree(config, exclude_unset=True), _read_overrides(overrides)), config.name)


def parse_config(tree: Tree, source: object) -> Config:
    tree = copy.deepcopy(tree)
    auto = []
    for section, name in (key.split(".") for key in AUTO_KEYS):
        if isinstance(tree.get(section), dict) and tree[section].get(name) == "auto":
            del tree[section][name]
            auto.append(f"{section}.{name}")
    try:
        return Config.model_validate({**tree, "auto": auto})
    except ValidationError as error:
        problems = {_key_at(detail["loc"]): detail for detail in error.errors()}
        raise InputError("\n".join(f"{source}: {_explain(*problem)}" for problem in problems.items())) from None


def dump_config(config: Config) -> str:
    return write_yaml(_as_tree(config, mode="json"))


def _as_tree(config: Config, **options: Any) -> Tree:
    return _merge(config.model_dump(exclude={"auto"}, **options), dict.fromkeys(config.auto, "auto"))


def differences(old: Config, new: Config) -> dict[str, tuple[Any, Any]]:
    before, after = flatten(old), flatten(new)
    return {key: (before[key], after[key]) for key in _KEYS if before[key] != after[key]}


def flatten(section: Section) -> Tree:
    """Every value by its dotted key."""
    flat: Tree = {}
    for name, value in section:
        if isinstance(value, Section):
            flat |= {f"{name}.{key}": inner for key, inner in flatten(value).items()}
        else:
            flat[name] = value
    return flat


_KEYS = [key for key in flatten(Config()) if key != "auto"]


def _key_at(location: tuple[int | str, ...]) -> str:
    in_section = any(key.startswith(f"{location[0]}.") for key in _KEYS)
    return ".".join(map(str, location[: 2 if in_section else 1]))


def _explain(key: str, detail: Mapping[str, Any]) -> str:
    if detail["type"] == "extra_forbidden":
        if isinstance(detail["input"], dict) and detail["input"]:
            key = f"{key}.{next(iter(detail['input']))}"
        misplaced = [known for known in _KEYS if known.split(".")[-1] == key.split(".")[-1]]
        return f"unknown key '{key}'. {suggest(key, misplaced or _KEYS)}"
    if detail["type"] == "value_error":
        return f"{key}: {detail['ctx']['error']}."
    if detail["type"] == "model_type":
        return f"'{key}' is a section, not a value. Set one of its keys. {suggest(key + '.', _KEYS)}"
    return f"{key} cannot be {detail['input']!r}. {detail['msg']}."


def _locate(recipe: str, beside: Path) -> Path:
    path = beside / Path(recipe).expanduser()
    shipped = _SHIPPED / f"{recipe.removesuffix('.yaml')}.yaml"
    for candidate in (path, shipped, path / "config.yaml"):
        if candidate.is_file():
            return candidate
    raise InputError(f"'{recipe}' is neither a file nor a shipped recipe. {suggest(recipe, shipped_recipes())}")


def _read_with_bases(path: Path, children: tuple[Path, ...], done: dict[Path, Tree]) -> Tree:
    """`done` has the files read so far. A few that each name the next many times would otherwise take hours."""
    if path in done:
        return done[path]
    if len(children) > MAX_BASES_DEEP:
        raise InputError(f"{children[0]} has bases over {MAX_BASES_DEEP} deep, which is the limit. Merge some of them.")
    if path in children:
        raise InputError(f"{path} is its own base. Remove the 'base:' line of {children[-1]}.")
    with path.open("rb") as file:
        text = file.read(MAX_BYTES + 1)
    written = read_yaml(text, path)
    if not isinstance(written, dict):
        raise InputError(f"{path} holds no 'key: value' lines. `segkit recipes demo` prints an example.")
    bases = written.pop("base", None) or []
    tree: Tree = {}
    for base in bases if isinstance(bases, list) else [bases]:
        tree = _merge(tree, _read_with_bases(_locate(str(base), path.parent).resolve(), (*children, path), done))
    version = run_format(text, path)
    done[path] = _merge(tree, _of_a_run(written, version, path) if version else written)
    return done[path]


def run_format(text: bytes, source: Path) -> int | None:
    """The version in the first line of a run's config, or None for any other recipe."""
    heading = re.match(rf"{RUN_HEADING}(\d+)", text[:100].decode("utf-8-sig", "replace"))
    if heading:
        require_known_version(int(heading[1]), source)
    return int(heading[1]) if heading else None


def _of_a_run(tree: Tree, version: int, path: Path) -> Tree:
    """A run's config as it applies now: its data may have moved with it."""
    tree = _merge({}, migrate_config(tree, version))
    for section, keys in tree.items():
        for key in (f"{section}.{name}" for name in keys) if isinstance(keys, dict) else [section]:
            if key not in _KEYS:
                raise InputError(
                    f"{path} has the key '{key}', probably from a later segkit. Upgrade segkit to use this run's "
                    f"config. If you typed the key yourself, correct it. {suggest(key, _KEYS)}"
                )
    data = tree.get("data", {})
    for key in ("root", "class_list", "unlabelled"):
        if isinstance(data.get(key), str):
            data[key] = str(relocated(Path(data[key]), path))
    return tree


def _read_overrides(overrides: Overrides) -> Tree:
    if isinstance(overrides, Mapping):
        return _merge({}, overrides)
    tree: Tree = {}
    for text in [overrides] if isinstance(overrides, str) else overrides:
        if not isinstance(text, str):
            raise InputError("Overrides are words such as train.steps=1000. A dataset goes in as data=.")
        key, equals, value = (part.strip() for part in text.partition("="))
        if not (key and equals):
            raise InputError(f"'{text}' is not an override. Write key=value, such as train.steps=1000.")
        # A folder may be named anything: "2024", "[old] data", "set #2".
        is_path = key in PATH_KEYS and value != "null" and (key, value.lower()) != ("data.unlabelled", "false")
        tree = _merge(tree, {key: value if is_path else read_yaml(value, f"'{text}'", key)})
    return tree


def _merge(below: Tree, above: Mapping[str, Any]) -> Tree:
    """`above` laid over `below`, section by section. A dotted key reaches into a section."""
    merged = dict(below)
    for dotted, value in above.items():
        key, _, rest = dotted.partition(".")
        value = {rest: value} if rest else value
        if isinstance(value, dict) and value:
            value = _merge(merged[key] if isinstance(merged.get(key), dict) else {}, value)
        elif value in (None, {}) and key in Config.model_fields and key not in _KEYS:
            continue  # a section whose keys are all commented out
        merged[key] = value
    return merged
