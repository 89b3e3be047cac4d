"""Any torch module as the emission model of an HMM."""

import inspect

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from hidmark.arrays import check_shape, distributions, safe_log, whole_number
from hidmark.errors import DataError, ModelError
from hidmark.torch import functional
from hidmark.torch.problem import Lengths, TensorLike, checked_lengths

#: The label of a step whose state is not known, and of padding.
UNKNOWN = -1


def _real_steps(x: Tensor, lengths: Lengths) -> Tensor:
    """(sequences, steps) whether each step lies within its sequence."""
    counts = torch.from_numpy(checked_lengths(lengths, x.shape[0], x.shape[1]))
    return (torch.arange(x.shape[1]) < counts[:, None]).to(x.device)


def _known_states(states: Tensor, x: Tensor, lengths: Lengths, n_states: int) -> Tensor:
    """Checked labels, with UNKNOWN past each sequence's length."""
    if states.shape != x.shape[:2] or states.is_floating_point():
        raise DataError(f"states must be integers of shape {tuple(x.shape[:2])}, not {tuple(states.shape)}.")
    states = states.long().masked_fill(~_real_steps(x, lengths), UNKNOWN)
    if states.min() < UNKNOWN or states.max() >= n_states:
        raise DataError(f"states must be from 0 to {n_states - 1}, or {UNKNOWN} where they are unknown.")
    return states


class ScaledLikelihood(nn.Module):
    """Turns a classifier of states into emission scores: log P(state | x) - log P(state).

    `network` maps (sequences, steps, ...) to (sequences, steps, n_states) logits. If its `forward` has a parameter
    named `lengths`, it is given them, so that it can keep padding out of its results.
    """

    log_priors: Tensor

    def __init__(self, network: nn.Module, n_states: int) -> None:
        super().__init__()
        self.network, self.n_states = network, whole_number("n_states", n_states)
        self.register_buffer("log_priors", torch.zeros(n_states).log_softmax(0))

    def logits(self, x: Tensor, lengths: Lengths = None) -> Tensor:
        logits = _call(self.network, x, lengths)
        if not isinstance(logits, Tensor) or logits.shape != (*x.shape[:2], self.n_states):
            found = tuple(logits.shape) if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
            raise ModelError(f"The network must give a tensor of shape {(*x.shape[:2], self.n_states)}, not {found}.")
        return logits

    def forward(self, x: Tensor, lengths: Lengths = None) -> Tensor:
        return self.logits(x, lengths).log_softmax(-1) - self.log_priors

    def count_priors(self, states: Tensor) -> None:
        """Take the priors from the labels that the network is trained on."""
        counts = torch.bincount(states[states >= 0], minlength=self.n_states).to(self.log_priors)
        if len(counts) > self.n_states or not counts.any():
            raise DataError(f"states must be from 0 to {self.n_states - 1}, and not all unknown.")
        # The network learns to shun a state that it never sees; a tiny prior would undo that.
        self.log_priors.copy_((torch.where(counts > 0, counts, counts.max()) / counts.sum()).log())

    def alignment_loss(self, x: Tensor, states: Tensor, lengths: Lengths = None) -> Tensor:
        """The mean cross-entropy of the known steps of (sequences, steps) `states`."""
        states = _known_states(states, x, lengths, self.n_states).flatten()
        logits = self.logits(x, lengths).flatten(0, 1)
        total = nn.functional.cross_entropy(logits, states, ignore_index=UNKNOWN, reduction="sum")
        return total / (states != UNKNOWN).sum().clamp(min=1)


