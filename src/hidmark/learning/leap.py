"""Extrapolating from three consecutive EM iterates, by the squared method of Varadhan and Roland."""

from collections.abc import Sequence

import numpy as np

from hidmark.arrays import FloatArray
from hidmark.errors import ModelError
from hidmark.inference import Counts
from hidmark.learning.maximization import Rules
from hidmark.models.hmm import HMM

# No probability is changed by a larger factor than e to this power: EM is slow to undo one that is far too small.
_LARGEST_LOG_CHANGE = 4.0


def leap_length(counts: Sequence[Counts]) -> float:
    """About how many steps' worth is left at the present pace. It is judged on counts, which have no units."""
    first, second, third = (np.sqrt(getattr(one.transitions, "counts", one.transitions)) for one in counts)
    ratio = np.linalg.norm(second - first) / (np.linalg.norm(third - 2 * second + first) + 1e-300)
    # Coarse values keep rounding error from steering the run.
    return float(2 ** (np.round(4 * np.log2(np.clip(ratio, 1.0, 1e6))) / 4))


def extrapolate(models: Sequence[HMM], length: float, rules: Rules) -> HMM | None:
    """The model `length` on; None if that is no leap, or the parameters cannot be moved freely."""
    latest = models[-1]
    if length <= 1 or latest.operator.covariates:
        return None
    try:
        vectors = [model.emission.unconstrained() for model in models]
    except ModelError:
        return None
    if len({len(vector) for vector in vectors}) > 1:
        return None

    def change(first: FloatArray, second: FloatArray, third: FloatArray) -> FloatArray:
        return first + 2 * length * (second - first) + length**2 * (third - 2 * second + first) - third

    operator, fields = latest.operator, {}
    with np.errstate(all="ignore"):
        if "transitions" not in rules.frozen:
            logs = (np.log(np.maximum(model.operator.weights, 1e-300)) for model in models)
            weights = operator.weights * np.exp(np.clip(change(*logs), -_LARGEST_LOG_CHANGE, _LARGEST_LOG_CHANGE))
            totals = operator.row_sums(operator.weights)
            fields["transitions"] = operator.with_weights(operator.normalized(weights, totals, 1e-300))
        emission = latest.emission.from_unconstrained(vectors[-1] + change(*vectors))
    # Even a round trip through the vector would disturb frozen fields, by rounding.
    kept = {name: value for name, value in latest.emission.parameters.items() if name in rules.frozen}
    emission = latest.emission if "emission" in rules.frozen else emission.replace(**kept) if kept else emission
    if emission.free_parameters() != latest.emission.free_parameters():
        return None  # a probability has underflowed, and would be taken for a structural zero
    return rules.conformed(latest.replace(emission=emission, **fields))
