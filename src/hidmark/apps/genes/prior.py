"""What can be said of an organism's genes from its GC content alone."""

from functools import cache
from pathlib import Path

import numpy as np

from hidmark.apps.genes.codes import AMINO_ACIDS, stop_codons
from hidmark.apps.genes.content import Content
from hidmark.apps.genes.layout import Layout
from hidmark.apps.genes.model import GeneModel
from hidmark.apps.genes.starts import Starts
from hidmark.apps.genes.tables import normalized
from hidmark.arrays import FloatArray, IntArray

#: The coefficients that ship. benchmarks/genes_prior.py makes them.
SHIPPED = Path(__file__).with_name("prior.npz")
# Models are made at steps of GC content, within the range in which life is found.
_GC_STEP, _GC_RANGE = 0.03, (0.15, 0.78)
# The share of its amino acid that a reassigned stop codon writes where GC is scarce. It falls to half at 50% GC.
_REASSIGNED_SHARES = {4: 0.8, 15: 0.5, 25: 0.5}


def rounded_gc(gc: FloatArray | float) -> FloatArray:
    return np.round(np.clip(gc, *_GC_RANGE) / _GC_STEP) * _GC_STEP


def logit(gc: float) -> float:
    return float(np.log(gc / (1 - gc)))


class Prior:
    """The logarithm of each number in a model of code 11 is linear in the logit of the GC content.

    Parameters
    ----------
    lines : for each table of `Content`, `Starts` and `Layout`, its (2, ...) intercepts and slopes
    rna_words : as `GeneModel` holds them
    """

    def __init__(self, lines: dict[str, FloatArray], rna_words: IntArray) -> None:
        self.lines, self.rna_words = lines, rna_words
        self._models: dict[tuple[int, float], GeneModel] = {}

    def model(self, code: int, gc: float) -> GeneModel:
        gc = float(rounded_gc(gc))
        if (code, gc) not in self._models:
            self._models[code, gc] = self._usual_model(gc) if code == 11 else _recoded(self.model(11, gc), code, gc)
        return self._models[code, gc]

    def _usual_model(self, gc: float) -> GeneModel:
        table = {name: np.exp(intercept + slope * logit(gc)) for name, (intercept, slope) in self.lines.items()}
        class_shares, background, codon_shares, site_places = (
            normalized(table[name]) for name in ("class_shares", "background", "codon_shares", "site_places")
        )
        return GeneModel(
            Content(11, class_shares, _usage(table["usage"], 11), table["context"], background),
            Starts(codon_shares, table["site"] / table["site"].sum(), site_places, table["flanks"]),
            Layout(float(table["mean_length"]), table["gaps"], float(table["far_share"]), float(table["mean_far"])),
            self.rna_words,
        )


@cache
def shipped_prior() -> Prior:
    with np.load(SHIPPED) as stored:
        lines = {name: stored[name].astype(np.float64) for name in stored.files if name != "rna_words"}
        return Prior(lines, stored["rna_words"])


def _recoded(model: GeneModel, code: int, gc: float) -> GeneModel:
    """A model of code 11, with a stop codon given to an amino acid."""
    meanings, was_stop, usage = np.array(list(AMINO_ACIDS[code])), stop_codons(11), model.content.usage.copy()
    (codon,) = np.flatnonzero(was_stop & ~stop_codons(code))
    synonyms = (meanings == meanings[codon]) & ~was_stop
    share = _REASSIGNED_SHARES[code] * (1 - gc) ** 2 / ((1 - gc) ** 2 + gc**2)
    usage[:, codon] = share * usage[:, synonyms].sum(axis=1)
    usage[:, synonyms] *= 1 - share
    return model.replace(content=model.content.replace(code=code, usage=_usage(usage, code)))


def _usage(weights: FloatArray, code: int) -> FloatArray:
    return normalized(weights * ~stop_codons(code)) + normalized(weights * stop_codons(code))
