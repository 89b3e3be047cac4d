"""Student-t densities and sums of a (D, rows) block.

`table` is (N, D, 4): the location, 1 / (scale * sqrt(dof)), -(dof + 1) / 2 and the log normaliser. The first two
standardise a cell to z, and its density is a power of 1 + z**2.
"""

from hidmark.arrays import FloatArray
from hidmark.kernels.densities.gaussian import STRETCH
from hidmark.kernels.products import REGISTER, ROWS
from hidmark.kernels.simd.elementary import log
from hidmark.kernels.simd.jit import kernel
from hidmark.kernels.simd.pointer import at, scalars, vectors
from hidmark.kernels.simd.vector import fma, splat, sum_lanes, where

N_SUMS = 9


@kernel
def student_log_density(block: FloatArray, table: FloatArray, out: FloatArray) -> None:
    x, result = vectors(block, ROWS), vectors(out, ROWS)
    for chunk in range(block.shape[1] // ROWS):
        for state in range(len(out)):
            terms, total = at(scalars(table), state * len(block), 0), splat(0.0, ROWS)
            for column in range(len(block)):
                z = (x[column, chunk] - terms[column, 0]) * terms[column, 1]
                total += where(z == z, fma(log(fma(z, z, 1.0)), terms[column, 2], terms[column, 3]), 0.0)
            result[state, chunk] = total


@kernel
def student_sums(block: FloatArray, weights: FloatArray, table: FloatArray, out: FloatArray) -> None:
    """Add to (N_SUMS, N, D) `out` the weighted sums of 1, log(1 + z**2), and z**k / (1 + z**2)**3 for k up to 6."""
    x, w, n_chunks = vectors(block, REGISTER), vectors(weights, REGISTER), block.shape[1] // REGISTER
    for begin in range(0, n_chunks, STRETCH // REGISTER):
        for state in range(len(weights)):
            for column in range(len(block)):
                location, unit = table[state, column, 0], table[state, column, 1]
                count = logs = m0 = m1 = m2 = m3 = m4 = m5 = m6 = splat(0.0, REGISTER)
                for chunk in range(begin, min(begin + STRETCH // REGISTER, n_chunks)):
                    z = (x[column, chunk] - location) * unit
                    weight, z = where(z == z, w[state, chunk], 0.0), where(z == z, z, 0.0)
                    # Each of these three factors is at most 1, so no power of z can overflow.
                    v = 1.0 / fma(z, z, 1.0)
                    vz = v * z
                    vzz = vz * z
                    low, high = weight * v * v, weight * vzz * vzz
                    count, logs = count + weight, fma(weight, log(fma(z, z, 1.0)), logs)
                    m0, m1, m2 = fma(low, v, m0), fma(low, vz, m1), fma(low, vzz, m2)
                    m3 = fma(weight * vz, vz * vz, m3)
                    m4, m5, m6 = fma(high, v, m4), fma(high, vz, m5), fma(high, vzz, m6)
                sums = (count, logs, m0, m1, m2, m3, m4, m5, m6)
                for k in range(N_SUMS):
                    out[k, state, column] += sum_lanes(sums[k])
