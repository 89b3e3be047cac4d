"""What a search reports, and how hard it looks."""

import math
from dataclasses import dataclass
from typing import TypedDict

from hidmark.arrays import whole_number
from hidmark.errors import ModelError


@dataclass(frozen=True)
class Options:
    """HMMER's options, with its defaults. A bit-score threshold replaces the E-value beside it.

    Parameters
    ----------
    E, T; domE, domT : thresholds to report a sequence; and a domain
    incE, incT; incdomE, incdomT : thresholds to call them significant
    cutoffs : "GA", "TC" or "NC", to take all thresholds from each profile's own line
    Z, domZ : the number of targets for E-values, and for conditional E-values
    filters : False is HMMER's --max
    bias_filter, null2 : False is --nobias; and --nonull2
    F1, F2, F3 : P-values needed to pass the MSV, Viterbi and Forward filters. The last two are 1e-3 and 1e-5 for
        proteins, and 3e-3 and 3e-5 for DNA
    seed : for the paths sampled where domains lie close together
    threads : by default HIDMARK_THREADS, or every processor
    strand : "watson" or "crick", to search only the given or only the reverse strand of DNA
    """

    E: float = 10.0
    T: float | None = None
    domE: float = 10.0
    domT: float | None = None
    incE: float = 0.01
    incT: float | None = None
    incdomE: float = 0.01
    incdomT: float | None = None
    cutoffs: str | None = None
    Z: float | None = None
    domZ: float | None = None
    filters: bool = True
    bias_filter: bool = True
    null2: bool = True
    F1: float = 0.02
    F2: float | None = None
    F3: float | None = None
    seed: int = 42
    threads: int | None = None
    strand: str | None = None

    def __post_init__(self) -> None:
        for name in ("E", "domE", "incE", "incdomE", "Z", "domZ", "F1", "F2", "F3"):
            if (value := getattr(self, name)) is not None and not value > 0:
                raise ModelError(f"{name} is {value}, but it must be positive.")
        for name in ("T", "domT", "incT", "incdomT", "Z", "domZ"):
            if (value := getattr(self, name)) is not None and not math.isfinite(value):
                raise ModelError(f"{name} is {value}, but it must be finite.")
        if self.cutoffs not in (None, "GA", "TC", "NC"):
            raise ModelError(f"cutoffs is {self.cutoffs!r}, but it must be GA, TC or NC.")
        if self.cutoffs and (self.T, self.domT, self.incT, self.incdomT) != (None,) * 4:
            raise ModelError("Give either bit-score thresholds or a profile's own cutoffs, not both.")
        if self.strand not in (None, "watson", "crick"):
            raise ModelError(f"strand is {self.strand!r}, but it must be watson or crick.")
        whole_number("seed", self.seed, 0, 2**32 - 1)
        if self.threads is not None:
            whole_number("threads", self.threads)


class Keywords(TypedDict, total=False):
    """The fields of `Options`, as the searches take them."""

    E: float
    T: float | None
    domE: float
    domT: float | None
    incE: float
    incT: float | None
    incdomE: float
    incdomT: float | None
    cutoffs: str | None
    Z: float | None
    domZ: float | None
    filters: bool
    bias_filter: bool
    null2: bool
    F1: float
    F2: float | None
    F3: float | None
    seed: int
    threads: int | None
    strand: str | None
