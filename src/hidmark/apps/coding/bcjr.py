"""The posterior of each input bit."""

import numpy as np

from hidmark.apps.coding.kernels.layout import SEGMENT
from hidmark.apps.coding.trellis import Trellis, contradiction, row_slices
from hidmark.arrays import FloatArray
from hidmark.kernels.simd.linking import Linked
from hidmark.runtime.threads import parallel_map
from hidmark.runtime.workspace import Workspace

_input_odds = Linked("hidmark.apps.coding.kernels.bcjr", "input_odds")
_input_log_odds = Linked("hidmark.apps.coding.kernels.bcjr", "input_log_odds")
_STEPS_A_TASK = 1 << 13
#: The nats that a float64 spans below 1, with a margin.
_FLOAT_RANGE = 650


def input_llrs(trellis: Trellis, llrs: FloatArray, tail: bool) -> FloatArray:
    """The (blocks, steps) log-likelihood ratios of the inputs, from the (blocks, steps, outputs) coded bits'."""
    result = np.empty(llrs.shape[:2])

    def smooth(rows: slice) -> None:
        result[rows] = _forward_backward(trellis, llrs[rows], trellis.memory if tail else 0)

    if result.size:
        parallel_map(smooth, row_slices(len(llrs), max(_STEPS_A_TASK // llrs.shape[1], 1)))
    if np.isnan(result).any():
        raise contradiction()
    return result


def _may_underflow(llrs: FloatArray, window: int) -> bool:
    """A state's weight, against the best one's, depends on a window of the register's length to each side."""
    sizes, width = np.abs(llrs).ravel(), window * llrs.shape[2]
    if sizes.max() * width <= _FLOAT_RANGE:
        return False
    totals = np.cumsum(np.minimum(sizes, _FLOAT_RANGE + 1))
    return bool(totals[:width][-1] > _FLOAT_RANGE or (totals[width:] - totals[:-width] > _FLOAT_RANGE).any())


def _forward_backward(trellis: Trellis, llrs: FloatArray, zeros: int) -> FloatArray:
    blocks, steps, _ = llrs.shape
    in_logs = _may_underflow(llrs, 2 * trellis.shape.memory + 2)
    with Workspace.borrow() as space, np.errstate(divide="ignore", invalid="ignore"):
        evidence, odds = space.array("evidence", *llrs.shape, 2), space.array("odds", blocks, steps, 2)
        evidence[..., 0], evidence[..., 1] = llrs, -llrs
        np.minimum(evidence, 0.0, out=evidence)
        if not in_logs:
            np.exp(evidence, out=evidence)
        rows = {"checkpoints": -(-steps // SEGMENT), "alpha": SEGMENT + 1, "beta": 2}
        memory = [space.array(name, count, trellis.n_states) for name, count in rows.items()]
        kernel = _input_log_odds if in_logs else _input_odds
        kernel(evidence.reshape(blocks, steps, -1), trellis.float_signs, zeros, *memory, odds)
        return odds[..., 0] - odds[..., 1] if in_logs else np.log(odds[..., 0] / odds[..., 1])
