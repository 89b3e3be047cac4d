"""Split a genome into GC-rich and AT-rich regions with a plain two-state HMM.

    python examples/genome_composition.py GENOME

GENOME is FASTA or GenBank. Try phage lambda (NCBI RefSeq NC_001416), whose left half is rich in G and C.
This draws genome_composition.png.
"""

import sys

import numpy as np
from matplotlib.figure import Figure

import hidmark as hm
from hidmark.apps.genes import read_genome

name, letters = max(read_genome(sys.argv[1]).contigs.items(), key=lambda contig: len(contig[1]))
code_of = np.full(256, np.nan)  # an ambiguous base is a missing observation
code_of[list(b"ACGT")] = range(4)
bases = code_of[np.frombuffer(letters, np.uint8)]

# Regions are thousands of bases long, so start from states that seldom switch.
guess = hm.HMM(
    start=[0.5, 0.5],
    transitions=[[0.9999, 0.0001], [0.0001, 0.9999]],
    emission=hm.Categorical([[0.3, 0.2, 0.2, 0.3], [0.2, 0.3, 0.3, 0.2]]),
    states=["AT-rich", "GC-rich"],
)
model = hm.fit(bases, init=guess).model

for state, probs in zip(model.states, model.emission.probs):
    print(f"# {state}: {probs[1] + probs[2]:.1%} GC")
regions = model.viterbi(bases).segments()
for region in regions:
    print(name, region.start + 1, region.stop, region.label, sep="\t")

width = max(len(bases) // 200, 1)
windows = np.isin(bases[: len(bases) // width * width], (1, 2)).reshape(-1, width)
figure = Figure(figsize=(10, 2.6), layout="constrained")
ax = figure.subplots()
ax.plot(width * (np.arange(len(windows)) + 0.5), 100 * windows.mean(axis=1), color="black", linewidth=1)
for region in regions:
    ax.axvspan(region.start, region.stop, color=f"C{region.state}", alpha=0.3, linewidth=0)
ax.set(
    xlabel="base", ylabel=f"% GC in {width} bases", xlim=(0, len(bases)), title="Orange is GC-rich, and blue AT-rich"
)
figure.savefig("genome_composition.png", dpi=85)
