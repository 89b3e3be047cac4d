"""Sequence databases, read a block at a time."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import IO, TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from hidmark.apps.profile.alphabets import AMINO, INVALID, Alphabet, looks_nucleic, reverse_complement
from hidmark.apps.profile.engine import Targets
from hidmark.apps.profile.records import Replay, batches, first_line, open_lines, read_chunks, split_records
from hidmark.arrays import AnyArray, IntArray
from hidmark.errors import DataError, FormatError, extra
from hidmark.runtime.files import PathLike
from hidmark.runtime.threads import read_ahead, thread_count

if TYPE_CHECKING:
    from Bio.SeqRecord import SeqRecord


#: Residues in a block, and blocks that stay in memory between passes.
BLOCK_SIZE, _BLOCKS_KEPT = 2_000_000, 16
#: Gaps, and the spaces and numbering of a pasted sequence, are not residues.
_NOT_RESIDUES = "-.~ \t\r\n\xa00123456789"
_WITHOUT_FILLER = str.maketrans("", "", _NOT_RESIDUES)
#: Fewer residues than this could be a peptide that happens to spell DNA.
_ENOUGH_TO_JUDGE = 30


class Record(NamedTuple):
    name: str
    residues: str
    description: str = ""
    accession: str = ""


Source: TypeAlias = PathLike | Mapping[str, str] | Iterable["tuple[str, ...] | SeqRecord"]


def read_fasta(opening: str, stream: IO[str], path: PathLike) -> Iterator[Record]:
    """`opening` is the first line, which has been read from `stream`."""
    for number, text in enumerate(_split_fasta(opening, stream), 1):
        title, _, residues = text.partition("\n")
        words = title.split(None, 1)
        if not words:
            raise FormatError(f"{path}: sequence {number} has no name after its >.")
        yield Record(words[0], residues.replace("\n", ""), words[1].rstrip() if len(words) > 1 else "")


def _split_fasta(opening: str, stream: IO[str]) -> Iterator[str]:
    pieces = [opening[1:]]
    for chunk in read_chunks(stream):
        rest, *starts = chunk.split("\n>")
        pieces.append(rest)
        if starts:
            yield "".join(pieces)
            yield from starts[:-1]
            pieces = starts[-1:]
    yield "".join(pieces)


def is_sequence_file(opening: str) -> bool:
    return opening.startswith((">", "ID ", "LOCUS")) or "Genetic Sequence Data Bank" in opening


def read_sequences(path: PathLike) -> Iterator[Record]:
    """The sequences of a FASTA, Swiss-Prot, EMBL or GenBank file."""
    with open_lines(path) as stream:
        opening, seen = first_line(stream)
        if opening.startswith(">"):
            yield from read_fasta(opening, stream, path)
        elif is_sequence_file(opening):
            for first, text in split_records(seen, stream, path):
                yield _read_entry(text, f"{path}, in the record from line {first}")
        else:
            found = f"It begins {opening[:40]!r}." if opening else "It is empty."
            raise FormatError(f"{path} is not FASTA (which begins with >), Swiss-Prot, EMBL or GenBank. {found}")


def _read_entry(text: str, place: str) -> Record:
    with extra("bio"):
        from Bio import SeqIO

    opening = text.partition("\n")[0].strip()
    kind = "genbank" if not opening.startswith("ID ") else "swiss" if opening.endswith("AA.") else "embl"
    try:
        entry = SeqIO.read(io.StringIO(text + "//\n"), kind)
        return Record(entry.name, str(entry.seq), entry.description, entry.id)
    except (ValueError, AssertionError, IndexError) as error:
        raise FormatError(f"{place}: {error}") from None


def _records_of(source: Source) -> Iterator[Record]:
    if isinstance(source, str | os.PathLike):
        yield from read_sequences(source)
        return
    items = source.items() if isinstance(source, Mapping) else source
    for item in items:
        if isinstance(item, tuple) and len(item) >= 2:
            yield Record(*map(str, item))
        elif not isinstance(item, tuple) and hasattr(item, "seq"):  # Biopython's SeqRecord
            yield Record(str(item.id), str(item.seq), item.description.removeprefix(str(item.id)).strip())
        else:
            raise DataError("Sequences must be a file, a dict of name: residues, or (name, residues) pairs.")


class Block:
    """Sequences laid end to end. Sequence n is `codes(alphabet)[slice(*bounds[n])]`."""

    def __init__(self, records: list[Record], source: str) -> None:
        self._amino = AMINO.encode("".join([record.residues for record in records]))
        if self._amino.max(initial=0) == INVALID:  # every letter has an amino code, so there is something else
            records = [record._replace(residues=record.residues.translate(_WITHOUT_FILLER)) for record in records]
            self._amino = AMINO.encode("".join([record.residues for record in records]))
        self.records, self._source = records, source
        edges = np.cumsum([0] + [len(record.residues) for record in records])
        self.bounds = np.column_stack([edges[:-1], edges[1:]])
        self.n_residues = int(edges[-1])
        self._codes: dict[str, AnyArray] = {}

    def codes(self, alphabet: Alphabet) -> AnyArray:
        if alphabet.name not in self._codes:
            codes = self._amino if alphabet is AMINO else alphabet.encode("".join([r.residues for r in self.records]))
            self._check(codes, alphabet)
            self._codes[alphabet.name] = codes
        return self._codes[alphabet.name]

    @cached_property
    def proteins(self) -> Targets:
        return Targets.of(self.codes(AMINO), self.bounds)

    @cached_property
    def strands(self) -> IntArray:
        """The bounds in `both_strands` of each sequence, and then of each one's reverse complement."""
        return np.vstack([self.bounds, 2 * self.n_residues - self.bounds[:, ::-1]])

    @cached_property
    def both_strands(self) -> AnyArray:
        """Nucleotide codes, followed by the reverse complement of them all."""
        codes = next(codes for name, codes in list(self._codes.items()) if name != AMINO.name)
        return np.concatenate([codes, reverse_complement(codes)])

    def _check(self, codes: AnyArray, alphabet: Alphabet) -> None:
        if codes.max(initial=0) == INVALID:
            place = int(codes.argmax())
            index = int(np.searchsorted(self.bounds[:, 1], place, "right"))
            record, position = self.records[index], place - self.bounds[index, 0]
            raise DataError(
                f"{self._source}sequence {record.name} has {record.residues[position]!r} at position {position + 1}, "
                f"which is not in the profile's alphabet, {alphabet.name}."
            )
        if alphabet is AMINO and len(codes) >= _ENOUGH_TO_JUDGE and looks_nucleic(codes):
            raise DataError(
                f"{self._source}the sequences from {self.records[0].name} on are DNA or RNA, but the profile's "
                "alphabet is amino. Translate them first."
            )


class Database(Replay[Block]):
    """Sequences for searching again and again: a file, a dict of name: residues, pairs, or Biopython's records.

    A small database is read and encoded once. A large one is streamed each time.
    """

    def __init__(self, source: Source) -> None:
        place = f"In {source}, " if isinstance(source, str | os.PathLike) else "In the input, "

        def read() -> Iterator[Block]:
            # The constant stands for a record's name and overhead, so that short reads make smaller blocks.
            runs = batches(_records_of(source), lambda record: len(record.residues) + 50, BLOCK_SIZE)
            return (Block(records, place) for records in runs)

        super().__init__(read, source, _BLOCKS_KEPT)

    def read_ahead(self, threads: int | None) -> Iterator[Block]:
        """The blocks. With a thread to spare, each is read while the one before it is searched."""
        # A small block is the last, or nearly so.
        return read_ahead(self, lambda block: block.n_residues > BLOCK_SIZE // 2 and (threads or thread_count()) > 1)

    @classmethod
    def of(cls, source: "Source | Database") -> "Database":
        return source if isinstance(source, Database) else cls(source)
