"""From padded tensors to what the core takes, and back."""

from typing import TypeAlias

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from hidmark.arrays import AnyArray, FloatArray, IntArray, check_shape, require
from hidmark.data.batch import Batch
from hidmark.emissions.families.supplied import LogDensity
from hidmark.errors import DataError, ModelError
from hidmark.inference import Chain, Observations
from hidmark.transitions import Dense

TensorLike: TypeAlias = Tensor | ArrayLike
Lengths: TypeAlias = TensorLike | None


def to_host(values: TensorLike) -> AnyArray:
    """The numbers of a tensor, without a copy if they are float32 or float64 and on the CPU."""
    tensor = values if isinstance(values, Tensor) else torch.from_numpy(np.array(values, np.float64))
    return (tensor if tensor.dtype == torch.float64 else tensor.float()).numpy(force=True)


def checked_lengths(lengths: Lengths, n_sequences: int, steps: int) -> IntArray:
    if lengths is None:
        return np.full(n_sequences, steps)
    counts = np.atleast_1d(to_host(lengths.double() if isinstance(lengths, Tensor) else lengths))
    if counts.shape != (n_sequences,):
        raise DataError(f"lengths has shape {counts.shape}, but there are {n_sequences} sequences.")
    wrong = ~((counts >= 1) & (counts <= steps) & (counts % 1 == 0))
    if wrong.any():
        k = wrong.argmax()
        raise DataError(f"lengths[{k}] is {counts[k]:g}, but must be a whole number from 1 to {steps}.")
    return counts.astype(np.int64)


def _log_weights(name: str, values: TensorLike, shape: tuple[int, ...]) -> FloatArray:
    weights = to_host(values).astype(np.float64)
    check_shape(name, weights, shape, "the scores")
    require(weights < 1e300, name, weights, "it must be a log weight: a number or -inf")
    return weights


class Problem:
    """The arguments of `log_likelihood`, checked, with the padding taken out.

    Attributes
    ----------
    rows : (sum of lengths, N) the scores, end to end
    """

    def __init__(
        self,
        log_start: TensorLike,
        log_transitions: TensorLike,
        scores: Tensor,
        lengths: Lengths,
        log_end: TensorLike | None,
    ) -> None:
        if not isinstance(scores, Tensor) or not scores.is_floating_point():
            raise ModelError("scores must be a tensor of floating-point numbers.")
        if scores.ndim not in (2, 3) or not scores.numel():
            raise DataError(
                f"scores has shape {tuple(scores.shape)}, not (sequences, steps, states) or (steps, states)."
            )
        self.dtype, self.device, self.single = scores.dtype, scores.device, scores.ndim == 2
        padded = to_host(scores).reshape(-1, *scores.shape[-2:])
        self.n_sequences, self.steps, n = padded.shape
        self.lengths = checked_lengths(lengths, self.n_sequences, self.steps)
        self._real = None if self.lengths.min() == self.steps else np.arange(self.steps) < self.lengths[:, None]
        self.rows = padded.reshape(-1, n) if self._real is None else padded[self._real]
        self.emission = LogDensity(n)
        self.chain = Chain(
            _log_weights("log_start", log_start, (n,)),
            Dense.from_log(_log_weights("log_transitions", log_transitions, (n, n))),
            None if log_end is None else _log_weights("log_end", log_end, (n,)),
        )
        self.data = self.observations()
        # Elsewhere NaN means missing. From a network it means that training has diverged.
        if not self.rows.max() < np.inf:
            row, state = np.argwhere(~(self.rows < np.inf))[0]
            place = self.data.batch.locate(row, state)
            raise DataError(f"{place} of scores is {self.rows[row, state]}, but must be a number or -inf.")

    def observations(self, chosen: AnyArray | None = None, weights: FloatArray | None = None) -> Observations:
        """All the sequences, or those that the mask `chosen` marks. `weights` has one for each of all."""
        rows, lengths = self.rows, self.lengths
        if chosen is not None and not chosen.all():
            rows, lengths = rows[np.repeat(chosen, lengths)], lengths[chosen]
            weights = None if weights is None else weights[chosen]
        return Observations(Batch.from_lengths(rows, lengths, weights), rows)

    def per_sequence(self, values: AnyArray) -> Tensor:
        # A long sequence's log-likelihood is beyond the range of half precision.
        tensor = torch.from_numpy(values).to(self.device, torch.promote_types(self.dtype, torch.float32), copy=True)
        return tensor[0] if self.single else tensor

    def per_step(self, rows: AnyArray, fill: int = 0, factors: FloatArray | None = None) -> Tensor:
        """Rows that lie end to end, as a new padded tensor. `factors` multiply the rows of each sequence."""
        dtype = self.rows.dtype if rows.dtype.kind == "f" else rows.dtype
        padded = np.empty((self.n_sequences, self.steps, *rows.shape[1:]), dtype)
        if self._real is None:
            padded[...] = rows.reshape(padded.shape)
        else:
            padded[self._real], padded[~self._real] = rows, fill
        if factors is not None and (factors != 1).any():
            padded *= factors.astype(dtype)[:, None, None]
        tensor = torch.from_numpy(padded[0] if self.single else padded)
        return tensor.to(self.device, self.dtype if tensor.is_floating_point() else None)
