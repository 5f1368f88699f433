"""review.html: one file that needs no network and no scripts."""

import base64
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from segkit import __version__
from segkit.core.labels import IGNORE
from segkit.review.pictures import pictures_of_pick, pictures_of_suspect
from segkit.review.ranking import Rankings, Subject

FEWEST_SUSPECTS, MOST_SUSPECTS = 6, 30
FEWEST_PICKS, MOST_PICKS = 6, 40
"""How many of each get pictures."""
ROWS = 300
"""How many more of each are listed."""


def render_page(
    model: str, subject: Subject, rankings: Rankings, drafts: dict[str, Path], fixes: dict[str, Path]
) -> bytes:
    """`drafts` and `fixes` are what `write_drafts` returned."""
    root, labels = subject.root, subject.dataset.labels
    flagged = sum(suspect.suspicion.stands_out for suspect in rankings.suspects)
    suspects = rankings.suspects[: min(max(flagged, FEWEST_SUSPECTS), MOST_SUSPECTS)]
    picks = rankings.picks[: min(max(len(drafts), FEWEST_PICKS), MOST_PICKS)]

    def short(path: Path | str) -> str:
        return str(path).removeprefix(str(root / "_")[:-1])

    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters.update(short=short, embedded=_embedded)
    page = environment.from_string(Path(__file__).with_name("review.html").read_text("utf-8")).render(
        version=__version__,
        model=model,
        root=root,
        takes_corrections=subject.config.data.format == "custom",
        names=dict(enumerate(labels.names)) | {IGNORE: "(ignored)"},
        colors=dict(enumerate(labels.colors)) | {IGNORE: (255, 255, 255)},
        rankings=rankings,
        flagged=flagged,
        rows=ROWS,
        suspects=[
            (one, pictures_of_suspect(one.sample, rankings.examiner, one.suspicion.by_probe)) for one in suspects
        ],
        picks=[(one, pictures_of_pick(one.sample, subject.viewer)) for one in picks],
        drafts=drafts,
        fixes=fixes,
        drafts_folder=_folder_of(drafts),
        fixes_folder=_folder_of(fixes),
    )
    return page.encode(errors="replace")


def _folder_of(copies: dict[str, Path]) -> Path | None:
    return next((path.parents[1] for path in copies.values()), None)


def _embedded(jpeg: bytes) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
