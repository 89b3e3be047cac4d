"""HMMER3's text format for profiles: versions 3/b to 3/f are read, and 3/f is written."""

import io
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import IO

import numpy as np

import hidmark
from hidmark.apps.profile.alphabets import alphabet_named
from hidmark.apps.profile.binary import Stored, is_binary, map_file, read_stored
from hidmark.apps.profile.model import CUTOFFS, MAX_NODES, STATISTICS, Profile
from hidmark.apps.profile.records import decoded, first_line, split_records
from hidmark.arrays import FloatArray, IntArray, safe_log
from hidmark.errors import FormatError, ModelError
from hidmark.kernels.simd.linking import Linked
from hidmark.runtime.files import PathLike, open_bytes, write_text

#: The labels that follow a node's match emissions, in each version.
_LABELS: dict[str, tuple[str, ...]] = dict.fromkeys("bcd", ("MAP", "RF", "CS"))
_LABELS |= {"e": ("MAP", "CONS", "RF", "CS"), "f": ("MAP", "CONS", "RF", "MM", "CS")}
_VERSION = re.compile(r"\s*HMMER3/([b-f])\b")
#: The line of residues and the line of moves that head the scores; and the label of the optional first row.
_TITLES = re.compile(r"\n[ \t]*HMM\b.*\n\s*.*\n(?:\s*(COMPO))?")

_read_scores = Linked("hidmark.apps.profile.kernels.parsing", "read_scores")


def read_profiles(path: PathLike) -> Iterator[Profile]:
    """The profiles in a text or binary file, read one at a time."""
    return (item if isinstance(item, Profile) else item.profile() for item in read_records(path))


def read_records(path: PathLike) -> Iterator[Profile | Stored]:
    with open_bytes(path) as stream:
        if is_binary(stream):
            is_mappable = isinstance(stream, io.BufferedReader) and str(path) != "-" and os.path.isfile(path)
            yield from read_stored(map_file(path) if is_mappable else stream.read(), path)
        else:
            with decoded(stream) as text:
                yield from _parse_text(text, path)


def _parse_text(stream: IO[str], path: PathLike) -> Iterator[Profile]:
    opening, seen = first_line(stream)
    if not _VERSION.match(opening):
        raise FormatError(
            f"{path} is not a profile in HMMER3's text format, which begins HMMER3/b to HMMER3/f, or its binary one."
        )
    for first, text in split_records(seen, stream, path):
        try:
            yield _Record(path, first, text).profile()
        except ModelError as error:
            raise FormatError(f"{path}, in the profile from line {first}: {error}") from None


@dataclass
class _Header:
    """What the lines above a profile's scores say. `labelled` are the kinds of label that its nodes have."""

    texts: dict[str, str] = field(default_factory=dict)
    lengths: dict[str, int] = field(default_factory=dict)
    labelled: set[str] = field(default_factory=set)
    statistics: dict[str, tuple[float, float]] = field(default_factory=dict)
    cutoffs: dict[str, tuple[float, float]] = field(default_factory=dict)
    notes: list[tuple[str, str]] = field(default_factory=list)

    def read(self, tag: str, text: str) -> None:
        """Raises ValueError or IndexError if the line is not valid."""
        if tag in _LABELS["f"]:
            self.labelled |= {tag} if text.lower() == "yes" else set()
        elif tag in ("NAME", "ACC", "DESC", "ALPH"):
            self.texts[tag] = text if tag == "DESC" else "".join(text.split()[:1])  # HMMER reads one word
        elif tag in ("LENG", "MAXL"):
            if int(text) < 1:
                raise ValueError
            self.lengths[tag] = int(text)
        elif tag in CUTOFFS:
            self.cutoffs[tag] = read_cutoff(text)
        elif tag == "STATS":
            _, name, location, slope = text.split()
            self.statistics[name] = (float(location), float(slope))
        elif tag and not tag.startswith("#"):
            self.notes.append((tag, text))


