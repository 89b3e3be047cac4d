"""A plain training loop over sequences of different lengths."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from hidmark.arrays import IntArray, whole_number
from hidmark.errors import DataError, ModelError
from hidmark.runtime import progress
from hidmark.torch.hybrid import UNKNOWN, ScaledLikelihood
from hidmark.torch.problem import TensorLike

_LARGEST_GRADIENT = 5.0


def minimize(
    module: nn.Module,
    loss: Callable[[Tensor, Any, Tensor], Tensor],
    sequences: Sequence[TensorLike],
    labels: Sequence[TensorLike] | None = None,
    steps: int = 500,
    batch_size: int = 16,
    learning_rate: float = 3e-3,
    seed: int = 0,
) -> list[float]:
    """Train `module` with AdamW on `loss(x, labels, lengths)` of padded batches. Return the loss at each step.

    The rate of learning rises for a tenth of the steps, then falls to zero. The module is left in evaluation mode.
    """
    whole_number("steps", steps), whole_number("batch_size", batch_size)
    if not len(sequences) or (labels is not None and len(labels) != len(sequences)):
        raise DataError("Training needs at least one sequence, and labels for each sequence or for none.")
    like = next(module.parameters())
    inputs = [_as_input(sequence, like) for sequence in sequences]
    targets = None if labels is None else [torch.as_tensor(part, device=like.device) for part in labels]
    lengths, history = np.array([len(sequence) for sequence in inputs]), []
    optimizer = torch.optim.AdamW(module.parameters(), learning_rate)
    module.train()
    with torch.random.fork_rng([]), progress.task("Training the network", steps) as advance:
        torch.manual_seed(seed)
        for step, chosen in enumerate(islice(_batches(lengths, batch_size, np.random.default_rng(seed)), steps)):
            x = pad_sequence([inputs[k] for k in chosen], batch_first=True)
            y = targets and _padded_labels([targets[k] for k in chosen], lengths[chosen])
            value = loss(x, y, torch.from_numpy(lengths[chosen]))
            if not value.isfinite():
                raise ModelError(f"The loss is {value.item()} at step {step}. Check the data, or lower learning_rate.")
            optimizer.param_groups[0]["lr"] = learning_rate * min(10 * (step + 1) / steps, 1 - step / steps)
            optimizer.zero_grad()
            value.backward()
            nn.utils.clip_grad_norm_(module.parameters(), _LARGEST_GRADIENT)
            optimizer.step()
            history.append(value.item())
            advance(1)
    module.eval()
    return history


def fit_alignments(
    network: nn.Module, n_states: int, sequences: Sequence[TensorLike], states: Sequence[TensorLike], **options: Any
) -> ScaledLikelihood:
    """Train `network`, in place, to tell each step's state, and divide it by the priors. `options` go to `minimize`."""
    if not len(states):
        raise DataError("Training needs the states of at least one sequence.")
    emission = ScaledLikelihood(network, n_states).to(next(network.parameters()))
    emission.count_priors(torch.cat([torch.as_tensor(part).long() for part in states]))
    minimize(emission, emission.alignment_loss, sequences, states, **options)
    return emission


def _as_input(sequence: TensorLike, like: Tensor) -> Tensor:
    """Measurements take the network's precision. Symbols stay integers, for an embedding."""
    tensor = torch.as_tensor(sequence, device=like.device)
    return tensor.to(like.dtype) if tensor.is_floating_point() else tensor


def _padded_labels(parts: list[Tensor], lengths: IntArray) -> Tensor:
    masks = parts[0].dtype == torch.bool
    for part, length in zip(parts, lengths):
        if len(part) != length and not (masks and len(part) == 1):
            raise DataError(f"A sequence of {length} steps has {len(part)} labels.")
    if masks:
        return pad_sequence([part.expand(length, -1) for part, length in zip(parts, lengths)], batch_first=True)
    return pad_sequence([part if part.is_floating_point() else part.long() for part in parts], True, UNKNOWN)


def _batches(lengths: IntArray, size: int, rng: np.random.Generator) -> Iterator[IntArray]:
    """Endless passes over the data. Sequences of roughly one length go together, to waste little on padding."""
    while True:
        order = np.argsort(lengths * rng.uniform(0.75, 1.25, len(lengths)))
        batches = np.array_split(order, -(-len(order) // size))
        yield from (batches[k] for k in rng.permutation(len(batches)))
