"""Saving a long fit as it goes, so that it resumes to the same result."""

import os
import time
from dataclasses import dataclass
from typing import Any

from hidmark.io import model_file
from hidmark.learning.em import Climb
from hidmark.learning.maximization import Rules
from hidmark.models.hmm import HMM
from hidmark.runtime import progress
from hidmark.runtime.files import PathLike
from hidmark.values import Value, storable

SECONDS_BETWEEN_SAVES = 5.0


@storable("checkpoint")
@dataclass(frozen=True, eq=False)
class Saved(Value):
    request: str
    model: HMM
    history: list[float]
    memory: dict[str, Any]


class Checkpoint:
    """The file for one `request`: a digest of the fit's options. With no path, nothing is saved."""

    def __init__(self, path: PathLike | None, request: str) -> None:
        self.path, self.request, self._due = path, request, time.monotonic() + SECONDS_BETWEEN_SAVES
        self._latest: Saved | None = None
        # Any other kind of file in its place is an error here, and so is never overwritten.
        self._found = model_file.load(path, Saved) if path is not None and os.path.exists(path) else None

    def resume(self, evidence: Any, rules: Rules) -> Climb | None:
        """The saved run, if it was made with these options and its last objective is what this data gives."""
        saved = self._found
        if saved is None:
            return None
        climb = Climb(saved.model, evidence, rules) if saved.request == self.request else None
        if climb is None or abs(climb.objective - saved.history[-1]) > 1e-12 * abs(climb.objective):
            progress.notice(f"{self.path} is from a fit with other data or options. Starting afresh.")
            return None
        climb.history, climb.memory = list(saved.history), dict(saved.memory)
        progress.notice(f"Resuming from {self.path}, after step {len(climb.history) - 1}.")
        return climb

    def record(self, climb: Climb) -> None:
        if self.path is not None:
            self._latest = Saved(self.request, climb.model, list(climb.history), dict(climb.memory))
            if time.monotonic() >= self._due:
                self.save()

    def save(self) -> None:
        if self.path is not None and self._latest is not None:
            model_file.save(self._latest, self.path)
            self._due = time.monotonic() + SECONDS_BETWEEN_SAVES

    def remove(self) -> None:
        if self.path is not None and os.path.exists(self.path):
            os.remove(self.path)
