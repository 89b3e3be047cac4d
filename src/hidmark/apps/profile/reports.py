"""Hits in the layout of HMMER's main output."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from hidmark.apps.profile.hits import Domain, Entry, Hit, Hits
from hidmark.apps.profile.queries import Round
from hidmark.apps.profile.tables import score_cells

_NO_HITS = "\n   [No hits detected that satisfy reporting thresholds]"
_NO_TARGETS = "\n   [No targets detected that satisfy reporting thresholds]"
_NARROWEST_ALIGNMENT = 40


@dataclass(frozen=True)
class Report:
    """The main output of a `profile` command. `width` is that of an alignment's lines, or None for no limit."""

    command: str
    alignments: bool = True
    accessions: bool = False
    width: int | None = 120

    def lines(self, hits: Hits) -> Iterator[str]:
        """One query's part."""
        yield from self._query_lines(hits.query)
        yield from self._locus_lines(hits) if self.command == "nhmmer" else self._target_lines(hits)
        yield "//"

    def round_lines(self, rounds: list[Round]) -> Iterator[str]:
        """One query's part of jackhmmer's output."""
        yield from self._query_lines(rounds[0].hits.query)
        size = 1
        for one in rounds:
            if one.number > 1:
                yield "@@ Continuing to next round.\n\n@@"
                yield f"@@ Round:                  {one.number}\n@@ Included in MSA:        {size} subsequences"
                yield f"@@ Model size:             {len(one.profile)} positions\n@@\n"
            yield from self._target_lines(one.hits, one.new)
            yield f"\n@@ New targets included:   {len(one.new)}"
            yield f"@@ New alignment includes: {len(one.alignment.rows)} subseqs (was {size}), including original query"
            size = len(one.alignment.rows)
        if rounds[-1].converged:
            yield f"@@\n@@ CONVERGED (in {len(rounds)} rounds). \n@@\n"
        yield "//"

    def _shown(self, entry: Entry) -> str:
        return entry.accession if self.accessions and entry.accession else entry.name

    def _query_lines(self, query: Entry) -> Iterator[str]:
        yield f"Query:       {query.name}  [{'M' if self.command in ('search', 'nhmmer') else 'L'}={query.length}]"
        for title, text in (("Accession:", query.accession), ("Description:", query.description)):
            if text:
                yield f"{title:<12} {text}"

    def _target_lines(self, hits: Hits, new: Collection[str] = ()) -> Iterator[str]:
        is_scan = self.command == "scan"
        kind = "model" if is_scan else "sequence"
        yield from self._score_lines(hits, kind, new)
        yield f"\n\nDomain annotation for each {kind}{' (and alignments)' if self.alignments else ''}:"
        for hit in hits:
            profile, sequence = (hit.target, hits.query) if is_scan else (hits.query, hit.target)
            yield f">> {self._shown(hit.target)}  {hit.target.description}"
            yield from _domain_lines(domains := hit.reported_domains, profile.length, sequence.length)
            if self.alignments and domains:
                yield "  Alignments for each domain:"
                for number, domain in enumerate(domains, 1):
                    evalue = f"conditional E-value: {domain.c_evalue:.2g}"
                    yield f"  == domain {number}  score: {domain.score:.1f} bits;  {evalue}"
                    yield from self._alignment_lines(domain, profile, sequence)
        yield from _summary_lines(hits, kind)
        yield f"Initial search space (Z):    {hits.Z:>15.0f}\nDomain search space  (domZ): {hits.domZ:>15.0f}"

    def _score_lines(self, hits: Hits, kind: str, new: Collection[str]) -> Iterator[str]:
        width = max([8, *(len(self._shown(hit.target)) for hit in hits)])
        template = "{} {:>9} {:>6} {:>5}  {:>9} {:>6} {:>5}  {:>5} {:>2}  " + f"{{:<{width}}} {{}}"
        yield f"Scores for complete sequence{'' if kind == 'model' else 's'} (score includes all domains):"
        yield "   --- full sequence ---   --- best 1 domain ---    -#dom-"
        yield template.format(" ", *["E-value", "score", "bias"] * 2, "exp", "N", kind.title(), "Description")
        yield "    ------- ------ -----    ------- ------ -----   ---- --  " + f"{'-' * 8:<{width}} -----------"
        rows = []
        for hit in hits:
            best, counts = hit.best_domain, (f"{hit.expected:.1f}", len(hit.reported_domains))
            scores = *score_cells(hit.evalue, hit), *score_cells(best.i_evalue, best)
            names = self._shown(hit.target), hit.target.description
            rows.append(template.format("+" if hit.name in new else " ", *scores, *counts, *names))
        yield from _with_threshold(hits, rows)

    def _locus_lines(self, hits: Hits) -> Iterator[str]:
        width = max([8, *(len(self._shown(hit.target)) for hit in hits)])
        digits = max([6, *(len(str(hit.target.length)) for hit in hits)])
        template = "  {:>9} {:>6} {:>5}  " + f"{{:<{width}}} {{:>{digits}}} {{:>{digits}}} {{}}"
        yield "Scores for complete hits:"
        yield template.format("E-value", "score", "bias", "Sequence", "start", "end", " Description")
        yield template.format("-------", "------", "-----", "--------", "-----", "-----", " -----------")
        rows = []
        for hit in hits:
            place = self._shown(hit.target), hit.domains[0].ali_from, hit.domains[0].ali_to
            rows.append(template.format(*score_cells(hit.evalue, hit), *place, hit.target.description))
        yield from _with_threshold(hits, rows)
        yield f"\n\nAnnotation for each hit {' (and alignments)' if self.alignments else ''}:"
        for hit in hits:
            yield from self._locus_annotation(hit, hits.query)
        yield from _summary_lines(hits, "sequence")
        yield f"Total number of hits:        {len(hits):>15}"

    def _locus_annotation(self, hit: Hit, query: Entry) -> Iterator[str]:
        locus, length = hit.domains[0], hit.target.length
        template = " {:1} {:>6} {:>5} {:>9} {:>9} {:>9} {:2} {:>9} {:>9} {:2} {:>9} {:>9} {:2} {:>9}    {:>4}"
        titles = ["", "score", "bias", "Evalue", "hmmfrom", "hmm to", "", "alifrom", "ali to", "", "envfrom", "env to"]
        titles += ["", "sq len", "acc"]
        yield f">> {self._shown(hit.target)}  {hit.target.description}"
        yield template.format(*titles)
        yield template.format(*("-" * len(title) for title in titles))
        evalue, score, bias = score_cells(hit.evalue, hit)
        cells = score, bias, evalue, *_spans(locus, query.length, length), length, f"{locus.accuracy:.2f}"
        yield template.format("!" if hit.included else "?", *cells) + "\n"
        if self.alignments:
            yield f"  Alignment:\n  score: {score} bits"
            yield from self._alignment_lines(locus, query, hit.target)

    def _alignment_lines(self, domain: Domain, profile: Entry, sequence: Entry) -> Iterator[str]:
        display, names = domain.display(), (self._shown(profile), self._shown(sequence))
        width, digits = max(map(len, names)), len(str(max(domain.hmm_to, domain.ali_from, domain.ali_to)))
        node, residue, direction = domain.hmm_from, domain.ali_from, 1 if domain.ali_from <= domain.ali_to else -1
        margin, columns = " " * (width + digits + 4), len(display.profile)
        step = max(self.width - width - 2 * digits - 5, _NARROWEST_ALIGNMENT) if self.width else columns
        for start in range(0, columns, step):
            model, agreement, target, confidence = (line[start : start + step] for line in display)
            nodes, residues = len(model) - model.count("."), direction * (len(target) - target.count("-"))
            first, last = (residue, residue + residues - direction) if residues else ("-", "-")
            yield f"  {names[0]:>{width}} {node:>{digits}} {model} {node + nodes - 1}\n{margin}{agreement}"
            yield f"  {names[1]:>{width}} {first:>{digits}} {target} {last}\n{margin}{confidence} PP\n"
            node, residue = node + nodes, residue + residues


