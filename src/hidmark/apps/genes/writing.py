"""Writing genes as GFF3, and as FASTA with Prodigal's headers."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import IO
from urllib.parse import quote

import hidmark
from hidmark.apps.genes.gene import Gene, translate
from hidmark.apps.genes.genome import Genome
from hidmark.apps.genes.strands import base_counts

_LINE, _GENES_AT_ONCE = 60, 500
# Parts of the Shine-Dalgarno sequence, the strongest first, and the fewest and most bases from one to a start codon.
_MOTIFS = (b"AGGAGG", b"GGAGG", b"AGGAG", b"GGAG", b"GAGG", b"AGGA", b"GGA", b"GAG", b"AGG")
_NEAREST, _FARTHEST = 4, 12


def write_gff(genes: Sequence[Gene], genome: Genome, stream: IO[str], contigs_before: int = 0) -> None:
    """One CDS row for each gene. Its score is the gene's confidence.

    To go on with a file, give the number of contigs that it already has.
    """
    ids = {name: quote(name, safe=".:^*$@!+_?-|") for name in genome.contigs}
    lengths = {name: len(dna) for name, dna in genome.contigs.items() if dna}
    rows = [] if contigs_before else ["##gff-version 3\n"]
    rows += [f"##sequence-region {ids[name]} 1 {length}\n" for name, length in lengths.items()]
    rows += [
        f"{ids[name]}\thidmark\tregion\t1\t{length}\t.\t+\t.\tID={ids[name]}:1..{length};Is_circular=true\n"
        for name, length in lengths.items()
        if name in genome.circular
    ]
    last_code = None
    for number, (contig, start, end, strand, sure, start_sure, left, right, code) in zip(_numbers(genes), genes):
        if code != last_code:  # CheckM reads the code from this comment
            rows.append(f"# Model Data: version=hidmark.v{hidmark.__version__};transl_table={code}\n")
            last_code = code
        cuts = ";partial=true" * (left or right) + f";start_range=.,{start}" * left + f";end_range={end},." * right
        place = f"{ids[contig]}\thidmark\tCDS\t{start}\t{end}\t{sure:.3f}\t{strand}\t0"
        tags = f"ID={ids[contig]}_{number};confidence={sure:.3f};start_confidence={start_sure:.3f}"
        rows.append(f"{place}\t{tags};transl_table={code}{cuts}\n")
    stream.write("".join(rows))


def write_fasta(
    genes: Sequence[Gene], genome: Genome, stream: IO[str], proteins: bool = False, contigs_before: int = 0
) -> None:
    """The genes' bases, or their proteins, named by the IDs that `write_gff` gives them."""
    contig_numbers = {name: number for number, name in enumerate(genome.contigs, contigs_before + 1)}
    numbers = list(_numbers(genes))
    for first in range(0, len(genes), _GENES_AT_ONCE):
        some = slice(first, first + _GENES_AT_ONCE)
        stream.write(_fasta(genes[some], numbers[some], contig_numbers, genome, proteins))


def _fasta(
    genes: Sequence[Gene], numbers: list[int], contig_numbers: dict[str, int], genome: Genome, proteins: bool
) -> str:
    sequences = [gene.bases(genome) for gene in genes]
    gc_shares = base_counts(sequences)[:, 1:3].sum(axis=1) / list(map(len, sequences))
    texts, lines = translate(genes, sequences) if proteins else sequences, []
    for number, gene, bases, letters, gc in zip(numbers, genes, sequences, texts, gc_shares.tolist()):
        place = f"{gene.contig}_{number} # {gene.start} # {gene.end} # {gene.strand.strip('+')}1"
        tags = f"ID={contig_numbers[gene.contig]}_{number};partial={gene.partial_left:d}{gene.partial_right:d}"
        lines.append(f">{place} # {tags};{_start_tags(gene, bases, genome)};gc_cont={gc:.3f}".encode())
        lines += [letters[first : first + _LINE] for first in range(0, len(letters), _LINE)]
    return b"\n".join([*lines, b""]).decode()


def _numbers(genes: Sequence[Gene]) -> Iterator[int]:
    """Each gene's number within its contig."""
    counts: Counter[str] = Counter()
    for gene in genes:
        counts[gene.contig] += 1
        yield counts[gene.contig]


def _start_tags(gene: Gene, bases: bytes, genome: Genome) -> str:
    if not gene.has_start:
        return "start_type=Edge;rbs_motif=None;rbs_spacer=None"
    codon, leader = bases[:3].decode(), gene.leader(genome, _FARTHEST + len(_MOTIFS[0]))
    for motif in _MOTIFS:
        if (place := leader.rfind(motif, -_FARTHEST - len(motif), -_NEAREST)) >= 0:
            return f"start_type={codon};rbs_motif={motif.decode()};rbs_spacer={len(leader) - place - len(motif)}bp"
    return f"start_type={codon};rbs_motif=None;rbs_spacer=None"
