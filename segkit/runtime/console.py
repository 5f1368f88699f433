"""Messages and progress. Both go to standard error, so that standard output holds only results."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

from rich.box import SIMPLE_HEAD
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.table import Column, Table

SECONDS_BETWEEN_LINES = 10

# Without markup, a class or file named "[bold]" is shown as it is.
_messages = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def speaks() -> bool:
    """Whether this is the first, or only, process."""
    return os.environ.get("RANK", "0") == "0"


def say(message: str) -> None:
    """Tell the user something, once however many processes run."""
    if speaks():
        _messages.print(message)


def duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def percent(score: float | None) -> str:
    return "-" if score is None else f"{100 * score:.2f}"


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> str:
    columns = [Column(name, justify="left" if i < text_columns else "right") for i, name in enumerate(header)]
    table = Table(*columns, box=SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    console = Console(markup=False, emoji=False, color_system=None, width=400)
    with console.capture() as capture:
        console.print(table)
    return "\n".join(line.rstrip() for line in capture.get().splitlines())


@contextmanager
def progress(
    title: str, total: int | None, unit: str = "images", done: int = 0, work: Callable[[int], float] = float
) -> Iterator[Callable[..., None]]:
    """A bar on a terminal, and a plain line now and then elsewhere. Yields `advance(note="", count=1)`.

    `total` is None if it is not known. Where items differ in cost, `work` gives that of the first n.
    """
    on_terminal = sys.stderr.isatty()
    text = TextColumn("{task.fields[status]}", markup=False)
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        *(BarColumn(bar_width=20), MofNCompleteColumn(), text),
        console=_messages,
        transient=True,
        refresh_per_second=2,
        redirect_stdout=False,
        disable=not (on_terminal and speaks()),
    )
    task = bar.add_task(title, total=total, completed=done, status="")
    first = done
    started = last_line = time.monotonic()

    def advance(note: str = "", count: int = 1) -> None:
        nonlocal done, last_line
        done += count
        now = time.monotonic()
        spent = max(now - started, 1e-9)
        status = f"{note}  {(done - first) / spent:.2f} {unit}/s".lstrip()
        if total is not None:
            left = spent * max(work(total) - work(done), 0) / (work(done) - work(first))
            status += f"  {duration(left)} left"
        if on_terminal:
            bar.update(task, completed=done, status=status)
        elif now - last_line >= SECONDS_BETWEEN_LINES or (note and done == total):
            say(f"{title} {done}/{total or '?'}  {status}")
            last_line = now

    if bar.disable:
        yield advance
    else:
        with bar:
            yield advance
