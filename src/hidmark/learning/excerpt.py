"""A bounded part of the data, on which to check a model."""

from functools import partial

import numpy as np

from hidmark.inference import Observations
from hidmark.learning.expectation import Evidence, InMemory
from hidmark.learning.shards import Sharded
from hidmark.models.base import Model
from hidmark.models.discrete import DiscreteModel
from hidmark.models.hmm import HMM

MOST_ROWS = 20_000
#: Wide data and large chains get fewer rows: this many numbers in all.
_MOST_CELLS = 4_000_000
_STRETCHES, _SHORTEST_STRETCH = 8, 250
#: Sequences with fewer rows than this, on average, are taken from their starts.
_LONG = 2000


def excerpt(model: Model, evidence: Evidence) -> tuple[Model, Observations]:
    """Stretches from all over the data, and the model for them. They are copies, since a caller may reuse an array."""
    assert isinstance(evidence, InMemory | Sharded)
    width = model.n_states * len(model.emission.roles.responses)
    wanted = min(
        MOST_ROWS, 1 + _MOST_CELLS // (width + (model.chain.n_states if isinstance(model, DiscreteModel) else 0))
    )
    # A stretch can begin in mid-sequence only if the chain soon forgets how it started.
    is_long = evidence.n_rows > max(wanted, _LONG * evidence.n_sequences)
    anywhere = is_long and isinstance(model, HMM) and not model.has_course
    if isinstance(evidence, InMemory):
        observed = evidence.observed
    else:
        observed = evidence.gathered(partial(_share, wanted / evidence.n_rows, anywhere))
    if anywhere:
        model = model.replace(start=np.full(model.n_states, 1 / model.n_states))
    observed = _stretches(observed, wanted, anywhere)
    observed = model.as_read(observed) if isinstance(model, DiscreteModel) else observed
    beside = (None if part is None else part.copy() for part in observed.parts[1:])
    return model, Observations(observed.batch, observed.values.copy(), *beside)


def _share(share: float, anywhere: bool, observed: Observations) -> Observations:
    return _stretches(observed, max(int(share * observed.batch.n_rows), _SHORTEST_STRETCH), anywhere)


def _stretches(observed: Observations, wanted: int, anywhere: bool) -> Observations:
    batch = observed.batch
    if batch.n_rows <= wanted and batch.weights is None:
        return observed
    owners = np.arange(len(batch)) if batch.weights is None else np.flatnonzero(batch.weights)
    longest = max(wanted // (_STRETCHES if anywhere else min(len(owners), _STRETCHES)), _SHORTEST_STRETCH)
    longest = wanted if batch.n_rows <= wanted else longest
    counts = -(-batch.lengths[owners] // longest) if anywhere else np.ones_like(owners)
    places, owners = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts), owners.repeat(counts)
    starts = batch.offsets[owners] + places * longest
    lengths = np.minimum(batch.offsets[owners + 1] - starts, longest)
    count = min(int(np.ceil(wanted / lengths.mean())), len(starts))
    chosen = ((np.arange(count) + 0.5) * len(starts) / count).astype(np.int64)
    return observed.windows(starts[chosen], lengths[chosen])
