"""What marks a gene's start: the codon, a ribosome binding site, and the bases on either side."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from hidmark.apps.genes.codes import BASES, START_CODONS
from hidmark.apps.genes.content import Content
from hidmark.apps.genes.kernels.frames import BREAK, N_CODES, score_surroundings
from hidmark.apps.genes.tables import checked, normalized, padded
from hidmark.arrays import AnyArray, FloatArray, IntArray
from hidmark.values import Value, storable

#: Where a six-base site may begin, from the start codon.
SITE_OFFSETS = np.arange(-22, -8)
#: Where the flanking triplets begin.
FLANK_OFFSETS = np.array([*range(-45, 0, 3), *range(3, 33, 3)])
# How many genes each prior is worth.
_CODON_PRIOR, _SITE_PRIOR, _WORD_PRIOR, _BASE_PRIOR, _TRIPLET_PRIOR = 20.0, 20.0, 2000.0, 200.0, 2000.0
_SITE_STEPS = 3
# Neighbouring flanks say much the same thing, and the site has already explained those that it may lie in.
_FLANK_EVIDENCE = np.where((FLANK_OFFSETS >= -15) & (FLANK_OFFSETS < -3), 0.3, 0.47)
_SITE_EVIDENCE = 0.6


@storable("genes.starts")
@dataclass(frozen=True, eq=False, repr=False)
class Starts(Value):
    """The signals around a start codon.

    Parameters
    ----------
    codon_shares : (3,) the probabilities of ATG, GTG and TTG
    site : (64, 64) the probability of each pair of triplets as the binding site
    site_places : the probability of a site at each of SITE_OFFSETS, and last of none
    flanks : (FLANK_OFFSETS, 64) the odds of each triplet, against its odds far from a start
    """

    codon_shares: FloatArray
    site: FloatArray
    site_places: FloatArray
    flanks: FloatArray

    def __post_init__(self) -> None:
        shapes = {"site_places": (len(SITE_OFFSETS) + 1,), "flanks": (len(FLANK_OFFSETS), 64)}
        self.set_fields(**checked(self, {"codon_shares": (3,), "site": (64, 64), **shapes}))

    def scores(self, codons: AnyArray, starts: IntArray, content: Content) -> FloatArray:
        """The log odds of what surrounds each start. A gene that is cut off has no start to judge."""
        flanks, sites = np.empty((2, len(starts)))
        tables = (FLANK_OFFSETS, padded(np.log(self.flanks), 0.0), SITE_OFFSETS, self.site_places)
        score_surroundings(codons, starts, *tables, _site_ratios(self.site, content), flanks, sites)
        return (flanks + _SITE_EVIDENCE * np.log(sites + self.site_places[-1])) * (codons[starts] != BREAK)

    def updated(self, last: Self, codons: AnyArray, starts: IntArray, weights: FloatArray, content: Content) -> Self:
        """With this as the prior: from starts of these weights. The search for the site goes on from `last`."""
        whole = codons[starts] != BREAK
        starts, weights = starts[whole], weights[whole]
        first_codons = np.bincount(codons[starts], weights, N_CODES)[START_CODONS]
        places = starts[:, None] + SITE_OFFSETS
        words = codons[places].astype(np.int64) * N_CODES + codons[places + 3]
        site, site_places = last.site, last.site_places
        for _ in range(_SITE_STEPS):
            site, site_places = self._site_step(site, site_places, words, weights, content)
        flanks = np.array([np.bincount(codons[starts + offset], weights, N_CODES)[:64] for offset in FLANK_OFFSETS])
        codon_shares = normalized(first_codons + _CODON_PRIOR * self.codon_shares)
        return type(self)(codon_shares, site, site_places, _flank_odds(flanks, self.flanks, content))

    def _site_step(
        self, site: FloatArray, places: FloatArray, words: IntArray, weights: FloatArray, content: Content
    ) -> tuple[FloatArray, FloatArray]:
        """A step of EM, in which the place of each gene's site is hidden."""
        odds = _site_ratios(site, content).ravel()[words] * places[:-1]
        scale = weights / (odds.sum(axis=1) + places[-1])
        odds *= scale[:, None]
        seen = np.bincount(words.ravel(), odds.ravel(), N_CODES**2).reshape(N_CODES, N_CODES)[:64, :64]
        counts = seen + _SITE_PRIOR * self.site
        letters = np.concatenate([_base_counts(counts.sum(axis=1)), _base_counts(counts.sum(axis=0))])
        site = (counts + _WORD_PRIOR * _words(normalized(letters))) / (counts.sum() + _WORD_PRIOR)
        place_counts = np.append(odds.sum(axis=0), scale.sum() * places[-1])
        return site, normalized(place_counts + _SITE_PRIOR * self.site_places)


def _site_ratios(site: FloatArray, content: Content) -> FloatArray:
    return padded(site / (content.background[:, None] * content.background_pairs), 1.0, axes=2)


def _words(letters: FloatArray) -> FloatArray:
    """(64, 64) probabilities of six independent bases, from (6, 4) of each."""
    return np.outer(_triplets(letters[:3]), _triplets(letters[3:]))


def _triplets(bases: FloatArray) -> FloatArray:
    """(..., 64) products of (..., 3, 4) factors."""
    return bases[..., range(3), BASES].prod(axis=-1)


def _base_counts(triplets: FloatArray) -> FloatArray:
    """(..., 3, 4) sums of (..., 64) counts."""
    return np.einsum("...t,tpb->...pb", triplets, np.eye(4)[BASES])


def _flank_odds(counts: AnyArray, prior_odds: FloatArray, content: Content) -> FloatArray:
    """Few genes tell how common each base is at each place, and many how common each triplet is."""
    usual = np.where(FLANK_OFFSETS[:, None] < 0, content.background, content.mean_usage + 1e-9)
    expected = normalized(usual * prior_odds ** (1 / _FLANK_EVIDENCE[:, None]))
    bases = _base_counts(expected)
    tilted = normalized(expected * _triplets(normalized(_base_counts(counts) + _BASE_PRIOR * bases) / bases))
    return (normalized(counts + _TRIPLET_PRIOR * tilted) / usual) ** _FLANK_EVIDENCE[:, None]
