"""HMMER3's text format for profiles: versions 3/b to 3/f are read, and 3/f is written."""

import io
import os
import re
from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np

import hidmark
from hidmark.apps.profile.alphabets import alphabet_named
from hidmark.apps.profile.binary import Stored, is_binary, map_file, read_stored
from hidmark.apps.profile.model import CUTOFFS, STATISTICS, Profile
from hidmark.apps.profile.records import decoded, first_line, split_records
from hidmark.arrays import FloatArray, safe_log
from hidmark.errors import FormatError, ModelError
from hidmark.runtime.files import PathLike, open_bytes, write_text

#: The labels that follow a node's match emissions, in each version.
_LABELS: dict[str, tuple[str, ...]] = dict.fromkeys("bcd", ("MAP", "RF", "CS"))
_LABELS |= {"e": ("MAP", "CONS", "RF", "CS"), "f": ("MAP", "CONS", "RF", "MM", "CS")}
_TEXTS = {"NAME": "name", "ACC": "accession", "DESC": "description", "ALPH": "alphabet"}
_VERSION = re.compile(r"\s*HMMER3/([b-f])\b")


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
    for first, lines in split_records(seen, stream, path):
        try:
            yield _Record(path, first, lines).profile()
        except ModelError as error:
            raise FormatError(f"{path}, in the profile from line {first}: {error}") from None


class _Record:
    def __init__(self, path: PathLike, first: int, lines: list[str]) -> None:
        self.path, self.first, self.written = path, first, lines
        self.lines = list(filter(str.strip, lines))

    def fault(self, index: int, problem: str) -> FormatError:
        places = [k for k, line in enumerate(self.written) if line.strip()] + [len(self.written)]
        return FormatError(f"{self.path}, line {self.first + places[min(index, len(places) - 1)]}: {problem}")

    def profile(self) -> Profile:
        version = _VERSION.match(self.lines[0]) if self.lines else None
        if version is None:
            raise self.fault(0, "a profile must begin with HMMER3/b to HMMER3/f.")
        fields, labelled, start = self.header()
        nodes, size = fields.pop("nodes"), alphabet_named(fields["alphabet"]).size
        if start < len(self.lines) and self.lines[start].split()[0] == "COMPO":
            self.lines[start] = self.lines[start].replace("COMPO", "")
            fields["composition"] = self.numbers(slice(start, start + 1), size)[0]
            start += 1
        if len(self.lines) != start + 2 + 3 * nodes:
            found = (len(self.lines) - start - 2) / 3
            raise self.fault(len(self.lines), f"LENG is {nodes}, but there are lines for {found:.6g} nodes.")
        names = _LABELS[version[1]]
        texts, *labels = zip(*[line.rsplit(None, len(names)) for line in self.lines[start + 2 :: 3]])
        self.lines[start + 2 :: 3] = texts
        return Profile(
            match=self.numbers(slice(start + 2, None, 3), size, numbered=True),
            insert=self.numbers(slice(start, None, 3), size),
            transitions=self.numbers(slice(start + 1, None, 3), 7),
            columns={name: column for name, column in zip(names, labels) if name in labelled},
            **fields,
        )

    def header(self) -> tuple[dict[str, Any], set[str], int]:
        """Profile's arguments and `nodes`; the labels in use; and the index of the first line of numbers."""
        fields: dict[str, Any] = {"statistics": {}, "cutoffs": {}, "notes": ()}
        labelled: set[str] = set()
        for index, line in enumerate(self.lines[1:], 1):
            tag, text = [*line.strip().split(None, 1), ""][:2]
            if tag == "HMM":
                missing = [
                    tag
                    for tag, name in {"NAME": "name", "LENG": "nodes", "ALPH": "alphabet"}.items()
                    if name not in fields
                ]
                if missing:
                    raise self.fault(index, f"the header above has no {missing[0]} line.")
                return fields, labelled, index + 2
            if tag in _LABELS["f"]:
                labelled |= {tag} if text.lower() == "yes" else set()
                continue
            try:
                _read_field(fields, tag, text)
            except (ValueError, IndexError):
                raise self.fault(index, f"{line.strip()[:80]!r} is not a valid {tag} line.") from None
        raise self.fault(len(self.lines), "the profile ends before its HMM line.")

    def numbers(self, chosen: slice, count: int, numbered: bool = False) -> FloatArray:
        """Probabilities, from lines of `count` negated logarithms, perhaps after the node's number."""
        try:
            return _probabilities(self.lines[chosen], count, 1 if numbered else None)
        except ValueError:
            for node, index in enumerate(range(len(self.lines))[chosen], 1):
                try:
                    _probabilities([self.lines[index]], count, node if numbered else None)
                except ValueError:
                    wanted = f"node {node}, its {count} scores and its labels" if numbered else f"{count} scores"
                    raise self.fault(index, f"expected {wanted}. A score is * or a number from 0 up.") from None
            raise


def _probabilities(lines: list[str], count: int, first_node: int | None) -> FloatArray:
    # Most lines of inserts and of transitions repeat another.
    distinct: dict[str, int] = {}
    rows = [distinct.setdefault(line, len(distinct)) for line in lines]
    scores = np.loadtxt("\n".join(distinct).replace("*", "inf").split("\n"), ndmin=2, comments=None)[rows]
    if first_node is not None:
        if not np.array_equal(scores[:, 0], np.arange(len(lines)) + first_node):
            raise ValueError
        scores = scores[:, 1:]
    if scores.shape[1] != count or not (scores > -1e-3).all():
        raise ValueError
    return np.exp(-scores)


def _read_field(fields: dict[str, Any], tag: str, text: str) -> None:
    if tag in _TEXTS:
        fields[_TEXTS[tag]] = text if tag == "DESC" else "".join(text.split()[:1])  # HMMER reads one word
    elif tag in ("LENG", "MAXL"):
        if int(text) < 1:
            raise ValueError
        fields["nodes" if tag == "LENG" else "max_length"] = int(text)
    elif tag in CUTOFFS:
        fields["cutoffs"][tag] = read_cutoff(text)
    elif tag == "STATS":
        _, name, location, slope = text.split()
        fields["statistics"][name] = (float(location), float(slope))
    else:
        fields["notes"] += ((tag, text),)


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
    tags: dict[str, Any] = {"NAME": profile.name, "ACC": profile.accession, "DESC": profile.description}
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
