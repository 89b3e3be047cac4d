"""The model that a fit from nothing starts its final run from: the best that a search finds on a sample."""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import cast

import numpy as np

from hidmark.arrays import FloatArray
from hidmark.emissions import Emission, Family, Gaussian
from hidmark.emissions.base import as_block
from hidmark.emissions.conditional import Conditional
from hidmark.emissions.covariance import MANY_COLUMNS, correlation_gains
from hidmark.emissions.outliers import tamed
from hidmark.inference import Observations
from hidmark.learning import structure
from hidmark.learning.expectation import InMemory
from hidmark.learning.labels import starts_from_labels
from hidmark.learning.race import Candidate, Finish, ModelRunner, Race, winner
from hidmark.learning.search import Search, runner_for
from hidmark.learning.starts import Starts
from hidmark.learning.workers import Workers
from hidmark.models.constraints import Constraints
from hidmark.models.hmm import HMM

#: With this many rows for each of the emission's parameters, the richest form can be searched on its own.
_AMPLE_ROWS = 20
#: With fewer rows than this for each state and column, a search of the richest form would only fit noise.
_SCANT_ROWS = 3
#: A regression with no more coefficients than this in a state has too few to fit noise with.
_FEW_TERMS = 4
#: In many columns, a form is fitted only if its first step gains this share of BIC's penalty, beyond fitting noise.
_SHARE_OF_PENALTY = 0.25
_LUCKY_DEVIATIONS = 3
_SETTLING = ((None, 30),)


class Initializer:
    """Searches of one `sample`, which stands for `n_rows`. Cells beyond the `fences` are wild.

    If the final run is of the same model on the same rows, `finish` says how that ends.
    """

    def __init__(
        self,
        sample: Observations,
        n_rows: int,
        constraints: Constraints,
        fences: FloatArray,
        rng: np.random.Generator,
        advance: Callable[[int], None],
        workers: Workers,
        exact: Collection[int] = (),
        finish: Finish | None = None,
    ) -> None:
        self.exact, self.finish = exact, finish
        self.sample, self.n_rows, self.fences, self.rng = sample, n_rows, fences, rng
        # Windows begin at arbitrary points, and ties need the states in a certain order: the search drops both.
        stationary = constraints.stationary and sample.batch.n_rows == n_rows
        self.race = Race(InMemory(sample), replace(constraints, ties=None, stationary=stationary), advance, workers)

    def best_form(self, template: HMM, family: Family | None) -> tuple[HMM, list[str]]:
        """The best model, with as rich an emission as BIC supports unless `family` names its form; and what it took."""
        forms, may_choose = _simpler_forms(template.emission, family)
        rows, emission = self.sample.batch.n_rows, template.emission
        is_ample = rows >= _AMPLE_ROWS * _size(emission)
        if not forms or (is_ample and not (may_choose and isinstance(emission, Gaussian))):
            return self.best(template), []
        found = [self._found(template.replace(emission=emission if is_ample else next(iter(forms.values()))))]
        chosen = {**forms, _RICHEST[isinstance(emission, Conditional)]: emission} if may_choose else {"": emission}
        if may_choose and not is_ample and isinstance(emission, Gaussian) and emission.n_columns > MANY_COLUMNS:
            chosen = self._within_reach(found[0], chosen)
        has_rows = rows >= _SCANT_ROWS * emission.n_states * emission.n_columns
        if not is_ample and has_rows and any(form is emission for form in chosen.values()):
            found.append(self._found(template))
        runs = [(run, name) for name, form in chosen.items() for run in self._settled(found, template, form)]
        fewest = min(map(_size, chosen.values()))
        run, name = min(runs, key=lambda pair: (_is_singular(pair[0]), self._bic(pair[0], fewest)))
        return self._finished(run), [f"BIC chose {name}."] * may_choose

    def _within_reach(self, diagonal: Candidate, forms: dict[str, Emission]) -> dict[str, Emission]:
        """The Gaussian forms that BIC might choose, judged from the rows of the states of a `diagonal` fit."""
        rows, simplest = self.sample.batch.n_rows, _size(diagonal.template.emission)
        floor = self.race.constraints.settings["min_variance"]
        gains = correlation_gains(self.sample.values.astype(np.float64), diagonal.posterior[:, :rows], floor)
        price = _SHARE_OF_PENALTY * math.log(self.n_rows) * rows / self.n_rows + 1

        def may_win(form: Emission) -> bool:
            extra = _size(form) - simplest
            return not extra or 2 * gains.get(cast(Gaussian, form).covariance, -np.inf) > extra * price

        return {name: form for name, form in forms.items() if may_win(form)}

    def _settled(self, found: list[Candidate], template: HMM, form: Emission) -> list[Candidate]:
        """Each of `found`, with an emission of this form that explains the same rows."""
        searched = (run.runner for run in found if run.template.emission is form)
        runner = next(searched, None) or runner_for(self._starts(template.replace(emission=form)), self.race)
        return runner.advance([runner.take_over(run) for run in found], _SETTLING[0][1])

    def _bic(self, run: Candidate, fewest: int) -> float:
        """Of all the rows, for a form that may have more than the `fewest` parameters.

        In the sample and in the whole alike, each further one gains half a nat by fitting noise. The sample's luck
        in that is scaled up with its real gain, so only what luck cannot explain is taken to grow with the rows.
        """
        extra, ratio = _size(run.template.emission) - fewest, self.n_rows / self.sample.batch.n_rows
        luck = extra + _LUCKY_DEVIATIONS * math.sqrt(2 * extra)
        return extra * math.log(self.n_rows) - 2 * run.objective * ratio + luck * (ratio - 1)

    def best(self, template: HMM) -> HMM:
        """The best plain HMM with the template's zeros and form."""
        return self._finished(self._found(template))

    def _starts(self, template: HMM) -> Starts:
        return Starts(template, self.sample, self.race.constraints, self.rng)

    def _found(self, template: HMM) -> Candidate:
        starts = self._starts(template)
        given = ModelRunner(starts, self.race).given
        if self.sample.labels is not None:
            models = list(starts_from_labels(starts, self.sample.labels, self.exact))
            return given(models[0] if len(models) == 1 else self.race(models).model)
        if template.transitions.all():
            return self._found_without_zeros(starts)
        everywhere = np.ones_like(template.transitions, bool)
        free = structure.blank_model(template.emission, everywhere, template.end is not None, self.sample.batch)
        free = template.replace(start=free.start, transitions=free.transitions, end=free.end)
        best = self._found_without_zeros(starts.for_template(free))
        return given(structure.best_with_zeros(Search(starts, self.race), best.model))

    def _found_without_zeros(self, starts: Starts) -> Candidate:
        best, runner = Search(starts, self.race).best(), ModelRunner(starts, self.race)
        if rivals := list(self._with_wild_state(starts.template)):
            return winner(runner.advance, [runner.given(model) for model in (best.model, *rivals)], _SETTLING)
        return best

    def _finished(self, run: Candidate) -> HMM:
        """Its model, with the states in a stable order unless labels or zeros have fixed theirs."""
        template, model = run.template, run.finished(self.finish)
        if self.sample.labels is not None or not (template.transitions.all() and template.emission.free_parameters()):
            return model
        rows = self.sample.batch.n_rows
        order = structure.stable_order(run.runner.starts.block[:, :rows].T, run.posterior[:, :rows].T)
        return model if (order[1:] > order[:-1]).all() else structure.reordered(model, order)

    def _with_wild_state(self, free: HMM) -> Iterator[HMM]:
        """If there are wild cells: the best fit to the other rows with a state fewer, and that state for them."""
        values, n, constraints = tamed(self.sample.values, self.fences), free.n_states, self.race.constraints
        if values is self.sample.values or n < 2:
            return
        tame = Observations(self.sample.batch, values)
        fewer = structure.blank_model(
            free.emission.take(np.arange(n - 1)), np.ones((n - 1, n - 1), bool), False, tame.batch
        )
        race = Race(InMemory(tame), replace(constraints, prior=None), self.race.after_step, self.race.workers)
        probs = Search(Starts(fewer, tame, constraints, self.rng), race).best().posterior[:, : len(values)].T
        wild = np.isnan(values).all(axis=1, keepdims=True) & ~np.isnan(self.sample.values).all(axis=1, keepdims=True)
        weights = as_block(np.hstack([probs * ~wild, wild]), fill=0.0)
        yield Starts(free, self.sample, constraints, self.rng).from_weights(weights, 0.01, blur=0.0)


