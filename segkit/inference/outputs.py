"""The pictures that segkit writes for an input image.

Each carries a comment with a hash of its input's path, and one of all else that it depends on. By the first, a file
is known to be safe to replace. By the second, it is known to be finished.
"""

from dataclasses import dataclass
from pathlib import Path

from segkit.errors import InputError
from segkit.files import digest, stamp
from segkit.images import read_comment


@dataclass(frozen=True)
class Outputs:
    source: Path
    paths: dict[str, Path]
    """By kind."""
    comment: str

    @classmethod
    def of(cls, source: Path, paths: dict[str, Path], settings: str) -> "Outputs":
        version = stamp(source) if source.exists() else ""
        return cls(source, paths, f"segkit {digest([str(source.resolve())])} {digest([settings, version])}")

    def unfinished(self) -> list[str]:
        """The kinds still to be written. A file in the way that was not made from this input is an error."""
        comments = {kind: read_comment(path) for kind, path in self.paths.items() if path.exists()}
        for kind, comment in comments.items():
            if comment.split()[:2] != self.comment.split()[:2]:
                raise InputError(
                    f"{self.paths[kind]} exists and was not made by segkit from {self.source}, so it is not "
                    "overwritten. Choose another --out."
                )
        return [kind for kind in self.paths if comments.get(kind) != self.comment]
