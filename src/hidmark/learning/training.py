"""One fit's options applied to its data: its constraints, its runs, and its outcome."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from hidmark.arrays import FloatArray
from hidmark.emissions.families.gaussian import MEASUREMENT
from hidmark.emissions.fitting import settings_for
from hidmark.emissions.outliers import fences, tamed
from hidmark.emissions.statistics import LEAST_COUNT
from hidmark.errors import DataError, ModelError, argument
from hidmark.inference import Observations, posteriors
from hidmark.learning import structure, timing, variational
from hidmark.learning.anderson import Anderson
from hidmark.learning.em import BaumWelch, Run
from hidmark.learning.expectation import MOST_WILD
from hidmark.learning.initial import Initializer, simplest_form
from hidmark.learning.options import FitOptions
from hidmark.learning.outcome import Fit, diagnosed
from hidmark.learning.quasi_newton import QuasiNewton
from hidmark.learning.race import Finish
from hidmark.learning.search import STARTS_PER_SEARCH
from hidmark.learning.sources import Source
from hidmark.learning.template import design_of_moves, family_beside_init, starting_model, with_covariates
from hidmark.learning.transforming import transformed_template
from hidmark.learning.workers import Workers
from hidmark.models.base import Model
from hidmark.models.constraints import Constraints, Prior, frozen_names
from hidmark.models.hmm import HMM, checked_exact
from hidmark.models.semi_markov import SemiMarkov, with_durations
from hidmark.runtime import forking
from hidmark.transitions.ties import TiedTransitions

#: Starting values are searched for in a sample of this many rows per state, within these limits.
_ROWS_PER_STATE, _SMALLEST_SAMPLE, _LARGEST_SAMPLE = 2500, 20_000, 100_000
_ROWS_FOR_FLOORS = 1024
#: Unasked, continuous time is tried for this many steps of EM.
_TRIAL_STEPS = 60
# Plain Baum-Welch keeps probabilities off zero by too little to show in any result.
_PLAIN_LEAST_COUNT = 1e-40


class Training:
    """`template` is the starting model, or a blank and plain one for the search to fill in."""

    def __init__(self, options: FitOptions, source: Source) -> None:
        self.options, self._mean_gap = options, 1.0
        template = self.template = self._prepare(source)
        #: It reads the data as the fitted model will.
        self._reader = self._in_full(template, self._timing.has_rival or options.is_continuous)
        evidence = self.evidence = source.evidence(self._reader, options.inputs)
        self.n_observations = evidence.count_observed()
        if not self.n_observations:
            raise DataError("Every observation is missing, so there is nothing to fit.")
        x = np.asfortranarray(evidence.spread(min(_ROWS_FOR_FLOORS / evidence.n_rows, 1.0)))  # it is read by column
        low, high, _ = template.emission.bounds
        if ((x < low) | (x > high)).any():
            self._name_bad_cell()
        # Only a response on the whole line has a scale that one cell can take over.
        self._sources = {
            r.place: r.source for r in template.emission.roles.responses if low[r.place] == MEASUREMENT.low
        }
        self._fences, self._x = np.array([[-np.inf], [np.inf]]).repeat(x.shape[1], axis=1), x
        if places := list(self._sources):
            self._fences[:, places] = fences(x[:, places])
            self._x = tamed(x, self._fences)
        self.constraints = self._constraints(self._x)
        template.conformed(self.constraints)  # refuses what cannot apply, before the search

    def _prepare(self, source: Source) -> Any:
        """The template, once its emission's family and its step are settled."""
        options, (preview, known) = self.options, source.preview()
        if options.init is None:
            template, self.family, said = transformed_template(options, preview, known, source.walks)
        else:
            template, said = starting_model(options, preview), []
            self.family = None if options.emission is None else family_beside_init(options, preview)
        self._design = design_of_moves(options, template, preview, known)
        self._timing = timing.timing_for(template, options, preview)
        self.choices = [*source.said, *(preview.choices or ()), *said, *self._timing.said]
        if options.init is None and (options.is_continuous or self._timing.has_rival):
            gaps = preview.gaps()
            self._mean_gap, self._allowed = (
                float(gaps.sum() / max(np.count_nonzero(gaps), 1)) or 1.0,
                template.transitions > 0,
            )
            return (
                self._for_search(template, known is not None) if options.is_continuous else template.replace(step="row")
            )
        return template if self._timing.step == template.step else template.replace(step=self._timing.step)

    def _for_search(self, template: HMM, has_labels: bool) -> HMM:
        """Rows are steps in the search. Labels may show several moves between two rows, and any state may be first."""
        allowed = timing.reachable(self._allowed) if has_labels else self._allowed
        start = np.full(template.n_states, 1 / template.n_states)
        return template.replace(start=start, transitions=allowed / allowed.sum(axis=1, keepdims=True), step="row")

    def _in_full(self, model: Any, is_continuous: bool, ranges: FloatArray | None = None) -> Model:
        """`model`, with the rates, covariates and durations that were asked for."""
        options = self.options
        if is_continuous and model.step != "continuous":
            model = timing.in_continuous_time(model, self._allowed, self._mean_gap, exact=options.exact)
        model = with_covariates(options, model, ranges, self._design)
        if options.durations and isinstance(model, SemiMarkov):
            return model.replace(family=options.durations)
        return with_durations(model, options.durations, options.max_duration) if options.durations else model

    def _name_bad_cell(self) -> None:
        self.evidence.score(self._reader)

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
        kind = QuasiNewton if not model.has_m_step else Anderson if model.is_continuous else BaumWelch
        return kind(model, self.evidence, self.constraints)

    def begin_from(self, model: Model, is_continuous: bool | None = None) -> Run:
        is_driven = isinstance(self._reader, HMM) and self._reader.operator.covariates
        ranges = self.evidence.covariate_ranges() if is_driven else None
        model = self._in_full(model, self.options.is_continuous if is_continuous is None else is_continuous, ranges)
        return self.begin(model.conformed(self.constraints))

    def search(self, workers: Workers, advance: Callable[[int], None]) -> Run:
        """The run from the best of the searches. Each is the same however many follow, so more never fit worse."""
        options, template, n_rows = self.options, self.template, self.evidence.n_rows
        rng, one_way = np.random.default_rng(options.seed), structure.runs_one_way(template.transitions > 0)
        size = min(max(_ROWS_PER_STATE * template.n_states, _SMALLEST_SAMPLE), _LARGEST_SAMPLE)
        sample = self.evidence.sample(size / n_rows, int(rng.integers(2**32)), one_way, self._fences)
        try:
            template.emission.check_support(sample.values, sample.batch)
        except DataError:
            self._name_bad_cell()  # as it stands in the whole data
            raise
        plain = replace(self.constraints, prior=options.prior)
        exact = [template.states.index(name) for name in checked_exact(options.exact, template.states) or ()]
        initializer = Initializer(
            sample, n_rows, plain, self._fences, rng, advance, workers, exact, self._finish(sample)
        )
        with forking.rehearsing(partial(_rehearse, template, sample)):
            first, choices = initializer.best_form(template, self.family)
        self.choices += choices
        best = self.begin_from(first)
        for _ in range(((options.restarts or 1) - 1) // STARTS_PER_SEARCH):
            rival = self.begin_from(initializer.best(template.replace(emission=first.emission)))
            best = max(best, rival, key=self._final_merit)
        return self._or_continuous(best) if self._timing.has_rival else best

    def _finish(self, sample: Observations) -> Finish | None:
        options, prior = self.options, self.constraints.prior
        is_searched = sample.batch.n_rows == self.evidence.n_rows and self._reader is self.template
        if options.tol is None or options.method != "em" or self.constraints.ties or not is_searched:
            return None
        return Finish(0.0 if prior is None else float(np.max(prior.start)), options.max_iter, options.tol)

    def _or_continuous(self, by_rows: Run) -> Run:
        merit = self._final_merit(by_rows)
        rival = self.begin_from(by_rows.model.replace(start=self.template.start), is_continuous=True)
        # Where rows are the steps, the rates run off without bound, so the rival must show its worth early.
        gain = rival.run(_TRIAL_STEPS, 0.01).objective - rival.model.log_prior(self.constraints) - merit
        gain += rival.model.log_prior(self.constraints) if self.options.prior else 0.0
        verdict = "Time is continuous" if gain >= timing.LEAST_GAIN else "Rows are steps"
        self.choices.append(
            f"{verdict}: the times are on no grid, and continuous time changes the log-likelihood by {gain:+.1f}."
        )
        return rival if gain >= timing.LEAST_GAIN else by_rows

    def _final_merit(self, run: Run) -> float:
        run.run(self.options.max_iter + 1 - len(run.history), self.options.tol)
        return run.objective if self.options.prior else run.objective - run.model.log_prior(self.constraints)

    def outcome(self, model: Any, run: Run) -> Fit:
        options, evidence, constraints = self.options, self.evidence, self.constraints
        is_em = options.method == "em"
        if (
            options.init is None
            and is_em
            and model.is_plain
            and not (options.prior or constraints.ties or constraints.stationary)
        ):
            model = structure.staying_where_unseen(model, run.counts.transitions)
        is_scored = model is run.model and (options.labels is None or model.labels) and model.has_m_step
        result = Fit(
            model=model,
            log_likelihood=run.objective - model.log_prior(constraints)
            if is_scored
            else evidence.log_likelihood(model),
            converged=run.converged(options.tol) and not model.has_collapsed(self._x),
            history=tuple(run.history),
            n_parameters=model.n_parameters(constraints),
            n_observations=self.n_observations,
            occupancy=run.model.occupancy(run.counts),
            n_rows=evidence.n_rows_read,
            n_sequences=evidence.n_sequences,
            choices=tuple(self.choices),
            evidence=evidence if is_em else None,
            constraints=constraints,
        )
        if options.tol is None and not model.covariates:  # plain steps were asked for, as they are
            return result
        wild = evidence.name_wild_cells(self._fences, self._sources)
        return diagnosed(result, run, self._x, wild if len(wild) <= MOST_WILD else [])


def _rehearse(template: HMM, sample: Observations) -> None:
    """Call the recursions that the final run and its diagnostics will, and a compiled search does not."""
    posteriors(template.chain, simplest_form(template.emission), template.as_read(sample))