def _size(emission: Emission) -> int:
    return sum(emission.free_parameters().values())


def _is_singular(run: Candidate) -> bool:
    """Whether a state has too few rows for a full covariance of its own, which then fits them without bound."""
    emission = run.template.emission
    if getattr(emission, "covariance", "") != "full":
        return False
    return any(0.5 < rows < emission.n_columns + 2 for rows in run.posterior.sum(axis=1))


_RICHEST = ("a full covariance in each state", "coefficients of each state's own")


def simplest_form(emission: Emission) -> Emission:
    return next(iter(_simpler_forms(emission, None)[0].values()), emission)


def _simpler_forms(emission: Emission, family: Family | None) -> tuple[dict[str, Emission], bool]:
    """Forms with fewer parameters, the simplest first; and whether the fit may end on one, or only start from it."""
    options = {} if family is None else family.options
    if isinstance(emission, Gaussian) and emission.n_columns > 1 and not (emission.is_diagonal or options.get("prior")):
        forms: dict[str, Emission] = {
            "diagonal covariances": Gaussian(emission.means, emission.variances, shared=options.get("shared"))
        }
        # In few columns, one covariance for all is no step between the two, and would only cost states their variances.
        if 1 < emission.n_states < (emission.n_columns + 1) / 2 and not emission.shared:
            forms["one covariance for all states"] = emission.replace(
                covariances=emission.covariances[0], covariance="tied"
            )
        return forms, family is not None and "covariance" not in options
    if (
        isinstance(emission, Conditional)
        and family
        and "shared" not in options
        and emission.n_states > 1
        and emission.coefficients[0].size > _FEW_TERMS
    ):
        return {"coefficients that all states share": emission.replace(shared=["coefficients"])}, True
    return {}, False
