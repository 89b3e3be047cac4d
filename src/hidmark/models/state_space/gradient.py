"""The log-likelihood's gradient from one smoothing pass: it is the expected gradient of the complete data's."""

import numpy as np

from hidmark.arrays import FloatArray, read_only
from hidmark.kernels.recursions.kalman_matrices import Series
from hidmark.models.state_space.covariances import diffuse_states, finite_part, square_root
from hidmark.models.state_space.passes import Linear, matrices_of, packed_start, run_kalman
from hidmark.models.state_space.rows import Rows, Task

#: The parameters by name.
Parts = dict[str, FloatArray]


def has_gradient(parts: Parts) -> bool:
    """Whether every covariance is far enough from singular for `gradient` to keep its digits."""
    known = ~diffuse_states(parts["start_covariance"])
    start = square_root(finite_part(parts["start_covariance"]))[np.ix_(known, known)]
    roots = (start, square_root(parts["dynamics_noise"]), square_root(parts["observation_noise"]))
    return all((root.diagonal() > 1e-6 * np.linalg.norm(root, axis=1)).all() for root in roots)


def gradient(parts: Parts, series: Series, rows: Rows, weights: FloatArray) -> Parts:
    """The gradient for each matrix, where both noise covariances have an inverse. `weights` has one for each row."""
    means, covariances = _smooth_pairs(parts, series, rows)
    n, firsts = len(parts["start_mean"]), rows.offsets[:-1]
    moving = weights * (rows.gaps if len(rows.gaps) else 1.0)
    moving[firsts] = 0.0
    return {
        **_of_start(parts, means[firsts, :n], covariances[firsts, :n, :n], weights[firsts]),
        **_of_dynamics(parts, means, covariances, series.pushes, rows.inputs, moving),
        **_of_observation(parts, means[:, :n], covariances[:, :n, :n], series.values[0], rows.inputs, weights),
    }


def _smooth_pairs(parts: Parts, series: Series, rows: Rows) -> tuple[FloatArray, FloatArray]:
    """Smooth the state together with its predecessor, as one state of twice the size."""
    n = len(parts["start_mean"])
    beside, both = ((0, 0), (0, n)), ((0, n), (0, n))
    dynamics = np.pad(np.vstack([parts["dynamics"], np.eye(n)]), beside)
    noise, observation = np.pad(parts["dynamics_noise"], both), np.pad(parts["observation"], beside)
    start = packed_start(np.pad(parts["start_mean"], (0, n)), np.pad(parts["start_covariance"], both))
    pairs = series._replace(pushes=read_only(np.pad(series.pushes, ((0, 0), *beside))))
    matrices = matrices_of([Linear(dynamics, noise, observation, parts["observation_noise"])])
    found = run_kalman(matrices, pairs, rows, start, Task.SMOOTH)
    return found.means, found.covariances


def _of_start(parts: Parts, means: FloatArray, covariances: FloatArray, weights: FloatArray) -> Parts:
    known = ~diffuse_states(parts["start_covariance"])
    precision, gaps = _inverse(finite_part(parts["start_covariance"])), means - parts["start_mean"]
    squares = np.tensordot(weights, covariances, 1) + (gaps.T * weights) @ gaps
    spread = precision @ np.where(known & known[:, None], squares, 0.0) @ precision - weights.sum() * precision
    return {"start_mean": precision @ (weights @ gaps), "start_covariance": spread / 2}


def _of_dynamics(
    parts: Parts,
    means: FloatArray,
    covariances: FloatArray,
    pushes: FloatArray,
    inputs: FloatArray,
    weights: FloatArray,
) -> Parts:
    n = len(parts["start_mean"])
    to_noise, precision = np.hstack([np.eye(n), -parts["dynamics"]]), _inverse(parts["dynamics_noise"])
    noise = means @ to_noise.T - (pushes[0] if len(pushes) else 0.0)
    spread = to_noise @ np.tensordot(weights, covariances, 1)
    weighted = noise.T * weights
    squares = weighted @ noise + spread @ to_noise.T
    return {
        "dynamics": precision @ (weighted @ means[:, n:] + spread[:, n:]),
        "control": precision @ weighted @ inputs,
        "dynamics_noise": (precision @ squares @ precision - weights.sum() * precision) / 2,
    }


def _of_observation(
    parts: Parts, means: FloatArray, covariances: FloatArray, y: FloatArray, inputs: FloatArray, weights: FloatArray
) -> Parts:
    """Rows that miss the same cells share the precision of the cells that they have."""
    design, noise, seen = parts["observation"], parts["observation_noise"], ~np.isnan(y)
    errors = np.where(seen, y - means @ design.T, 0.0)
    order = np.lexsort(seen.T)
    of_design, of_noise = np.zeros_like(design), np.zeros_like(noise)
    for rows in np.split(order, np.flatnonzero(np.diff(seen[order], axis=0).any(axis=1)) + 1):
        cells = np.ix_(seen[rows[0]], seen[rows[0]])
        precision = np.zeros_like(noise)
        precision[cells] = np.linalg.inv(noise[cells])
        errors[rows] = errors[rows] @ precision
        spread = precision @ design @ np.einsum("t,tij->ij", weights[rows], covariances[rows])
        of_design -= spread
        of_noise += spread @ design.T @ precision - weights[rows].sum() * precision
    weighted = errors.T * weights
    return {
        "observation": of_design + weighted @ means,
        "observation_control": weighted @ inputs,
        "observation_noise": (of_noise + weighted @ errors) / 2,
    }


def _inverse(covariance: FloatArray) -> FloatArray:
    """The inverse over the parts that vary."""
    cells, inverse = np.ix_(covariance.diagonal() > 0, covariance.diagonal() > 0), np.zeros_like(covariance)
    inverse[cells] = np.linalg.inv(covariance[cells])
    return inverse
