"""Hits in the layouts of HMMER's tables."""

from collections.abc import Iterator

from hidmark.apps.profile.hits import Domain, Hit, Hits

_TARGET_TITLES = "{:<20} {:<10} {:<20} {:<10} {:>9} {:>6} {:>5} {:>9} {:>6} {:>5} {:>5}" + " {:>3}" * 7 + " {}"
_DOMAIN_TITLES = "{:<20} {:<10} {:>5} {:<20} {:<10} {:>5} {:>9} {:>6} {:>5} {:>3} {:>3} {:>9} {:>9} {:>6} {:>5}"
_DOMAIN_TITLES += " {:>5}" * 6 + " {:>4} {}"
_LOCUS_TITLES = "{:<20} {:<10} {:<20} {:<10}" + " {:>7}" * 7 + " {:^6} {:>9} {:>6} {:>5}  {}"
_PFAM_TARGET_TITLES = "{:<20} {:>6} {:>9} {:>3} {:>5} {:>5}    {}"
_PFAM_DOMAIN_TITLES = "{:<20} {:>6} {:>9} {:>5} {:>5}" + " {:>6}" * 6 + "     {}"
_DFAM_TITLES = "{:<20} {:<20} {:<20} {:>6} {:>9} {:>5} {:>7} {:>7} {:^6}" + " {:>7}" * 5 + "   {}"


def _header(banner: str, template: str, titles: str) -> str:
    names = [title.replace("_", " ") for title in titles.split()]
    rules = template.replace(":", ":-").format(*["-"] * (len(names) - 1), "-" * len(names[-1]))
    return f"#{banner}\n" * bool(banner) + f"{template.format(*names)}\n#{rules[1:]}"


def _section(title: str, template: str, titles: str) -> str:
    return _header(f" {title}\n# {'-' * len(title)}\n#", template, titles)


TARGET_HEADER = _header(
    " " * 63 + "--- full sequence ---- --- best 1 domain ---- --- domain number estimation ----",
    _TARGET_TITLES,
    "#_target_name accession query_name accession E-value score bias E-value score bias "
    "exp reg clu ov env dom rep inc description_of_target",
)
DOMAIN_HEADER = _header(
    " " * 76 + "--- full sequence --- -------------- this domain -------------   hmm coord   ali coord   env coord",
    _DOMAIN_TITLES,
    "#_target_name accession tlen query_name accession qlen E-value score bias # of c-Evalue i-Evalue score bias "
    "from to from to from to acc description_of_target",
)
LOCUS_HEADER = _header(
    "",
    _LOCUS_TITLES,
    "#_target_name accession query_name accession hmmfrom hmm_to alifrom ali_to envfrom env_to sq_len strand "
    "E-value score bias description_of_target",
)


def score_cells(evalue: float, scored: Hit | Domain) -> tuple[str, str, str]:
    return f"{evalue:.2g}", f"{scored.score:.1f}", f"{scored.bias:.1f}"


def _names(hit: Hit, hits: Hits) -> tuple[str, str, str, str]:
    return hit.name, hit.target.accession or "-", hits.query.name, hits.query.accession or "-"


def _places(domain: Domain) -> tuple[int, ...]:
    return domain.hmm_from, domain.hmm_to, domain.ali_from, domain.ali_to, domain.env_from, domain.env_to


def _strand(locus: Domain) -> str:
    return "+" if locus.ali_from < locus.ali_to else "-"


def target_rows(hits: Hits) -> Iterator[str]:
    """The lines of --tblout."""
    for hit in hits:
        best, count = hit.best_domain, len(hit.domains)
        regions = f"{hit.expected:.1f}", hit.regions, hit.clustered, hit.overlaps, count, count
        passed = len(hit.reported_domains), sum(domain.included for domain in hit.domains)
        scores = *score_cells(hit.evalue, hit), *score_cells(best.i_evalue, best)
        yield _TARGET_TITLES.format(*_names(hit, hits), *scores, *regions, *passed, hit.target.description or "-")


def domain_rows(hits: Hits) -> Iterator[str]:
    """The lines of --domtblout."""
    for hit in hits:
        names = [cell for one in (hit.target, hits.query) for cell in (one.name, one.accession or "-", one.length)]
        domains = hit.reported_domains
        for number, domain in enumerate(domains, 1):
            scores = number, len(domains), f"{domain.c_evalue:.2g}", *score_cells(domain.i_evalue, domain)
            last = f"{domain.accuracy:.2f}", hit.target.description or "-"
            yield _DOMAIN_TITLES.format(*names, *score_cells(hit.evalue, hit), *scores, *_places(domain), *last)


def locus_rows(hits: Hits) -> Iterator[str]:
    """The lines of nhmmer's --tblout, for hits that are each one locus."""
    for hit in hits:
        place = *_places(hit.domains[0]), hit.target.length, _strand(hit.domains[0])
        yield _LOCUS_TITLES.format(
            *_names(hit, hits), *place, *score_cells(hit.evalue, hit), hit.target.description or "-"
        )


def pfam_rows(hits: Hits) -> Iterator[str]:
    """One query's part of --pfamtblout: its targets, then all their domains by score."""
    yield _section("Sequence scores", _PFAM_TARGET_TITLES, "#_name bits E-value n exp bias description")
    for hit in hits:
        evalue, score, bias = score_cells(hit.evalue, hit)
        counts = len(hit.domains), f"{hit.expected:.1f}"
        yield _PFAM_TARGET_TITLES.format(hit.name, score, evalue, *counts, bias, hit.target.description or "-")
    titles = "#_name bits E-value hit bias env-st env-en ali-st ali-en hmm-st hmm-en description"
    yield "\n" + _section("Domain scores", _PFAM_DOMAIN_TITLES, titles)
    domains = [(d, number, hit) for hit in hits for number, d in enumerate(hit.reported_domains, 1)]
    for d, number, hit in sorted(domains, key=lambda row: row[0].log_p):
        evalue, score, bias = score_cells(d.i_evalue, d)
        places = d.env_from, d.env_to, d.ali_from, d.ali_to, d.hmm_from, d.hmm_to
        yield _PFAM_DOMAIN_TITLES.format(hit.name, score, evalue, number, bias, *places, hit.target.description or "-")


def dfam_rows(hits: Hits) -> Iterator[str]:
    """One query's part of --dfamtblout, for hits that are each one locus."""
    titles = "#_target_name acc query_name bits e-value bias hmm-st hmm-en strand ali-st ali-en env-st env-en sq-len"
    yield _section("hit scores", _DFAM_TITLES, titles + " description_of_target")
    for hit in hits:
        (evalue, score, bias), places = score_cells(hit.evalue, hit), _places(hit.domains[0])
        cells = score, evalue, bias, *places[:2], _strand(hit.domains[0]), *places[2:], hit.target.length
        yield _DFAM_TITLES.format(
            hit.name, hits.query.accession or "-", hits.query.name, *cells, hit.target.description or "-"
        )