class NeuralHMM(nn.Module):
    """An HMM whose start, transitions and emission model are all trainable.

    Parameters
    ----------
    emission : a module from (sequences, steps, ...) to (sequences, steps, N) log-densities or scores.
        Wrap a classifier in `ScaledLikelihood`.
    start, transitions : (N,) and (N, N) probabilities to begin from. Zeros stay zero.
    """

    start_ruled_out: Tensor
    transitions_ruled_out: Tensor

    def __init__(self, emission: nn.Module, start: TensorLike, transitions: TensorLike) -> None:
        super().__init__()
        start = distributions("start", _listed(start), 1)
        transitions = distributions("transitions", _listed(transitions), 2)
        check_shape("transitions", transitions, (len(start),) * 2, "the start probabilities")
        self.emission, self.n_states = emission, len(start)
        # Zeros are kept in masks, since weight decay would turn a logit of -inf into NaN.
        self.start_logits, self.transition_logits = (
            nn.Parameter(torch.tensor(np.where(probs > 0, safe_log(probs), 0.0).tolist()))
            for probs in (start, transitions)
        )
        self.register_buffer("start_ruled_out", torch.from_numpy(start == 0))
        self.register_buffer("transitions_ruled_out", torch.from_numpy(transitions == 0))

    @property
    def log_start(self) -> Tensor:
        return self.start_logits.masked_fill(self.start_ruled_out, -torch.inf).log_softmax(0)

    @property
    def log_transitions(self) -> Tensor:
        return self.transition_logits.masked_fill(self.transitions_ruled_out, -torch.inf).log_softmax(1)

    def scores(self, x: Tensor, lengths: Lengths = None) -> Tensor:
        return _call(self.emission, x, lengths)

    def forward(self, x: Tensor, lengths: Lengths = None) -> Tensor:
        """Each sequence's log-likelihood. Maximise it if `emission` gives true log-densities."""
        return functional.log_likelihood(self.log_start, self.log_transitions, self.scores(x, lengths), lengths)

    def conditional_loss(self, x: Tensor, labels: Tensor, lengths: Lengths = None) -> Tensor:
        """-log P(labels | x) for each step of the batch: what trains a classifier end to end.

        `labels` is (sequences, steps) states, with -1 where unknown. Or it is a boolean mask of the states that are
        allowed, of shape (sequences, steps, N), or (sequences, 1, N) if it holds for whole sequences.
        """
        if labels.dtype != torch.bool:
            states = _known_states(labels, x, lengths, self.n_states)[..., None]
            labels = (states == torch.arange(self.n_states, device=states.device)) | (states == UNKNOWN)
        elif labels.shape not in [(len(x), steps, self.n_states) for steps in (1, x.shape[1])]:
            raise DataError(f"A mask must have shape {(*x.shape[:2], self.n_states)}, or 1 in place of the steps.")
        # The loss is a small difference of large sums, which float32 would round away.
        chain, scores = (self.log_start, self.log_transitions), self.scores(x, lengths).cpu().double()
        agreeing = functional.log_likelihood(*chain, scores.masked_fill(~labels.cpu(), -torch.inf), lengths)
        if agreeing.isinf().any():
            raise DataError(f"No path agrees with the labels of sequence {int(agreeing.argmin())} of this batch.")
        gap = (functional.log_likelihood(*chain, scores, lengths) - agreeing).sum()
        return (gap / checked_lengths(lengths, x.shape[0], x.shape[1]).sum()).to(self.start_logits)

    @torch.no_grad()
    def posteriors(self, x: Tensor, lengths: Lengths = None) -> Tensor:
        return functional.posteriors(self.log_start, self.log_transitions, self.scores(x, lengths), lengths)

    @torch.no_grad()
    def viterbi(self, x: Tensor, lengths: Lengths = None) -> functional.Paths:
        return functional.viterbi(self.log_start, self.log_transitions, self.scores(x, lengths), lengths)


def _listed(values: TensorLike) -> ArrayLike:
    return values.tolist() if isinstance(values, Tensor) else values


def _call(module: nn.Module, x: Tensor, lengths: Lengths) -> Tensor:
    """`module(x)`, with the lengths too if its `forward` has a parameter of that name."""
    if x.ndim < 2:
        raise DataError(f"x has shape {tuple(x.shape)}, but must begin with (sequences, steps).")
    if "lengths" not in inspect.signature(module.forward).parameters:
        return module(x)
    return module(x, lengths=torch.from_numpy(checked_lengths(lengths, x.shape[0], x.shape[1])))
