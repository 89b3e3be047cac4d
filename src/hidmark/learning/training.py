"""One fit's options applied to its data: its constraints, its runs, and its outcome."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from hidmark.arrays import FloatArray
from hidmark.emissions import Family
from hidmark.emissions.families.gaussian import MEASUREMENT
from hidmark.emissions.fitting import settings_for
from hidmark.emissions.outliers import fences, tamed
from hidmark.emissions.statistics import LEAST_COUNT
from hidmark.errors import DataError, ModelError, argument
from hidmark.learning import structure, variational
from hidmark.learning.em import BaumWelch, Run
from hidmark.learning.expectation import MOST_WILD, InMemory
from hidmark.learning.initial import Initializer
from hidmark.learning.options import FitOptions
from hidmark.learning.outcome import Fit, diagnosed
from hidmark.learning.quasi_newton import QuasiNewton
from hidmark.learning.search import STARTS_PER_SEARCH
from hidmark.learning.shards import Sharded
from hidmark.learning.workers import Workers
from hidmark.models.base import Model
from hidmark.models.constraints import Constraints, Prior, frozen_names
from hidmark.models.hmm import HMM
from hidmark.models.semi_markov import SemiMarkov, with_durations
from hidmark.transitions.ties import TiedTransitions

#: Starting values are searched for in a sample of this many rows per state, within these limits.
_ROWS_PER_STATE, _SMALLEST_SAMPLE, _LARGEST_SAMPLE = 2500, 20_000, 100_000
_ROWS_FOR_FLOORS = 1024
# Plain Baum-Welch keeps probabilities off zero by too little to show in any result.
_PLAIN_LEAST_COUNT = 1e-40


class Training:
    """`template` is the starting model, or a blank one that reads the data as the fitted one will."""

    def __init__(self, options: FitOptions, template: Any, family: Family | None, evidence: InMemory | Sharded) -> None:
        self.options, self.template, self.family, self.evidence = options, template, family, evidence
        self.choices: list[str] = []
        x = evidence.spread(min(_ROWS_FOR_FLOORS / evidence.n_rows, 1.0))
        low, high, _ = template.emission.bounds
        if ((x < low) | (x > high)).any():
            self._name_bad_cell()
        # Only a response on the whole line has a scale that one cell can take over.
        self._sources = {
            r.place: r.source for r in template.emission.roles.responses if low[r.place] == MEASUREMENT.low
        }
        self._fences = np.where(np.isin(np.arange(x.shape[1]), list(self._sources)), fences(x), [[-np.inf], [np.inf]])
        self._x = tamed(x, self._fences)
        self.constraints = self._constraints(self._x)
        template.conformed(self.constraints)  # refuses what cannot apply, before the search

    def _name_bad_cell(self) -> None:
        self.evidence.score(self.options.with_covariates(self.template))

    def _constraints(self, x: FloatArray) -> Constraints:
        options, template, family, prior = self.options, self.template, self.family, self.options.prior
        if options.method != "em":
            variational.check_model(template)
            if family and family.settings:
                raise ModelError(
                    f"Variational Bayes has priors of its own, so it takes no {argument(min(family.settings))}."
                )
        elif options.init is None and prior is None and options.start is None:
            # From few sequences, the likeliest start is certain, and would be wrong with certainty on fresh data.
            prior = Prior(start=template.start)
        least = _PLAIN_LEAST_COUNT if options.tol is None else LEAST_COUNT
        ties = None if options.tied is None else TiedTransitions(options.tied, template.n_states)
        frozen = self._held()
        settings = settings_for(template.emission, x, family, least)
        return Constraints(frozen, prior, settings, least, options.start == "stationary", ties)

    def _held(self) -> frozenset[str]:
        options, template = self.options, self.template
        unidentified = template.unidentified(self.evidence.n_sequences)
        if options.frozen is not None:
            return frozen_names(options.frozen, template.parts()) | unidentified
        for name in options.free or ():
            if frozen_names([name], template.parts(), "free").isdisjoint(template.links(Constraints())):
                raise ModelError(f"{argument('free', name)}: only a matrix that all rows share can be learned.")
        held = template.held_by_default(frozen_names(options.free or (), template.parts()))
        if held:
            advice = f"To learn more, name it in {argument('free')}."
            self.choices.append(f"Held as given: {', '.join(sorted(held | unidentified))}. {advice}")
        return held | unidentified

    def begin(self, model: Model) -> Run:
        return (BaumWelch if model.has_m_step else QuasiNewton)(model, self.evidence, self.constraints)

    def begin_from(self, model: Any) -> Run:
        """A run from `model`, with the covariates, durations, ties and start that were asked for."""
        options = self.options
        if options.covariates or (isinstance(model, HMM) and model.driving_columns):
            model = options.with_covariates(model, self.evidence.covariate_ranges())
        if options.durations and isinstance(model, SemiMarkov):
            model = model.replace(family=options.durations)
        elif options.durations:
            model = with_durations(model, options.durations, options.max_duration)
        return self.begin(model.conformed(self.constraints))

    def search(self, workers: Workers, advance: Callable[[int], None]) -> Run:
        """The run from the best of the searches. Each is the same however many follow, so more never fit worse."""
        options, template, n_rows = self.options, self.template, self.evidence.n_rows
        rng, one_way = np.random.default_rng(options.seed), structure.runs_one_way(template.transitions > 0)
        size = min(max(_ROWS_PER_STATE * template.n_states, _SMALLEST_SAMPLE), _LARGEST_SAMPLE)
        sample = self.evidence.sample(size / n_rows, rng.integers(2**32), one_way, self._fences)
        try:
            template.emission.check_support(sample.values, sample.batch)
        except DataError:
            self._name_bad_cell()  # as it stands in the whole data
            raise
        plain = replace(self.constraints, prior=options.prior)
        initializer = Initializer(sample, n_rows, plain, self._fences, rng, advance, workers)
        first, choices = initializer.best_form(template, self.family)
        self.choices += choices
        best = self.begin_from(first)
        for _ in range(((options.restarts or 1) - 1) // STARTS_PER_SEARCH):
            rival = self.begin_from(initializer.best(template.replace(emission=first.emission)))
            best = max(best, rival, key=self._final_merit)
        return best

    def _final_merit(self, run: Run) -> float:
        run.run(self.options.max_iter + 1 - len(run.history), self.options.tol)
        return run.objective if self.options.prior else run.objective - run.model.log_prior(self.constraints)

    def outcome(self, model: Any, run: Run, n_observations: float) -> Fit:
        options, evidence, constraints = self.options, self.evidence, self.constraints
        is_em = options.method == "em"
        if (
            options.init is None
            and is_em
            and model.is_plain
            and not (options.prior or constraints.ties or constraints.stationary)
        ):
            model = structure.staying_where_unseen(model, run.counts.transitions)
        is_scored = model is run.model and options.labels is None and model.has_m_step
        result = Fit(
            model=model,
            log_likelihood=run.objective - model.log_prior(constraints)
            if is_scored
            else evidence.log_likelihood(model),
            converged=run.converged(options.tol) and not model.has_collapsed(self._x),
            history=tuple(run.history),
            n_parameters=model.n_parameters(constraints),
            n_observations=n_observations,
            occupancy=run.model.occupancy(run.counts),
            n_rows=evidence.n_rows,
            n_sequences=evidence.n_sequences,
            choices=tuple(self.choices),
            evidence=evidence if is_em else None,
            constraints=constraints,
        )
        wild = evidence.name_wild_cells(self._fences, self._sources)
        return diagnosed(result, run, self._x, wild if len(wild) <= MOST_WILD else [])
