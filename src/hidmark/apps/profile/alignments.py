"""Multiple alignments: Stockholm and aligned FASTA in, Stockholm, A2M and aligned FASTA out."""

import io
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from hidmark.apps.profile.hmmfile import read_cutoff
from hidmark.apps.profile.records import first_line, split_records
from hidmark.apps.profile.sequences import Record, read_fasta
from hidmark.errors import DataError, FormatError, ModelError, extra
from hidmark.runtime.files import PathLike, open_text, write_text

FORMATS = ("stockholm", "a2m", "afa")
_FEATURES = {"ID": "name", "AC": "accession", "DE": "description"}


@dataclass(frozen=True)
class Alignment:
    """Sequences with gaps, all of one length.

    `reference` has an x in each column of a profile's nodes, and `confidence` a line of posteriors for each row.
    """

    rows: tuple[Record, ...]
    name: str = "alignment"
    accession: str = ""
    description: str = ""
    cutoffs: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    reference: str = ""
    confidence: tuple[str, ...] = ()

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

    @classmethod
    def of(cls, rows: Mapping[str, str], name: str = "alignment") -> "Alignment":
        return cls(tuple(Record(*row) for row in rows.items()), name)

    def write(self, path: PathLike | None = None, format: str = "stockholm") -> None:
        """Write to `path`, or else to standard output."""
        lines = list(self._stockholm() if check_format(format) == "stockholm" else self._fasta(format.lower()))
        with write_text(path) as stream:
            stream.write("\n".join(lines) + "\n")

    def _fasta(self, format: str) -> Iterator[str]:
        for row in self.rows:
            yield f">{row.name} {row.description}".rstrip()
            text = row.residues.replace(".", "") if format == "a2m" else row.residues
            yield from (text[start : start + 60] for start in range(0, len(text), 60))

    def _stockholm(self) -> Iterator[str]:
        for name, count in Counter(row.name for row in self.rows).items():
            if count > 1 or name.startswith(("#", "//")):
                raise DataError(
                    f"Stockholm cannot hold the name {name}, which is repeated or starts with # or //. Write A2M."
                )
        width = max(len(row.name) for row in self.rows) + len("#=GR  PP")
        yield "# STOCKHOLM 1.0\n"
        yield from (f"#=GS {row.name} DE {row.description}" for row in self.rows if row.description)
        for index, row in enumerate(self.rows):
            yield f"{row.name:<{width}} {row.residues}"
            if self.confidence:
                yield f"{'#=GR ' + row.name + ' PP':<{width}} {self.confidence[index]}"
        if self.reference:
            yield f"{'#=GC RF':<{width}} {self.reference}"
        yield "//"


def check_format(format: str) -> str:
    if format.lower() not in FORMATS:
        raise ModelError(f"The format is {format!r}, but it must be one of {', '.join(FORMATS)}.")
    return format.lower()


def read_alignments(path: PathLike) -> Iterator[Alignment]:
    """The alignments of a Stockholm file, or the one of an aligned FASTA or A2M file."""
    stem = "_".join(Path(Path(path).name.removesuffix(".gz")).stem.split()).lstrip("-") or "alignment"
    with open_text(path) as stream:
        opening, seen = first_line(stream)
        if opening.startswith(">"):
            yield Alignment(_with_insert_gaps(tuple(read_fasta(chain([opening], stream), path))), stem)
        elif opening.startswith("# STOCKHOLM"):
            for count, (first, lines) in enumerate(split_records(seen, stream, path), 1):
                try:
                    yield _from_stockholm(lines, stem if count == 1 else f"{stem}_{count}")
                except (ValueError, AssertionError, IndexError) as error:
                    raise FormatError(f"{path}, in the alignment from line {first}: {error}") from None
        else:
            raise FormatError(f"{path} is neither Stockholm (# STOCKHOLM 1.0) nor aligned FASTA (>).")


def _with_insert_gaps(rows: tuple[Record, ...]) -> tuple[Record, ...]:
    """A2M leaves out the dots that pad its lower-case inserts. Put them back."""
    if len({len(row.residues) for row in rows}) == 1:
        return rows
    pieces = [re.split("([A-Z-])", row.residues) for row in rows]
    if len(set(map(len, pieces))) > 1 or len(pieces[0]) == 1:
        return rows
    widths = [max(map(len, column)) for column in zip(*pieces)]
    padded = ("".join(piece.ljust(width, ".") for piece, width in zip(row, widths)) for row in pieces)
    return tuple(row._replace(residues=text) for row, text in zip(rows, padded))


def _from_stockholm(lines: list[str], name: str) -> Alignment:
    with extra("bio"):
        from Bio import AlignIO

    # Biopython drops a family's own annotation, and is strict about the rest, which building does not use.
    fields: dict[str, Any] = {"name": name, "cutoffs": {}}
    for words in (line.split() for line in lines if line.startswith("#=GF")):
        tag, text = "".join(words[1:2]), " ".join(words[2:])
        if tag in _FEATURES and text:
            fields[_FEATURES[tag]] = text if tag == "DE" else "_".join(words[2:])
        elif tag in ("GA", "TC", "NC"):
            fields["cutoffs"][tag] = read_cutoff(text)
    rows = [" ".join(line.split()) for line in lines if not line.lstrip().startswith("#")]
    parsed = AlignIO.read(io.StringIO("\n".join(["# STOCKHOLM 1.0", *rows, "//\n"])), "stockholm")
    return Alignment(tuple(Record(row.id, str(row.seq)) for row in parsed), **fields)