class _Record:
    def __init__(self, path: PathLike, first: int, text: str) -> None:
        self.path, self.first, self.text = path, first, text

    def fault(self, lines_before: int, problem: str) -> FormatError:
        return FormatError(f"{self.path}, line {self.first + lines_before}: {problem}")

    def profile(self) -> Profile:
        version, titles = _VERSION.match(self.text), _TITLES.search(self.text)
        if version is None:
            raise self.fault(0, "a profile must begin with HMMER3/b to HMMER3/f.")
        if titles is None:
            raise self.fault(self.text.count("\n"), "the profile ends before its HMM line.")
        header = self.header(self.text[: titles.start()].split("\n"))
        names, size = _LABELS[version[1]], alphabet_named(header.texts["ALPH"]).size
        emissions, moves, labels = self.rows(titles.end(), bool(titles[1]), header.lengths["LENG"], size, len(names))
        return Profile(
            header.texts["NAME"],
            header.texts["ALPH"],
            match=emissions[1:, 0],
            insert=emissions[:, 1],
            transitions=moves,
            statistics=header.statistics,
            accession=header.texts.get("ACC", ""),
            description=header.texts.get("DESC", ""),
            cutoffs=header.cutoffs,
            composition=emissions[0, 0] if titles[1] else None,
            max_length=header.lengths.get("MAXL"),
            columns={
                name: _label_texts(name, labels[1:, k]) for k, name in enumerate(names) if name in header.labelled
            },
            notes=tuple(header.notes),
        )

    def header(self, lines: list[str]) -> _Header:
        header = _Header()
        for index, line in enumerate(lines[1:], 1):
            tag, text = [*line.strip().split(None, 1), "", ""][:2]
            try:
                header.read(tag, text)
            except (ValueError, IndexError):
                raise self.fault(index, f"{line.strip()[:80]!r} is not a valid {tag} line.") from None
        for tag in ("NAME", "LENG", "ALPH"):
            if tag not in header.texts and tag not in header.lengths:
                raise self.fault(len(lines), f"the header above has no {tag} line.")
        if (nodes := header.lengths["LENG"]) > MAX_NODES:
            raise ModelError(f"{header.texts['NAME']} has {nodes:,} nodes, but the limit is {MAX_NODES:,}.")
        return header

    def rows(
        self, start: int, has_composition: bool, nodes: int, size: int, n_labels: int
    ) -> tuple[FloatArray, FloatArray, IntArray]:
        """The arrays that `read_scores` fills from the text after `start`, with scores turned into probabilities."""
        emissions, moves = np.zeros((nodes + 1, 2, size)), np.empty((nodes + 1, 7))
        labels, stop = np.empty((nodes + 1, n_labels), np.int64), np.array([int(not has_composition)])
        body = self.text[start:].encode("latin-1", "replace")
        node, kind = divmod(int(_read_scores(np.frombuffer(body, np.uint8), emissions, moves, labels, stop)), 3)
        if node > nodes and stop[0] == len(body):
            return np.exp(-emissions), np.exp(-moves), labels
        found = (sum(1 for line in body.split(b"\n") if line.strip()) - has_composition - 2) / 3
        if found != nodes:
            raise self.fault(self.text.count("\n"), f"LENG is {nodes}, but there are lines for {found:.6g} nodes.")
        wanted = (
            f"node {node}, its {size} scores and its labels" if node and not kind else f"{(size, size, 7)[kind]} scores"
        )
        raise self.fault(
            self.text.count("\n", 0, start + stop[0]), f"expected {wanted}. A score is * or a number from 0 up."
        )


def _label_texts(name: str, values: IntArray) -> tuple[str, ...]:
    return tuple(map(str, values.tolist()) if name == "MAP" else values.astype(np.uint8).tobytes().decode("latin-1"))


def read_cutoff(text: str) -> tuple[float, float]:
    """Sequence and domain bit scores, as in `25.0 18.5;`. A DNA family has one, for both."""
    scores = [float(word) for word in text.replace(";", " ").split()[:2]]
    return scores[0], scores[-1]


def write_profiles(profiles: Profile | Iterable[Profile], path: PathLike | None = None) -> None:
    """Write a file that HMMER reads; to standard output if there is no `path`."""
    with write_text(path) as stream:
        for profile in [profiles] if isinstance(profiles, Profile) else profiles:
            stream.write("\n".join(profile_lines(profile)) + "\n")


def profile_lines(profile: Profile) -> list[str]:
    return [*_header_lines(profile), *_node_lines(profile), "//"]


def _header_lines(profile: Profile) -> Iterator[str]:
    yield f"HMMER3/f [hidmark {hidmark.__version__}]"
    tags: dict[str, object] = {"NAME": profile.name, "ACC": profile.accession, "DESC": profile.description}
    tags |= {"LENG": len(profile), "MAXL": profile.max_length, "ALPH": profile.alphabet}
    tags |= {name: "yes" if name in {*profile.columns, "CONS"} else "no" for name in ("RF", "MM", "CONS", "CS", "MAP")}
    yield from (f"{tag:<5} {text}" for tag, text in [*tags.items(), *profile.notes] if text)
    for tag, pair in profile.cutoffs.items():
        yield f"{tag:<5} " + " ".join(f"{score:.2f}" for score in pair[: 2 if profile.alphabet == "amino" else 1])
    for name in filter(profile.statistics.__contains__, STATISTICS):
        yield "STATS LOCAL {:<8} {:8.4f} {:8.5f}".format(name, *profile.statistics[name])
    yield "HMM     " + "".join(f"     {letter}   " for letter in profile.residues.plain)
    yield "       " + "".join(f"{move:>9}" for move in ("m->m", "m->i", "m->d", "i->m", "i->i", "d->m", "d->d"))


def _node_lines(profile: Profile) -> Iterator[str]:
    columns = {**profile.columns, "CONS": profile.consensus}
    labels = zip(*(columns.get(name, "-" * len(profile)) for name in _LABELS["f"]))
    others = (f"        {a}\n        {b}" for a, b in zip(_formatted(profile.insert), _formatted(profile.transitions)))
    if profile.composition is not None:
        yield f"  COMPO {_formatted(profile.composition[None])[0]}"
    yield next(others)
    for node, (match, label, rest) in enumerate(zip(_formatted(profile.match), labels, others), 1):
        yield f"{node:>7} {match} {label[0]:>6} {' '.join(label[1:])}\n{rest}"


def _formatted(probabilities: FloatArray) -> list[str]:
    template = " %8.5f" * probabilities.shape[1]
    return [(template % tuple(row)).replace("inf", "  *") for row in np.abs(safe_log(probabilities)).tolist()]
