"""Families whose means follow cycles of time: the regressions that plain families become."""

from hidmark.data.batch import Batch
from hidmark.data.cells import is_missing
from hidmark.data.cycles import Cycles
from hidmark.data.design import distinct_values
from hidmark.emissions.base import Family
from hidmark.emissions.choice import FAMILIES
from hidmark.emissions.families.categorical import Categorical
from hidmark.emissions.families.gaussian import Gaussian
from hidmark.emissions.families.regression import Regression
from hidmark.emissions.mixed import Mixed
from hidmark.emissions.responses import DISTRIBUTIONS
from hidmark.errors import ModelError

_DISTRIBUTION_OF = {FAMILIES[name]: name for name in (Regression.distribution, *DISTRIBUTIONS)}
#: The cost of a categorical regression grows with the square of its symbols.
_MOST_SYMBOLS = 10


def with_cycles(family: Family | None, data: Batch, cycles: Cycles) -> Family:
    """`family`, with the cycles in each of its parts that is a regression or can be one."""
    changed = family and _with_cycles(family, data, cycles)
    if changed is None or changed == family:
        raise ModelError("None of the emission's families can become a regression on cycles.")
    return changed


def _with_cycles(family: Family, data: Batch, cycles: Cycles) -> Family:
    names = data.names or ()
    if family.kind is Regression:
        return Regression.family(**{"cycles": cycles, **family.options})
    if family.kind is Mixed:
        parts = family.options["families"].items()
        return Mixed.family(families={name: _with_cycles(part, data.select([name]), cycles) for name, part in parts})
    if family.kind not in _DISTRIBUTION_OF or family.options.keys() - {"floor", "min_variance"}:
        return family
    if family.kind is Categorical and not 1 < len(distinct_values(data, 0)) <= _MOST_SYMBOLS:
        return family
    # A regression of several responses would leave out a row that lacks any one of them.
    if len(names) > 1 and (
        family.kind is not Gaussian or any(is_missing(data.column(k)).any() for k in range(len(names)))
    ):
        return _with_cycles(Mixed.family(families=dict.fromkeys(names, family)), data, cycles)
    return Regression.family(
        covariates=(), cycles=cycles, distribution=_DISTRIBUTION_OF[family.kind], **family.settings
    )
