"""Reading known genes from GenBank and GFF3, and comparing found genes with them."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple
from urllib.parse import unquote

from hidmark.apps.genes.gene import Gene
from hidmark.apps.genes.genome import genbank_records, is_genbank, read_bytes
from hidmark.errors import DataError, FormatError
from hidmark.runtime.files import PathLike


def read_annotation(path: PathLike) -> list[Gene]:
    """The CDS features of a GenBank or GFF3 file, without pseudogenes and those in several pieces."""
    text = read_bytes(path)
    if is_genbank(text):
        return [gene for record in genbank_records(text, path) for gene in _genbank_genes(record)]
    return _gff_genes(text.decode(errors="replace"), path)


def _genbank_genes(record: Any) -> Iterator[Gene]:
    for feature in record.features:
        place = feature.location
        if feature.type != "CDS" or place is None or len(place.parts) > 1:
            continue
        if not {"pseudo", "pseudogene"} & feature.qualifiers.keys():
            left, right = str(place.start).startswith("<"), str(place.end).startswith(">")
            span = (int(place.start) + 1, int(place.end), "-" if place.strand == -1 else "+")
            code = 4 if feature.qualifiers.get("transl_table") == ["4"] else 11
            yield Gene(record.id, *span, partial_left=left, partial_right=right, code=code)


def _gff_genes(text: str, path: PathLike) -> list[Gene]:
    found: list[tuple[Any, Gene]] = []
    for number, line in enumerate(text.split("\n"), 1):
        if line.startswith("##FASTA") or (line.startswith(">") and number > 1):
            break
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        cells = [cell.strip() for cell in line.split("\t")]
        if len(cells) < 8 or not (cells[3].isdecimal() and cells[4].isdecimal()):
            raise FormatError(f"{path} is neither GenBank nor GFF3: line {number} is not nine tab-separated columns.")
        tags = dict(tag.strip().partition("=")[::2] for tag in "".join(cells[8:9]).split(";"))
        if cells[2].upper() != "CDS" or tags.get("pseudo") == "true" or "pseudogene" in tags:
            continue
        start, end, strand = int(cells[3]), int(cells[4]), cells[6]
        if strand not in ("+", "-") or not 1 <= start <= end:
            raise FormatError(f"{path}, line {number}: a CDS needs a strand, + or -, and a start from 1 to its end.")
        left, right, code = "start_range" in tags, "end_range" in tags, 4 if tags.get("transl_table") == "4" else 11
        gene = Gene(unquote(cells[0]), start, end, strand, partial_left=left, partial_right=right, code=code)
        found.append(((cells[0], tags.get("ID", number)), gene))
    pieces = Counter(name for name, _ in found)
    return [gene for name, gene in found if pieces[name] == 1]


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
    """Compare genes with an annotation of the same genome."""
    found_spans, known_spans = {gene[:4] for gene in found}, {gene[:4] for gene in known}
    if not known_spans:
        raise DataError("The annotation has no CDS features to compare with.")
    found_contigs, known_contigs = {span[0] for span in found_spans}, {span[0] for span in known_spans}
    if found_contigs and not found_contigs & known_contigs:
        raise DataError(
            f"The genes are on {min(found_contigs)!r}, but the annotation is of {min(known_contigs)!r}. "
            "The contigs must have the same names in both."
        )
    ours, theirs = (
        {(contig, strand, end if strand == "+" else start) for contig, start, end, strand in spans}
        for spans in (found_spans, known_spans)
    )
    matched = len(ours & theirs)
    shares = (matched / len(theirs), matched / max(len(ours), 1), 2 * matched / (len(ours) + len(theirs)))
    return Evaluation(len(theirs), len(ours), matched, *shares, len(found_spans & known_spans) / len(known_spans))
