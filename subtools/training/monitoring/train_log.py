"""log/train.csv, with a row for each step, and its copy for TensorBoard."""

import csv
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from subtools.arrays import Array
from subtools.files.atomic import atomic_write
from subtools.system.installation import require
from subtools.training.task import Progress

_DECIMALS = {"lr": 8, "loss": 6, "norm": 4, "seconds": 4, "wait": 4}  # by a name's last word


class TrainLog:
    """The training log, as a context manager: `add` appends a step's row.

    It opens at the step `start`. Rows from there on, which a killed run has left, are taken out.
    """

    def __init__(self, directory: Path, columns: Sequence[str], start: Progress, *, tensorboard: bool) -> None:
        self.path = directory / "train.csv"
        self._position = start.position  # goes on from the log's own count, as epochs change length with the ranks
        with open(self.path if start.position and self.path.exists() else os.devnull, newline="") as stream:
            old = csv.DictReader(stream)
            # A measure that is no longer taken keeps its column.
            self._columns = [*dict.fromkeys([*columns[:-2], *(old.fieldnames or [])[:-2], *columns[-2:]])]
            with atomic_write(self.path) as copy:
                writer = csv.DictWriter(copy, self._columns, extrasaction="ignore", lineterminator="\n")
                writer.writeheader()
                for row in old:
                    is_whole = bool(row.get(columns[-1]))
                    if is_whole and (int(row["epoch"]) - 1, int(row["iter"]) - 1) < (start.epoch, start.iteration):
                        writer.writerow(row)
                        self._position = int(row["position"])
        self._board = _summary_writer(directory, self._position) if tensorboard else None
        self._stream = open(self.path, "a", buffering=1)  # noqa: SIM115

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stream.close()
        if self._board:
            self._board.close()

    def add(self, row: dict[str, float]) -> None:
        self._position += 1
        row = row | {"position": self._position}
        decimals = {name: _DECIMALS.get(name.rpartition("_")[2], 2) for name in row}
        cells = {k: str(v) if isinstance(v, int) else f"{v:.{decimals[k]}f}" for k, v in row.items()}
        self._stream.write(",".join(cells.get(name, "") for name in self._columns) + "\n")
        if self._board:
            for name in row.keys() - {"epoch", "iter", "position"}:
                self._board.add_scalar(name, row[name], row["position"])

    def add_picture(self, name: str, epoch: int, picture: Array) -> None:
        from PIL import Image

        with atomic_write(self.path.parent / name / f"{epoch}.png", binary=True) as stream:
            Image.fromarray(picture).save(stream, "PNG")
        if self._board:
            self._board.add_image(name, picture, self._position, dataformats="HW")


def _summary_writer(directory: Path, position: int) -> Any:
    require("train.tensorboard", "tensorboard")
    from torch.utils.tensorboard import SummaryWriter

    return SummaryWriter(str(directory / "tensorboard"), purge_step=position + 1)
