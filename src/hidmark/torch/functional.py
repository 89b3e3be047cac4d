"""Log-likelihood, posteriors and Viterbi over padded batches of tensors. torch.compile must not trace into them."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hidmark import inference
from hidmark.arrays import AnyArray, FloatArray
from hidmark.emissions.statistics import add, scale
from hidmark.errors import ImpossibleSequence
from hidmark.torch.problem import Lengths, Problem, TensorLike, to_host


class Paths(NamedTuple):
    states: Tensor  # (sequences, steps), with -1 past a sequence's length
    log_prob: Tensor  # (sequences,)


@torch.compiler.disable
def log_likelihood(
    log_start: TensorLike,
    log_transitions: TensorLike,
    scores: Tensor,
    lengths: Lengths = None,
    log_end: TensorLike | None = None,
) -> Tensor:
    """Each sequence's log-likelihood, differentiable once in all but `lengths`.

    No weights need be normalised, and -inf rules a choice out. An impossible sequence scores -inf, with no gradient.

    Parameters
    ----------
    log_start, log_end : (N,). Without `log_end`, a sequence may stop in any state.
    log_transitions : (N, N), from row to column
    scores : (sequences, steps, N) emission log-densities, or (steps, N) for one sequence
    lengths : (sequences,). Scores past a sequence's length are ignored.
    """
    problem = Problem(log_start, log_transitions, scores, lengths, log_end)
    inputs = (log_start, log_transitions, log_end, scores)
    if torch.is_grad_enabled() and any(isinstance(part, Tensor) and part.requires_grad for part in inputs):
        return _LogLikelihood.apply(problem, *inputs)
    return problem.per_sequence(inference.log_likelihoods(problem.chain, problem.emission, problem.data))


@torch.compiler.disable
def posteriors(
    log_start: TensorLike,
    log_transitions: TensorLike,
    scores: Tensor,
    lengths: Lengths = None,
    log_end: TensorLike | None = None,
) -> Tensor:
    """State probabilities given each whole sequence, in the shape of `scores`: zero past its length. No gradient."""
    problem = Problem(log_start, log_transitions, scores, lengths, log_end)
    return problem.per_step(inference.posteriors(problem.chain, problem.emission, problem.data)[1])


@torch.compiler.disable
def viterbi(
    log_start: TensorLike,
    log_transitions: TensorLike,
    scores: Tensor,
    lengths: Lengths = None,
    log_end: TensorLike | None = None,
) -> Paths:
    """Each sequence's best path, and its log weight. No gradient."""
    problem = Problem(log_start, log_transitions, scores, lengths, log_end)
    log_probs, states = inference.best_paths(problem.chain, problem.emission, problem.data)
    return Paths(problem.per_step(states, fill=-1), problem.per_sequence(log_probs))


class _LogLikelihood(torch.autograd.Function):
    """The derivative in any log weight is the expected number of times that the weight is used."""

    @staticmethod
    def forward(context: Any, problem: Problem, *inputs: TensorLike | None) -> Tensor:
        # Most losses weigh the sequences alike. Counting now then spares the backward pass a second recursion.
        values, context.counts, context.probs = _expect(problem)
        context.problem, context.possible = problem, values > -np.inf
        context.kinds = [(part.device, part.dtype) if isinstance(part, Tensor) else None for part in inputs]
        # The problem may share memory with the scores: saving them has autograd notice a change in place.
        context.save_for_backward(inputs[-1])
        return problem.per_sequence(values)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        # The gradients would look constant, and so give second derivatives that are silently wrong.
        if torch.is_grad_enabled():
            raise RuntimeError("hidmark.torch.log_likelihood can be differentiated only once: use create_graph=False.")
        problem, needed, (_,) = context.problem, context.needs_input_grad[1:], context.saved_tensors
        weights = np.where(context.possible, to_host(upstream).astype(np.float64).ravel(), 0.0)
        gradients: list[Tensor | None] = [None] * 4
        if any(needed[:3]):
            counts = _weighted_counts(problem, context.counts, weights, context.possible)
            for k in np.flatnonzero(needed[:3]):
                gradients[k] = torch.from_numpy(counts[k]).to(*context.kinds[k])
        if needed[3]:
            gradients[3] = problem.per_step(context.probs, factors=weights)
        return None, *gradients


def _expect(problem: Problem) -> tuple[FloatArray, inference.Counts, AnyArray]:
    """The log-likelihoods, and the counts and posteriors of the possible sequences."""
    chain, emission, probs = problem.chain, problem.emission, np.empty(problem.rows.shape)
    try:
        return *inference.expected_counts(chain, emission, problem.data, probs), probs
    except ImpossibleSequence:
        values = inference.log_likelihoods(chain, emission, problem.data)
    n, possible = chain.n_states, values > -np.inf
    counts = inference.Counts(np.zeros(n), np.zeros((n, n)), np.zeros(n), None)
    rows = np.repeat(possible, problem.lengths)
    probs[...], found = 0.0, np.empty((rows.sum(), n))
    if possible.any():
        _, counts = inference.expected_counts(chain, emission, problem.observations(possible), found)
    probs[rows] = found
    return values, counts, probs


def _weighted_counts(
    problem: Problem, plain: inference.Counts, weights: FloatArray, possible: AnyArray
) -> inference.Counts:
    """The counts with a weight for each sequence, given the `plain` counts."""
    distinct = np.unique(weights[possible])
    if len(distinct) <= 1 or not np.isfinite(distinct).all():
        return scale(plain, float(distinct.sum()))
    total = scale(plain, 0.0)
    for sign in (1.0, -1.0):  # the core takes no negative weights
        chosen = sign * weights > 0
        if chosen.any():
            # Nor does it expect tiny or huge ones.
            largest = np.abs(weights[chosen]).max()
            data = problem.observations(chosen, sign * weights / largest)
            _, counts = inference.expected_counts(problem.chain, problem.emission, data)
            total = add(total, scale(counts, sign * largest))
    return total
