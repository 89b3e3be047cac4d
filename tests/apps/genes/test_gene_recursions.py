import os
import subprocess
import sys
from itertools import combinations, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hidmark.apps.genes import parsing
from hidmark.apps.genes.kernels.frames import BREAK
from hidmark.apps.genes.strands import Strands


@given(st.integers(0, 10_000), st.integers(0, 8), st.sampled_from([1, 400]))
def test_posteriors_match_enumeration(seed, n, scale):
    rng, overlap = np.random.default_rng(seed), 4
    lefts = rng.integers(0, 30, n)
    rights, strands = lefts + rng.integers(1, 12, n), rng.integers(0, 2, n).astype(np.uint8)
    weights, gaps = rng.normal(0, scale, n), rng.normal(0, 2, (2, 2, 10))

    def link(a, b):
        gap = lefts[b] - rights[a]
        if lefts[a] >= lefts[b] or rights[a] >= rights[b] or gap < -overlap:
            return -np.inf
        return gaps[strands[a], strands[b], gap + overlap] if gap + overlap < 10 else 0.0

    parses = [parse for size in range(n + 1) for parse in combinations(np.argsort(lefts), size)]
    scores = np.array([weights[list(parse)].sum() + sum(link(*pair) for pair in pairwise(parse)) for parse in parses])
    total = np.logaddexp.reduce(scores)
    expected = [np.exp(scores[[gene in parse for parse in parses]] - total).sum() for gene in range(n)]
    lattice, ends = parsing.Lattice(lefts, rights, strands, weights, gaps, overlap), np.array([0, 15, 25, 50])
    last_ends = np.array([rights[list(parse)].max(initial=0) for parse in parses])
    totals = [np.logaddexp.reduce(scores[last_ends <= end]) for end in ends]
    assert lattice.log_totals(ends) == pytest.approx(totals, abs=1e-9)
    assert lattice.posteriors() == pytest.approx(expected, abs=1e-9)


@given(st.integers(0, 10_000), st.integers(0, 500), st.sampled_from([4, 11, 15, 25]))
def test_candidates_are_every_open_frame(mirror, seed, length, code):
    dna = "".join(np.random.default_rng(seed).choice(list("ACGT"), length, p=[0.17, 0.3, 0.33, 0.2]))
    stops, expected = {"TAA", "TAG", "TGA"} - {{4: "TGA", 15: "TAG", 25: "TGA"}.get(code)}, []
    for reverse, text in enumerate([dna, mirror(dna)]):
        for first in range(length - 2):
            ends = [i + 3 for i in range(first, length - 2, 3) if text[i : i + 3] in stops]
            end = ends[0] if ends else length - (length - first) % 3
            span = (length - end, length - first, 1) if reverse else (first, end, 0)
            expected += [span] * (
                text[first : first + 3] in ("ATG", "GTG", "TTG") and end - first >= (90 if ends else 60)
            )
            expected += [span] * (first < 3 and end - first >= 60)
    strands = Strands([dna.encode()])
    lefts, rights, reverse = strands.spans(*strands.candidates(code))
    assert sorted(zip(lefts - strands.offsets[0], rights - strands.offsets[0], reverse)) == sorted(expected)


def test_scores_are_sums_over_codons(simulated, model):
    dna = Strands([simulated[0][500:3000].encode()])
    starts, stops = dna.candidates(11)
    kept, scores = parsing._shortlist(dna, starts, stops, model.content, model.starts, model.layout, -20.0)
    assert len(kept) > 20
    for start, stop, score in zip(starts[kept], stops[kept], scores.T):
        codons = dna.codons[start : stop + 1 : 3]
        expected = model.content.pair_scores[codons[:-1], codons[1:]].sum(axis=0)
        expected += model.content.first_codon_scores(model.starts.codon_shares)[codons[0]]
        assert score == pytest.approx(expected + model.layout.length_scores[(codons == BREAK).sum(), len(codons) - 1])


def test_each_contig_has_the_odds_that_it_would_alone(simulated, model):
    contigs = [simulated[0][:3000].encode(), b"", b"ACGT" * 5, simulated[0][3000:5000].encode()]
    alone = [model.parses(Strands([contig])).log_odds()[0] for contig in contigs]
    assert model.parses(Strands(contigs)).log_odds() == pytest.approx(alone)
    assert min(alone[0], alone[3]) > 20


def test_the_shortlist_changes_no_call(simulated, model, monkeypatch):
    quick = model.find(simulated[0])
    monkeypatch.setattr(parsing, "FLOOR", -1e6)
    monkeypatch.setattr(parsing, "MARGIN", 1e6)
    assert [gene[:4] for gene in model.find(simulated[0])] == [gene[:4] for gene in quick]


def test_cached_kernels_run_without_numba_and_damaged_ones_are_rebuilt(tmp_path):
    script = (
        "import sys; from hidmark.apps.genes.strands import Strands;"
        "print(Strands([b'ACGT']).codons[128], 'numba' in sys.modules)"
    )

    def attempt():
        environment = {**os.environ, "HIDMARK_CACHE": str(tmp_path)}
        return subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True).stdout

    assert (attempt(), attempt()) == ("6 True\n", "6 False\n")
    (stored,) = tmp_path.glob("read_codons-*")
    stored.write_bytes(stored.read_bytes()[:-100])
    assert attempt() == "6 True\n"
