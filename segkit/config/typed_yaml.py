"""YAML as people type it: `1e-4` is a number, `no` and `007` are words, and a repeated key is a mistake."""

import re
from dataclasses import dataclass
from typing import Any

import yaml

from segkit.core.errors import InputError

MAX_BYTES = 1 << 20
MAX_DEPTH = 20
MAX_KEY_DOTS = 10
"""In a recipe, each dot of a key is one more level."""
MAX_ALIASED_CHARACTERS = 200_000
"""How much text aliases may stand for in all. Aliases of aliases multiply, so a few lines can stand for gigabytes."""

_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]*)",
    "float": r"[-+]?((\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]?\d+)",
}
_CLASS_NAME_KEYS = ("classes", "ignore", "unscored", "names")


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: Any = {  # noqa: RUF012
        None: [(f"tag:yaml.org,2002:{tag}", re.compile(f"(?:{form})$")) for tag, form in _SCALARS.items()]
    }

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError, TypeError):  # `!!int x`, or thousands of digits
            problem = f"the value is not a valid {node.tag.rpartition(':')[2]}"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from None

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = {}
        for key, value in node.value:
            name = self.construct_scalar(key)
            if name.count(".") > MAX_KEY_DOTS:
                raise _over_limit(f"the key has over {MAX_KEY_DOTS} dots", key)
            if name in mapping:
                raise yaml.MarkedYAMLError(problem=f"the key '{name}' is repeated", problem_mark=key.start_mark)
            mapping[name] = self.construct_value(name, value)
        return mapping

    def construct_value(self, key: str, node: yaml.Node) -> Any:
        if key.rpartition(".")[2] in _CLASS_NAME_KEYS and isinstance(node, yaml.SequenceNode):
            for item in node.value:  # a class may be called null, or true
                if item.tag.endswith((":null", ":bool", ":float")):
                    item.tag = self.DEFAULT_SCALAR_TAG
        return self.construct_object(node, deep=True)


class _Dumper(yaml.SafeDumper):
    def represent_list(self, data: Any) -> yaml.SequenceNode:
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=True)


_Dumper.add_representer(list, _Dumper.represent_list)
# So that a word such as "1e3" is quoted, and read back as a word.
_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(f"(?:{_SCALARS['float']})$"), None)


@dataclass
class _Extent:
    """Of a value with its aliases written out."""

    anchor: str | None = None
    characters: int = 1
    depth: int = 0


def _check_limits(text: str | bytes) -> None:
    """Measure the document from the parser's events, which needs no recursion and expands no alias."""
    anchors: dict[str | None, _Extent] = {}
    open_collections = [_Extent()]
    aliased_characters = 0
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append(_Extent(event.anchor))
            _check_depth(len(open_collections), event)
            continue
        if isinstance(event, yaml.CollectionEndEvent):
            value = open_collections.pop()
        elif isinstance(event, yaml.ScalarEvent):
            value = _Extent(event.anchor, characters=len(event.value) + 1)
        elif isinstance(event, yaml.AliasEvent):
            value = anchors.get(event.anchor, _Extent())  # the loader refuses an unknown or circular alias
            aliased_characters += value.characters
            if aliased_characters > MAX_ALIASED_CHARACTERS:
                raise _over_limit(f"its aliases (*name) repeat over {MAX_ALIASED_CHARACTERS:,} characters", event)
        else:
            continue
        _check_depth(len(open_collections) + value.depth, event)
        anchors[value.anchor] = value
        parent = open_collections[-1]
        parent.characters += value.characters
        parent.depth = max(parent.depth, value.depth + 1)


def _check_depth(depth: int, event: yaml.Event) -> None:
    if depth > MAX_DEPTH:
        raise _over_limit(f"it is nested over {MAX_DEPTH} levels deep", event)


def _over_limit(cause: str, place: Any) -> yaml.MarkedYAMLError:
    """`place` is an event or a node."""
    return yaml.MarkedYAMLError(problem=f"{cause}, which is the limit", problem_mark=place.start_mark)


def read_yaml(text: str | bytes, source: object, key: str = "") -> Any:
    """A document, or the value of `key` alone."""
    if len(text) > MAX_BYTES:
        raise InputError(
            f"{source} is over the limit of {MAX_BYTES >> 20} MB for YAML. Check that it is the right file."
        )
    if key.count(".") > MAX_KEY_DOTS:
        raise InputError(f"{source}: the key has over {MAX_KEY_DOTS} dots. Write one such as train.steps.")
    try:
        _check_limits(text)
        node = yaml.compose(text, _Loader)
        return node and _Loader("").construct_value(key, node)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{source}{line}: {error.problem}. Correct the YAML there.") from None
    except yaml.YAMLError:
        raise InputError(f"{source} is not YAML text. Save it as plain text, in UTF-8.") from None


def write_yaml(tree: Any) -> str:
    return yaml.dump(tree, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)