def _with_threshold(hits: Hits, rows: list[str]) -> list[str]:
    """A row for each hit, and a line above the first that is not significant."""
    above = next((index for index, hit in enumerate(hits) if not hit.included), None)
    if above is None:
        return rows or [_NO_HITS]
    return [*rows[:above], "  ------ inclusion threshold ------", *rows[above:]]


def _summary_lines(hits: Hits, kind: str) -> Iterator[str]:
    if not hits:
        yield _NO_TARGETS
    yield "\n\nInternal pipeline statistics summary:\n" + "-" * 37
    yield f"{f'Target {kind}s:':<28} {hits.n_targets:>15}"


def _spans(domain: Domain, nodes: int, length: int) -> Iterator[int | str]:
    """The ends of the profile's match, the alignment and the envelope. Brackets show which reach an end."""
    ends = (domain.hmm_from, domain.hmm_to), (domain.ali_from, domain.ali_to), (domain.env_from, domain.env_to)
    for (first, last), size in zip(ends, (nodes, length, length)):
        yield from (first, last, ("[" if first == 1 else ".") + ("]" if last == size else "."))


def _domain_lines(domains: list[Domain], nodes: int, length: int) -> Iterator[str]:
    if not domains:
        yield "   [No individual domains that satisfy reporting thresholds (although model did)]\n"
        return
    yield "   #    score  bias  c-Evalue  i-Evalue hmmfrom  hmm to    alifrom  ali to    envfrom  env to     acc"
    yield " ---   ------ ----- --------- --------- ------- -------    ------- -------    ------- -------    ----"
    for number, d in enumerate(domains, 1):
        scores = f"{d.score:6.1f} {d.bias:5.1f} {d.c_evalue:9.2g} {d.i_evalue:9.2g}"
        spans = (" {:>7} {:>7} {}" * 3).format(*_spans(d, nodes, length))
        yield f" {number:>3} {'!' if d.included else '?'} {scores}{spans} {d.accuracy:4.2f}"
    yield ""
