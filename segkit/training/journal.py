"""A run's metrics as they are made: metrics.jsonl, and TensorBoard if it is asked for."""

from typing import Any

from segkit.core.errors import InputError
from segkit.io.runs import Run


class Journal:
    def __init__(self, run: Run, step: int, tensorboard: bool) -> None:
        """Opens the record as it stood at `step`."""
        self.run = run
        self.last_step = run.rewind_metrics(step)
        validated = (record for record in run.read_metrics() if record.get("miou") is not None)
        self.best = max(validated, key=lambda record: record["miou"], default=None)
        self.board = None
        if tensorboard:
            try:
                from torch.utils.tensorboard import SummaryWriter
            except ImportError:
                raise InputError("train.tensorboard needs TensorBoard. Run `pip install tensorboard`.") from None
            self.board = SummaryWriter(str(run.folder / "tensorboard"), purge_step=self.last_step + 1)

    def is_best(self, record: dict[str, Any]) -> bool:
        return record.get("miou") is not None and (self.best is None or record["miou"] > self.best["miou"])

    def write(self, record: dict[str, Any]) -> None:
        self.run.append_metrics(record)
        self.best = record if self.is_best(record) else self.best
        for name, value in record.items():
            if self.board and isinstance(value, float):
                self.board.add_scalar(name, value, record["step"])

    def close(self) -> None:
        if self.board:
            self.board.close()
