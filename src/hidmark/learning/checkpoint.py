"""Saving a long fit as it goes, so that it resumes to the same result."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hidmark.io import model_file
from hidmark.learning.em import Run
from hidmark.models.base import Model
from hidmark.runtime import progress
from hidmark.runtime.files import PathLike
from hidmark.values import Value, storable

SECONDS_BETWEEN_SAVES = 5.0


@storable("checkpoint")
@dataclass(frozen=True, eq=False)
class Saved(Value):
    request: str
    model: Model
    history: list[float]
    memory: dict[str, Any]


class Checkpoint:
    """The file for one `request`: a digest of the fit's options. With no path, nothing is saved."""

    def __init__(self, path: PathLike | None, request: str) -> None:
        self.path, self.request, self._due = path, request, time.monotonic() + SECONDS_BETWEEN_SAVES
        self._latest: Saved | None = None
        # Any other kind of file in its place is an error here, and so is never overwritten.
        self._found = model_file.load(path, Saved) if path is not None and os.path.exists(path) else None

    def resume(self, begin: Callable[[Model], Run]) -> Run | None:
        """The saved run, if it was made with these options and its last objective is what this data gives."""
        saved = self._found
        if saved is None:
            return None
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
            model_file.save(self._latest, self.path)
            self._due = time.monotonic() + SECONDS_BETWEEN_SAVES

    def remove(self) -> None:
        if self.path is not None and os.path.exists(self.path):
            os.remove(self.path)
