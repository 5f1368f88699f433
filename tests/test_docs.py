"""The manual: its links, its commands, its notebook, and the reference that is made from the docstrings."""

import base64
import io
import re
import runpy
import shlex
from collections import Counter
from itertools import pairwise
from pathlib import Path

import nbformat
import numpy as np
import pytest
import yaml
from markdown_it import MarkdownIt
from nbclient import NotebookClient
from PIL import Image

import segkit
from segkit.cli.arguments import parse

ROOT = Path(__file__).parents[1]
NOTEBOOK = ROOT / "examples/tutorial.ipynb"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "datasets/README.md", NOTEBOOK])


def tokens_of(page):
    if page == NOTEBOOK:
        text = "\n\n".join(cell.source for cell in nbformat.read(page, 4).cells if cell.cell_type == "markdown")
    else:
        text = page.read_text("utf-8")
    return MarkdownIt().enable("table").parse(text)


def links_in(page):
    inline = [child for token in tokens_of(page) for child in token.children or ()]
    targets = [token.attrGet("href") or token.attrGet("src") for token in inline]
    return [target for target in targets if target and "://" not in target]


def anchors_in(page):
    """As GitHub makes them: lower case, without punctuation, and numbered if they repeat."""
    tokens, counts = tokens_of(page), Counter()
    for opening, heading in pairwise(tokens):
        if opening.type == "heading_open":
            text = "".join(child.content for child in heading.children)
            anchor = re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")
            yield f"{anchor}-{counts[anchor]}" if counts[anchor] else anchor
            counts[anchor] += 1


def test_every_link_leads_to_a_file_and_a_heading():
    anchors = {page: set(anchors_in(page)) for page in PAGES}
    broken, reached = [], set()
    for page in PAGES:
        for link in links_in(page):
            path, _, anchor = link.partition("#")
            target = (page.parent / path).resolve() if path else page
            reached.add(target)
            if not target.exists() or (anchor and anchor not in anchors.get(target, ())):
                broken.append(f"{page.name}: {link}")
    assert not broken, "\n".join(broken)
    assert {*ROOT.glob("docs/*.*"), *ROOT.glob("docs/pictures/*")} - reached == set(), "nothing links to these"


def test_every_command_in_the_manual_is_one_that_segkit_takes():
    blocks = [token.content for page in PAGES for token in tokens_of(page) if token.info == "sh"]
    lines = "".join(blocks).replace("\\\n", " ").splitlines()
    commands = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("segkit ")]
    assert len(commands) > 30
    for words in commands:
        arguments = parse(words)  # exits on an unknown option
        if arguments.command in ("train", "check") and arguments.recipe == "custom":
            segkit.load_config(arguments.recipe, arguments.overrides)  # raises on an unknown key


@pytest.fixture(scope="module")
def reference():
    return runpy.run_path(str(ROOT / "tools/make_api_reference.py"))


def test_the_api_reference_is_up_to_date(reference):
    page = (ROOT / "docs/api.md").read_text("utf-8")
    assert page == reference["api_reference"](), "run: python tools/make_api_reference.py"
    assert [name for name in segkit.__all__ if f"### `segkit.{name}`" not in page] == []


def test_the_reference_keeps_all_of_a_docstring(reference):
    docstring = (
        "Add.\n\nArgs:\n    a: One, or\n        else: x|y.\n    **more: The rest.\n\nReturns:\n    The\n    sum."
    )
    table = "| Argument | Meaning |\n|---|---|\n| `a` | One, or else: x\\|y. |\n| `**more` | The rest. |"
    assert reference["as_markdown"](docstring) == f"Add.\n\n{table}\n\n**Returns:** The sum."


def test_the_citation_is_of_this_version():
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text("utf-8"))["version"] == segkit.__version__


def test_the_notebook_learns_and_shows_its_prediction_as_a_picture(tmp_path, monkeypatch):
    notebook = nbformat.read(NOTEBOOK, 4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs or cell.execution_count for cell in cells), "clear the outputs before committing"
    for name in ("TMPDIR", "IPYTHONDIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": NOTEBOOK.parent}}).execute()

    printed = "".join(output.get("text", "") for cell in cells for output in cell.outputs)
    assert float(re.search(r"mIoU   ([\d.]+)", printed)[1]) > 0.5  # calling everything a field gives 0.15
    assert float(re.search(r"same class on ([\d.]+)%", printed)[1]) > 99

    def picture_of(call):
        (cell,) = [cell for cell in cells if call in cell.source]
        return np.asarray(Image.open(io.BytesIO(base64.b64decode(cell.outputs[-1].data["image/png"]))).convert("RGB"))

    # The overlay is half the photo and half the classes' colours, so the true mask tells what it should show.
    village = runpy.run_path(str(ROOT / "tools/draw_villages.py"))["Village"](20)
    expected = Image.fromarray(village.image() // 2 + village.color_mask() // 2)
    shown = picture_of("mask = model.predict")
    width = shown.shape[1]
    difference = np.abs(shown[: width * 3 // 4].astype(int) - np.asarray(expected.resize((width, width * 3 // 4))))
    assert (difference.max(2) < 20).mean() > 0.85
    assert picture_of("model.attention").shape[1] > width
