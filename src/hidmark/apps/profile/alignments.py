"""Multiple alignments: Stockholm, aligned FASTA, A2M, Clustal and PHYLIP in; the first three and PSI-BLAST out."""

import io
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from hidmark.apps.profile.hmmfile import read_cutoff
from hidmark.apps.profile.model import CUTOFFS
from hidmark.apps.profile.records import first_line, open_lines, split_records
from hidmark.apps.profile.sequences import Record, read_fasta
from hidmark.errors import DataError, FormatError, ModelError, argument, extra
from hidmark.runtime.files import PathLike, write_text

FORMATS = ("stockholm", "pfam", "a2m", "afa", "psiblast")
READ_FORMATS = ("stockholm", "pfam", "a2m", "afa", "clustal", "clustallike", "phylip", "phylips")
#: This name is not written, so that whoever reads the file names the alignment after it.
UNNAMED = "alignment"
_LINE_WIDTH = 60
_CLUSTAL = re.compile(r"CLUSTAL|.*multiple sequence alignment", re.IGNORECASE)
_PHYLIP = re.compile(r"\d+\s+\d+$")
_COLUMN_LINES = {"RF": "reference", "MM": "mask"}
_FEATURES = {"ID": "name", "AC": "accession", "DE": "description"}


@dataclass(frozen=True)
class Alignment:
    """Sequences with gaps, all of one length.

    `reference` has an x in each column of a profile's nodes, and `confidence` a line of posteriors for each row.
    `mask` has an m in each column whose residues a profile is not to learn.
    """

    rows: tuple[Record, ...]
    name: str = UNNAMED
    accession: str = ""
    description: str = ""
    cutoffs: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    reference: str = ""
    confidence: tuple[str, ...] = ()
    mask: str = ""

    def __post_init__(self) -> None:
        if not self.rows:
            raise DataError(f"The alignment {self.name} has no sequences.")
        first = self.rows[0]
        for row in self.rows:
            if len(row.residues) != len(first.residues):
                raise DataError(
                    f"{row.name} has {len(row.residues)} columns and {first.name} has {len(first.residues)}, "
                    "but aligned sequences are all of one length."
                )
        for tag, name in _COLUMN_LINES.items():
            if (width := len(getattr(self, name))) not in (0, len(first.residues)):
                raise DataError(f"The {tag} line has {width} columns, and {first.name} has {len(first.residues)}.")

    @classmethod
    def of(cls, rows: Mapping[str, str], name: str = UNNAMED) -> "Alignment":
        return cls(tuple(Record(*row) for row in rows.items()), name)

    def write(self, path: PathLike | None = None, format: str = "stockholm") -> None:
        """Write to `path`, or else to standard output."""
        lines = list(self.lines(format))
        with write_text(path) as stream:
            stream.write("\n".join(lines) + "\n")

    def lines(self, format: str = "stockholm") -> Iterator[str]:
        """Stockholm is written with each row on one line, which is what Pfam's format asks."""
        format = check_format(format)
        if format in ("a2m", "afa"):
            return self._fasta(format)
        return self._psiblast() if format == "psiblast" else self._stockholm()

    def _psiblast(self) -> Iterator[str]:
        width = max(len(row.name) for row in self.rows)
        for start in range(0, len(self.rows[0].residues), _LINE_WIDTH):
            yield from [""] * (start > 0)
            for row in self.rows:
                yield f"{row.name:<{width}}  {row.residues[start : start + _LINE_WIDTH].replace('.', '-')}"

    def _fasta(self, format: str) -> Iterator[str]:
        for row in self.rows:
            yield f">{row.name} {row.description}".rstrip()
            text = row.residues.replace(".", "") if format == "a2m" else row.residues
            yield from (text[start : start + _LINE_WIDTH] for start in range(0, len(text), _LINE_WIDTH))

    def _stockholm(self) -> Iterator[str]:
        for name, count in Counter(row.name for row in self.rows).items():
            if count > 1 or name.startswith(("#", "//")):
                raise DataError(
                    f"Stockholm cannot hold the name {name}, which is repeated or starts with # or //. Write A2M."
                )
        width = max(len(row.name) for row in self.rows) + len("#=GR  PP")
        yield "# STOCKHOLM 1.0"
        yield from (
            f"#=GF {tag} {text}"
            for tag, name in _FEATURES.items()
            if (text := getattr(self, name)) not in ("", UNNAMED)
        )
        yield from (f"#=GF {tag} {pair[0]:.2f} {pair[1]:.2f}" for tag, pair in self.cutoffs.items())
        yield ""
        yield from (f"#=GS {row.name} DE {row.description}" for row in self.rows if row.description)
        for index, row in enumerate(self.rows):
            yield f"{row.name:<{width}} {row.residues}"
            if self.confidence and self.confidence[index]:
                yield f"{'#=GR ' + row.name + ' PP':<{width}} {self.confidence[index]}"
        for tag, name in _COLUMN_LINES.items():
            if getattr(self, name):
                yield f"{'#=GC ' + tag:<{width}} {getattr(self, name)}"
        yield "//"


def check_format(format: str, known: tuple[str, ...] = FORMATS) -> str:
    if format.lower() not in known:
        raise ModelError(f"The format is {format!r}, but it must be one of {', '.join(known)}.")
    return format.lower()


