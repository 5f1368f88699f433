"""The folder of a cross-validation: a run for each fold, and a file that stands for them all as a model."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from segkit.core.errors import InputError
from segkit.core.formats import require_known_version
from segkit.io.files import write_atomically
from segkit.io.runs import Run

FILE_NAME = "folds.json"
VERSION = 1


class Record(BaseModel):
    version: int
    folds: int = Field(ge=2, le=100)
    init: str = ""
    """A hash of the weights that every fold starts from, if there are any."""
    weights: list[str] = []
    """Once all folds are finished, a hash of each one's. So this file changes whenever the model does."""


@dataclass(frozen=True)
class Folds:
    folder: Path

    @classmethod
    def of_file(cls, model_file: Path) -> "Folds | None":
        return cls(model_file.parent) if model_file.name == FILE_NAME else None

    @property
    def file(self) -> Path:
        return self.folder / FILE_NAME

    def run(self, number: int) -> Run:
        """Folds count from 1."""
        return Run(self.folder / f"fold-{number}")

    def read(self) -> Record:
        try:
            record = Record.model_validate_json(self.file.read_bytes())
        except ValidationError:
            raise InputError(
                f"{self.file} is damaged, or is not segkit's. Restore it, or give another folder."
            ) from None
        require_known_version(record.version, self.file, VERSION)
        return record

    def write(self, record: Record) -> None:
        write_atomically(self.file, record.model_dump_json(indent=1).encode())

    def weights(self) -> list[Path]:
        """Each fold's last weights. Its best were picked on its held-out images, which would flatter their score."""
        record = self.read()
        paths = [self.run(number).last for number in range(1, record.folds + 1)]
        if not (record.weights and all(path.is_file() for path in paths)):
            raise InputError(
                f"Not all {record.folds} folds in {self.folder} are finished. Repeat the command that trained them "
                f"with --resume --out {self.folder}, or give one fold's folder."
            )
        return paths


def require_one_model(model_file: Path) -> Path:
    """For what cannot work with the mean of several models."""
    if folds := Folds.of_file(model_file):
        raise InputError(
            f"{folds.folder} holds a model for each fold, and this needs a single one. Give one of them, such as "
            f"{folds.run(1).folder}, or train a small model on their mean with --teacher {folds.folder}."
        )
    return model_file
