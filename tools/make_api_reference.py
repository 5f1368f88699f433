"""Write docs/api.md from the docstrings: `python tools/make_api_reference.py`.

It reads the source text and imports nothing, so the page is the same with every version of Python and of the libraries.
"""

import ast
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs/api.md"
LINE_LENGTH = 100
RESULTS = [
    ("segkit.inference", "Predictor"),
    ("segkit.views.notebook", "Mask"),
    ("segkit.views.attention", "Attention"),
]
"""What the public functions return. Users do not construct these."""
INTERNAL_METHODS = {"classes_of_batch", "is_too_large", "start_constant", "test_size"}
"""Other modules of segkit call these, but users have no need to."""

INTRODUCTION = """\
# Python API

<!-- Made from the docstrings by tools/make_api_reference.py. Edit those, and run it again. -->

Look up a function's arguments here. For whole examples, see [the notebook](../examples/tutorial.ipynb) and
[Your own parts](extending.md).

```python
import segkit

run = segkit.train(segkit.load_config("custom", ["data.root=photos"]), "runs/mine")
print(segkit.evaluate(run)["miou"])
mask = segkit.load(run).predict("street.png")
```

In the shapes of arrays, B is the batch size, C the channels, K the classes, and H and W the height and width."""

_SECTION = re.compile(r"^(Args|Attributes|Returns|Raises):\n((?:    .*\n?)+)", re.MULTILINE)
_ENTRY = re.compile(r"^([*\w, ]+): (.*(?:\n    .*)*)", re.MULTILINE)


class Definition(NamedTuple):
    node: ast.FunctionDef | ast.ClassDef
    source: str
    """The text of its module."""


def source_of(module: str) -> str:
    path = ROOT.joinpath(*module.split("."))
    return (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text("utf-8")


def exported_by(module: str) -> list[str]:
    for node in ast.parse(source_of(module)).body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
            return sorted(ast.literal_eval(node.value), key=str.lower)
    raise LookupError(f"{module} has no __all__")


def find(module: str, name: str) -> Definition:
    """Where a module's name is defined, through any number of imports."""
    source = source_of(module)
    tree = ast.parse(source)
    for node in reversed(tree.body):  # the implementation comes after its overloads
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name == name:
            return Definition(node, source)
    for statement in ast.walk(tree):
        if isinstance(statement, ast.ImportFrom) and name in (alias.name for alias in statement.names):
            return find(statement.module or "", name)
    raise LookupError(f"{module} has no {name}")


def signature(name: str, function: ast.FunctionDef, source: str) -> str:
    """With the defaults as the source writes them. The docstring tells the types, whose aliases would not."""

    def parameter(argument: ast.arg, default: ast.expr | None) -> str:
        return f"{argument.arg}={ast.get_source_segment(source, default)}" if default else argument.arg

    arguments = function.args
    positional = arguments.posonlyargs + arguments.args
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    parameters = [text for text in map(parameter, positional, defaults) if text not in ("self", "cls")]
    if arguments.vararg or arguments.kwonlyargs:
        parameters.append(f"*{arguments.vararg.arg if arguments.vararg else ''}")
    parameters += map(parameter, arguments.kwonlyargs, arguments.kw_defaults)
    if arguments.kwarg:
        parameters.append(f"**{arguments.kwarg.arg}")
    line = f"{name}({', '.join(parameters)})"
    if len(line) > LINE_LENGTH:
        line = "\n".join([f"{name}(", *(f"    {text}," for text in parameters), ")"])
    return f"```python\n{line}\n```"


def table(header: str, rows: list[tuple[str, str]]) -> str:
    lines = [f"| {header} | Meaning |", "|---|---|"]
    for name, meaning in rows:
        cell = " ".join(meaning.split()).replace("|", r"\|")
        lines.append(f"| `{name}` | {cell} |")
    return "\n".join(lines)


def as_markdown(docstring: str) -> str:
    """Google-style sections become tables and paragraphs. The rest is Markdown already."""

    def section(match: re.Match[str]) -> str:
        title, body = match[1], textwrap.dedent(match[2])
        if title in ("Args", "Attributes"):
            return table("Argument" if title == "Args" else "Attribute", _ENTRY.findall(body)) + "\n"
        return f"**{title}:** {' '.join(body.split())}\n"

    return _SECTION.sub(section, docstring).strip()


def documented_fields(node: ast.ClassDef) -> Iterator[tuple[str, str]]:
    """The fields of a dataclass that have a string below them."""
    for field, after in zip(node.body, node.body[1:], strict=False):
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr):
            yield ast.unparse(field.target), ast.literal_eval(after.value)


def describe(title: str, definition: Definition, shows_constructor: bool = True) -> Iterator[str]:
    """The paragraphs about one function or class."""
    node, source = definition
    docstring = ast.get_docstring(node) or ""
    yield f"### `{title}`"
    if isinstance(node, ast.FunctionDef):
        yield signature(title, node, source)
        yield as_markdown(docstring)
        return

    methods = {method.name: method for method in node.body if isinstance(method, ast.FunctionDef)}
    if shows_constructor and "__init__" in methods:
        yield signature(node.name, methods["__init__"], source)
    yield as_markdown(docstring)
    if fields := list(documented_fields(node)):
        yield table("Attribute", fields)
    for name, method in methods.items():
        is_public = not name.startswith("_") and name not in INTERNAL_METHODS
        if is_public and (text := ast.get_docstring(method)):
            yield f"#### `{node.name}.{name}`"
            yield signature(name, method, source)
            yield as_markdown(text)


def api_reference() -> str:
    sections = {
        "Functions and errors": {f"segkit.{name}": find("segkit", name) for name in exported_by("segkit")},
        "A loaded model and its results": {name: find(module, name) for module, name in RESULTS},
        "Attention blocks": {
            f"segkit.attention.{name}": find("segkit.attention", name) for name in exported_by("segkit.attention")
        },
    }
    contents, body = ["| Section | Names |", "|---|---|"], []
    for heading, definitions in sections.items():
        links = [f"[`{title.rpartition('.')[2]}`](#{title.replace('.', '').lower()})" for title in definitions]
        contents.append(f"| {heading} | {', '.join(links)} |")
        body.append(f"## {heading}")
        for title, definition in definitions.items():
            body += filter(None, describe(title, definition, shows_constructor=title.startswith("segkit.")))
    return "\n\n".join([INTRODUCTION, "\n".join(contents), *body]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(api_reference(), "utf-8")
