"""Races between runs of EM, and what a search asks of those runs."""

import copy
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from hidmark.arrays import FloatArray
from hidmark.emissions import fitting
from hidmark.emissions.base import as_block
from hidmark.learning.em import BaumWelch
from hidmark.learning.expectation import InMemory
from hidmark.learning.starts import Guess, Starts
from hidmark.learning.workers import Workers
from hidmark.models.base import Model
from hidmark.models.constraints import Constraints
from hidmark.models.hmm import HMM

#: Each stage of a race: how many runs stay in, and how many more steps they take.
Stages = tuple[tuple[int | None, int], ...]
STAGES = ((None, 4), (4, 5), (2, 10), (1, 60))
#: While searching, a run has arrived when less than this many nats are left to gain.
TOLERANCE = 0.05


class Finish(NamedTuple):
    """How the final run ends, and the imaginary sequences that it lets begin in each state."""

    start_prior: float
    max_iter: int
    tol: float


class Scored(Protocol):
    @property
    def objective(self) -> float: ...


class Candidate(Scored, Protocol):
    """A run of a search. What it holds by row is held as a block: (N, rows), with padding."""

    @property
    def runner(self) -> "Runner": ...

    @property
    def template(self) -> HMM: ...

    @property
    def recent_gain(self) -> float:
        """Of the last three steps."""

    @property
    def posterior(self) -> FloatArray: ...

    @property
    def log_density(self) -> FloatArray: ...

    @property
    def model(self) -> HMM: ...

    def finished(self, finish: Finish | None) -> HMM:
        """The model for the final run. EM settles the first state early and cannot undo that, so it is opened again."""


class Runner(Protocol):
    """Takes the steps of EM for one template, on one sample."""

    starts: Starts

    def begin(self, guesses: Iterable[Guess]) -> list[Candidate]: ...

    def take_over(self, run: Candidate) -> Candidate:
        """`run`, with an emission of this runner's form that explains the same rows."""

    def advance(self, runs: list[Candidate], steps: int) -> list[Candidate]: ...


S = TypeVar("S", bound=Scored)


def winner(advance: Callable[[list[S], int], list[S]], runs: list[S], stages: Stages) -> S:
    """The weaker runs drop out at each stage."""
    for kept, steps in stages:
        runs = _ranked(advance(runs[:kept], steps))
    return runs[0]


def _ranked(runs: list[S]) -> list[S]:
    """Best first. Of runs that differ by rounding only the first stays, so that the data's units cannot decide."""
    top = max(run.objective for run in runs)
    distinct = {round(top - run.objective, 4): run for run in reversed(runs)}
    return [distinct[loss] for loss in sorted(distinct)]


class Race:
    """Runs of any kind of model on the same data."""

    def __init__(
        self, evidence: InMemory, constraints: Constraints, after_step: Callable[[int], None], workers: Workers
    ) -> None:
        self.evidence, self.constraints, self.after_step, self.workers = evidence, constraints, after_step, workers

    def __call__(self, models: Iterable[Model], stages: Stages = STAGES) -> BaumWelch:
        (_, steps), *later = stages
        runs = _ranked(self.advance([model.conformed(self.constraints) for model in models], steps))
        return winner(self.advance, runs, tuple(later))

    @cached_property
    def _shared(self) -> object:
        return self.workers.submit(partial(InMemory, self.evidence.observed))

    def advance(self, runs: Sequence[Model | BaumWelch], steps: int) -> list[BaumWelch]:
        self.after_step(steps * len(runs))
        return list(self.workers.map(partial(_continued, self.constraints, steps), runs, self._shared))


def _continued(constraints: Constraints, steps: int, start: Model | BaumWelch, evidence: InMemory) -> BaumWelch:
    """Take a model or a run some steps further. The run comes back without its data, so it is light to send."""
    run = BaumWelch(start, evidence, constraints) if isinstance(start, Model) else copy.copy(start)
    run.evidence, run.history = evidence, list(run.history)
    run.run(steps, TOLERANCE)
    del run.evidence
    return run


class ModelRunner:
    """The `Runner` for every template: it calls the model's own E-step and M-step."""

    def __init__(self, starts: Starts, race: Race) -> None:
        self.starts, self.race = starts, race

    def given(self, model: HMM) -> Candidate:
        return _ModelRun(self, model.conformed(self.race.constraints), None)

    def begin(self, guesses: Iterable[Guess]) -> list[Candidate]:
        return [self.given(self.starts.from_weights(*guess)) for guess in guesses]

    def take_over(self, run: Candidate) -> Candidate:
        starts, model = self.starts, run.model.replace(start=self.starts.template.start)
        form = starts.template.emission
        if model.emission.free_parameters() != form.free_parameters():
            emission = fitting.restart(form, starts.block, run.posterior, starts.rng, self.race.constraints.settings)
            model = model.replace(emission=emission)
        return self.given(model)

    def advance(self, runs: list[Candidate], steps: int) -> list[Candidate]:
        begun = [run.run if isinstance(run, _ModelRun) and run.run else run.model for run in runs]
        return [_ModelRun(self, run.model, run) for run in self.race.advance(begun, steps)]


class _ModelRun:
    def __init__(self, runner: ModelRunner, model: HMM, run: BaumWelch | None) -> None:
        self.runner, self.template, self.model, self.run = runner, runner.starts.template, model, run
        history = run.history if run else [-np.inf]
        self.objective, self.recent_gain = history[-1], history[-1] - history[-4:][0]

    @cached_property
    def posterior(self) -> FloatArray:
        return as_block(self.runner.race.evidence.posterior(self.model), fill=0.0)

    @cached_property
    def log_density(self) -> FloatArray:
        self.model.emission.block_log_density(self.runner.starts.block, out := np.empty_like(self.posterior))
        return out

    def finished(self, finish: Finish | None) -> HMM:
        return self.model.replace(start=self.template.start)
