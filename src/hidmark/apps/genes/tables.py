"""Small tables of probabilities, as the parts of the model hold them."""

import numpy as np

from hidmark.apps.genes.kernels.frames import N_CODES
from hidmark.arrays import AnyArray, FloatArray, check_shape, positive, require

# Within this range, no product of the model's factors overflows or vanishes.
_EXTREME = 1e30


def normalized(counts: AnyArray) -> FloatArray:
    return counts / counts.sum(axis=-1, keepdims=True)


def padded(table: FloatArray, neutral: float, axes: int = 1) -> FloatArray:
    """Extend the last axes from the 64 codons to all codes, so that an unknown codon is no evidence."""
    whole = np.full(table.shape[:-axes] + (N_CODES,) * axes, neutral)
    whole[tuple(map(slice, table.shape))] = table
    return whole


def checked(part: object, shapes: dict[str, tuple[int, ...]]) -> dict[str, FloatArray]:
    """These fields of `part`, as positive arrays of these shapes. The kernels check no index themselves."""
    arrays = {name: positive(name, getattr(part, name), len(shape)) for name, shape in shapes.items()}
    for name, array in arrays.items():
        check_shape(name, array, shapes[name], "gene models")
        require((array > 1 / _EXTREME) & (array < _EXTREME), name, array, "that is too extreme")
    return arrays