def read_alignments(path: PathLike, informat: str | None = None) -> Iterator[Alignment]:
    """The alignments of a Stockholm file, or the one of an aligned FASTA, A2M, Clustal or PHYLIP file.

    The format is told from the content. `informat` settles "a2m" against "afa", and "phylip" against "phylips".
    """
    name = Path(Path(path).name.removesuffix(".gz"))
    stem = "_".join(name.stem.split()).lstrip("-") or UNNAMED
    format = check_format(informat, READ_FORMATS) if informat else name.suffix[1:].lower()
    with open_lines(path) as stream:
        opening, seen = first_line(stream)
        if opening.startswith(">"):
            yield Alignment(_with_insert_gaps(read_fasta(opening, stream, path), format, path), stem)
        elif opening.startswith("# STOCKHOLM"):
            for count, (first, text) in enumerate(split_records(seen, stream, path), 1):
                try:
                    yield _from_stockholm(text.split("\n"), stem if count == 1 else f"{stem}_{count}")
                except (ValueError, AssertionError, IndexError) as error:
                    raise FormatError(f"{path}, in the alignment from line {first}: {error}") from None
        elif _CLUSTAL.match(opening):
            yield Alignment(_parsed_as(["clustal"], "CLUSTAL W\n", stream, path), stem)
        elif _PHYLIP.match(opening):
            kinds = ["phylip-relaxed", "phylip", "phylip-sequential"][2 * (format == "phylips") :]
            yield Alignment(_parsed_as(kinds, opening + "\n", stream, path, int(opening.split()[1])), stem)
        else:
            raise FormatError(f"{path} is neither Stockholm (# STOCKHOLM 1.0), aligned FASTA (>), Clustal nor PHYLIP.")


def _parsed_as(kinds: list[str], opening: str, stream: IO[str], path: PathLike, width: int = 0) -> tuple[Record, ...]:
    """The rows under the first of Biopython's formats that reads them, with `width` columns if that is known."""
    with extra("bio"):
        from Bio import AlignIO

    text, problems = opening + stream.read(), []
    for kind in kinds:
        try:
            parsed = AlignIO.read(io.StringIO(text), kind)
        except (ValueError, AssertionError, IndexError) as error:
            problems.append(str(error))
            continue
        if width in (0, parsed.get_alignment_length()):
            return tuple(Record("_".join(row.id.split()), str(row.seq)) for row in parsed)
        problems.append(f"its rows do not have the {width} columns that its first line gives")
    raise FormatError(f"{path} begins as {kinds[0].split('-')[0].title()} does, but cannot be read: {problems[0]}")


def _with_insert_gaps(records: Iterator[Record], format: str, path: PathLike) -> tuple[Record, ...]:
    """A2M may leave out the dots that pad its lower-case inserts, even where the rows come out equally long.

    It is known by every row having as many capitals and dashes. Put the dots back.
    """
    rows = tuple(row._replace(residues="".join(row.residues.split())) for row in records)
    is_even = len({len(row.residues) for row in rows}) == 1
    has_both_cases = all(any(re.search(case, row.residues) for row in rows) for case in ("[a-z]", "[A-Z]"))
    if not has_both_cases or (is_even and format == "afa"):
        return rows
    pieces = [re.split("([A-Z-])", row.residues) for row in rows]
    if (odd := next((row for row, own in zip(rows, pieces) if len(own) != len(pieces[0])), None)) is not None:
        if format == "a2m":
            raise FormatError(
                f"{path} is not A2M: {odd.name} and {rows[0].name} differ in their number of capitals and dashes. "
                f"If it is aligned FASTA, give {argument('informat', 'afa')}."
            )
        return rows
    widths = [max(map(len, column)) for column in zip(*pieces)]
    padded = ("".join(piece.ljust(width, ".") for piece, width in zip(row, widths)) for row in pieces)
    return tuple(row._replace(residues=text) for row, text in zip(rows, padded))


def _from_stockholm(lines: list[str], name: str) -> Alignment:
    with extra("bio"):
        from Bio import AlignIO

    # Biopython drops a family's own annotation, and is strict about the rest, which building does not use.
    texts, cutoffs, columns = {"ID": name, "AC": "", "DE": ""}, {}, dict.fromkeys(_COLUMN_LINES, "")
    for words in (line.split() for line in lines if line.startswith("#=GF")):
        tag, text = "".join(words[1:2]), " ".join(words[2:])
        if tag in texts and text:
            texts[tag] = text if tag == "DE" else "_".join(words[2:])
        elif tag in CUTOFFS:
            cutoffs[tag] = read_cutoff(text)
    for words in (line.split() for line in lines if line.startswith("#=GC")):
        if (tag := "".join(words[1:2])) in columns:
            columns[tag] += "".join(words[2:])
    rows = [" ".join(line.split()) for line in lines if not line.lstrip().startswith("#")]
    parsed = AlignIO.read(io.StringIO("\n".join(["# STOCKHOLM 1.0", *rows, "//\n"])), "stockholm")
    records = tuple(Record(row.id, str(row.seq)) for row in parsed)
    return Alignment(records, texts["ID"], texts["AC"], texts["DE"], cutoffs, columns["RF"], mask=columns["MM"])
