"""YAML as people type it: `1e-4` is a number, `no` and `007` are words, and a repeated key is a mistake."""

import re
from typing import Any

import yaml

from segkit.errors import InputError

MAX_BYTES = 1 << 20

_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]*)",
    "float": r"[-+]?((\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]?\d+)",
}
_CLASS_NAME_KEYS = ("classes", "ignore", "unscored")


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: Any = {  # noqa: RUF012
        None: [(f"tag:yaml.org,2002:{tag}", re.compile(f"(?:{form})$")) for tag, form in _SCALARS.items()]
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = {}
        for key, value in node.value:
            name = self.construct_scalar(key)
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


def read_yaml(text: str | bytes, source: object, key: str = "") -> Any:
    """A document, or the value of `key` alone."""
    if len(text) > MAX_BYTES:
        raise InputError(f"{source} is over {MAX_BYTES >> 20} MB, so it is not a recipe. Give a YAML recipe.")
    try:
        node = yaml.compose(text, _Loader)
        return node and _Loader("").construct_value(key, node)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{source}{line}: {error.problem}. Correct the YAML there.") from None
    except yaml.YAMLError:
        raise InputError(f"{source} is not YAML text. Give a recipe saved as UTF-8.") from None


def write_yaml(tree: Any) -> str:
    return yaml.dump(tree, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)
