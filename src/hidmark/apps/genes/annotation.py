"""Reading known genes from GenBank and GFF3, and comparing found genes with them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote

from hidmark.apps.genes.gene import Gene
from hidmark.apps.genes.reading import genbank_records, is_genbank, read_blocks, split_blocks
from hidmark.errors import DataError, FormatError, naming
from hidmark.runtime.files import PathLike

if TYPE_CHECKING:
    from Bio.SeqRecord import SeqRecord

# Prodigal names the code in a comment above each contig's genes.
_CODE_COMMENT = re.compile(r"# Model Data:.*\btransl_table=(\d+)")
_CONTIG_LENGTH = re.compile(
    r"##sequence-region\s+(\S+)\s+1\s+(\d{1,18})\b|([^\t]+)\t[^\t]*\tregion\t1\t(\d{1,18})\t.*Is_circular=true"
)


class Annotation(list[Gene]):
    """A file's genes, and the `lengths` of those contigs for which it gives one."""

    def __init__(self) -> None:
        super().__init__()
        self.lengths: dict[str, int] = {}


def read_annotation(path: PathLike) -> Annotation:
    """The CDS features of a GenBank or GFF3 file, without pseudogenes and those in several pieces.

    A gene that is cut off begins at its first whole codon.
    """
    rest = read_blocks(path)
    first = next(rest)
    blocks = chain([first], rest)
    with naming(str(path)):
        if is_genbank(first):
            return _genbank_annotation(genbank_records(blocks, path))
        return _gff_genes((line.decode(errors="replace") for line in split_blocks(blocks, b"\n", path)), path)


def _genbank_annotation(records: Iterable["SeqRecord"]) -> Annotation:
    annotation = Annotation()
    for record in records:
        annotation.extend(_genbank_genes(record))
        annotation.lengths[str(record.id)] = len(record)
    return annotation


def _genbank_genes(record: "SeqRecord") -> Iterator[Gene]:
    for feature in record.features:
        place, tags = feature.location, {name: values[0] for name, values in feature.qualifiers.items()}
        if feature.type != "CDS" or place is None or {"pseudo", "pseudogene"} & tags.keys():
            continue
        first, *others = place.parts[:: -1 if place.strand == -1 else 1]
        last = others[-1] if others else first
        across_origin = len(others) == 1 and (first.end, last.start) == (len(record), 0) and place.strand is not None
        if others and not (across_origin and record.annotations.get("topology") == "circular"):
            continue
        span = (int(first.start) + 1, int(last.end) + len(record) * len(others), "-" if place.strand == -1 else "+")
        left, right = str(first.start).startswith("<"), str(last.end).startswith(">")
        code = _code(tags.get("transl_table", "11"))
        gene = Gene(str(record.id), *span, partial_left=left, partial_right=right, code=code)
        yield _in_frame(gene, {"2": 1, "3": 2}.get(tags.get("codon_start", "1"), 0))


def _gff_genes(lines: Iterable[str], path: PathLike) -> Annotation:
    found: list[tuple[object, Gene]] = []
    annotation, table = Annotation(), "11"
    for number, line in enumerate(lines, 1):
        if line.startswith("##FASTA") or (line.startswith(">") and number > 1):
            break
        if comment := _CODE_COMMENT.match(line):
            table = comment[1]
        if region := _CONTIG_LENGTH.match(line):
            contig, length = filter(None, region.groups())
            annotation.lengths[unquote(contig)] = int(length)
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        cells = [cell.strip() for cell in line.split("\t")]
        if len(cells) < 8 or not (cells[3].isdecimal() and cells[4].isdecimal()):
            raise FormatError(f"{path} is neither GenBank nor GFF3: line {number} is not nine tab-separated columns.")
        tags = dict(tag.strip().partition("=")[::2] for tag in "".join(cells[8:9]).split(";"))
        if cells[2].upper() == "CDS" and tags.get("pseudo", "false").lower() == "false" and "pseudogene" not in tags:
            with naming(f"{path}, line {number}"):
                found.append(((cells[0], tags.get("ID", number)), _gff_gene(cells, tags, table)))
    pieces = Counter(name for name, _ in found)
    annotation.extend(gene for name, gene in found if pieces[name] == 1)
    return annotation


def _gff_gene(cells: list[str], tags: dict[str, str], table: str) -> Gene:
    start, end, strand, phase = int(cells[3]), int(cells[4]), cells[6], cells[7]
    if strand not in ("+", "-") or not 1 <= start <= end or phase not in ("0", "1", "2", ".", ""):
        raise FormatError("a CDS needs a strand, + or -, a start from 1 to its end, and a phase of 0, 1 or 2.")
    # NCBI marks a missing end with a range, and Prodigal with a digit for each side.
    left = "start_range" in tags or tags.get("partial") in ("10", "11")
    right = "end_range" in tags or tags.get("partial") in ("01", "11")
    code = _code(tags.get("transl_table", table))
    gene = Gene(unquote(cells[0]), start, end, strand, partial_left=left, partial_right=right, code=code)
    return _in_frame(gene, int(phase.strip(".") or 0))


def _code(table: str) -> int:
    if not table.isdecimal():
        raise FormatError(f"transl_table is {table!r}, but must be the number of a genetic code.")
    return 11 if int(table) == 1 else int(table)  # the standard code translates as 11 does


def _in_frame(gene: Gene, phase: int) -> Gene:
    """Without the `phase` bases before its first whole codon. A gene that has any lacks its start."""
    if not phase:
        return gene
    if gene.strand == "+":
        return gene._replace(start=min(gene.start + phase, gene.end), partial_left=True)
    return gene._replace(end=max(gene.end - phase, gene.start), partial_right=True)


class Evaluation(NamedTuple):
    """Genes match if they share a stop codon. `both_ends` is the share of known genes whose start was found too."""

    known: int
    found: int
    matched: int
    sensitivity: float
    precision: float
    f1: float
    both_ends: float


def evaluate(found: Iterable[Gene], known: Iterable[Gene]) -> Evaluation:
    """Compare genes with an annotation of the same genome.

    Across the origin of a circular contig, one stop codon has two positions. They match by the contig's length, if
    `read_annotation` gave either side.
    """
    lengths = {name: n for side in (found, known) if isinstance(side, Annotation) for name, n in side.lengths.items()}
    found_spans, known_spans = {gene[:4] for gene in found}, {gene[:4] for gene in known}
    if not known_spans:
        raise DataError("The annotation has no CDS features to compare with.")
    found_contigs, known_contigs = {span[0] for span in found_spans}, {span[0] for span in known_spans}
    if found_contigs and not found_contigs & known_contigs:
        raise DataError(
            f"The genes are on {min(found_contigs)!r}, but the annotation is of {min(known_contigs)!r}. "
            "The contigs must have the same names in both."
        )
    ours, theirs = ({_stop(*span, lengths) for span in spans} for spans in (found_spans, known_spans))
    matched = len(ours & theirs)
    shares = (matched / len(theirs), matched / max(len(ours), 1), 2 * matched / (len(ours) + len(theirs)))
    return Evaluation(len(theirs), len(ours), matched, *shares, len(found_spans & known_spans) / len(known_spans))


def _stop(contig: str, start: int, end: int, strand: str, lengths: Mapping[str, int]) -> tuple[str, str, int]:
    place, length = end if strand == "+" else start, lengths.get(contig, 0)
    return contig, strand, place - length if place > length else place
