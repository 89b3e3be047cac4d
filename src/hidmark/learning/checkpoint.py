"""Saving a long fit as it goes, so that it resumes to the same result."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from hidmark.errors import FormatError, HMMError
from hidmark.io import model_file
from hidmark.learning.em import Run
from hidmark.models.base import Model
from hidmark.runtime import progress
from hidmark.runtime.files import PathLike
from hidmark.values import Value, storable

SECONDS_BETWEEN_SAVES = 5.0
_OPENING = b'{"format":"hidmark","version":%d,"kind":"checkpoint"' % model_file.FORMAT_VERSION


@storable("checkpoint")
@dataclass(frozen=True, eq=False)
class Saved(Value):
    request: str
    model: Model
    history: list[float]
    memory: dict[str, Any]

    def __post_init__(self) -> None:
        is_sound = all(isinstance(number, int | float) for number in self.history)
        is_sound &= all(np.asarray(own).dtype.kind in "bif" for own in self.memory.values())
        if not (isinstance(self.model, Model) and self.history and is_sound):
            raise FormatError("its model, history or memory is damaged.")


class Checkpoint:
    """The file for one `request`: a digest of the fit's options. With no path, nothing is saved."""

    def __init__(self, path: PathLike | None, request: str) -> None:
        self.path, self.request, self._due = path, request, time.monotonic() + SECONDS_BETWEEN_SAVES
        self._latest: Saved | None = None
        self._found = _load(path) if path is not None and os.path.exists(path) else None

    def resume(self, begin: Callable[[Model], Run]) -> Run | None:
        """The saved run, if it was made with these options and its last objective is what this data gives."""
        saved = self._found
        if saved is None:
            return None
        run = None
        with suppress(HMMError):  # the model may not even read this data
            run = begin(saved.model) if saved.request == self.request else None
        if run is None or abs(run.objective - saved.history[-1]) > 1e-12 * abs(run.objective):
            progress.notice(f"{self.path} is from a fit with other data or options. Starting afresh.")
            return None
        run.history, run.memory = list(saved.history), run.memory | saved.memory
        progress.notice(f"Resuming from {self.path}, after step {len(run.history) - 1}.")
        return run

    def record(self, run: Run) -> None:
        if self.path is not None:
            self._latest = Saved(self.request, run.model, list(run.history), dict(run.memory))
            if time.monotonic() >= self._due:
                self.save()

    def save(self) -> None:
        if self.path is not None and self._latest is not None:
            try:
                model_file.save(self._latest, self.path)
            except (OSError, HMMError) as error:  # the fit itself can still finish
                progress.notice(f"No checkpoint is being kept: {error}")
            self._due = time.monotonic() + SECONDS_BETWEEN_SAVES

    def remove(self) -> None:
        if self.path is not None and os.path.exists(self.path):
            os.remove(self.path)


def _load(path: PathLike) -> Saved | None:
    """None for a damaged checkpoint. Any other kind of file is an error, and so is never overwritten."""
    try:
        return model_file.load(path, Saved)
    except FormatError:
        with open(path, "rb") as file:
            opening = b"".join(file.read(200).split()).strip(b"\0")
        if not (opening.startswith(_OPENING) or _OPENING.startswith(opening)):
            raise FormatError(f"{path} is in the way of the checkpoint, and is not one. Move or delete it.") from None
    progress.notice(f"{path} is damaged. Starting afresh.")
    return None
