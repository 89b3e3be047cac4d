"""The domains of a protein, found with profiles of their families.

    python examples/domains.py 7LESS_DROME fn3.hmm Pkinase.hmm

The files are in HMMER's tutorial folder (github.com/EddyRivasLab/hmmer): the fruit fly's protein Sevenless, from
UniProt, and two families from Pfam. This draws domains.png, and needs the `bio` extra for a Swiss-Prot file.
"""

import sys

from matplotlib.figure import Figure

from hidmark.apps import profile

protein, *files = sys.argv[1:]
families = [family for file in files for family in profile.read_profiles(file)]
hits = next(iter(profile.scan(families, protein)))

figure = Figure(figsize=(10, 2.4), layout="constrained")
ax = figure.subplots()
for hit in hits:
    domains = [domain for domain in hit.domains if domain.included]
    print(f"{hit.name}: {hit.score:.1f} bits; {', '.join(f'{own.ali_from}-{own.ali_to}' for own in domains)}")
    starts, lengths = zip(*((domain.ali_from, domain.ali_to - domain.ali_from + 1) for domain in domains))
    ax.bar(starts, [domain.score for domain in domains], lengths, align="edge", label=hit.name)
ax.set(xlabel="residue", ylabel="score, bits", xlim=(0, None))
ax.legend()
figure.savefig("domains.png", dpi=85)
