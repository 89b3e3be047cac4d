"""Finding genes: choosing between one model and many, and taking a large input a batch at a time."""

from collections.abc import Iterable, Iterator
from typing import Literal, TypeAlias, get_args

from hidmark.apps.genes.codes import check_code
from hidmark.apps.genes.gene import Gene
from hidmark.apps.genes.genome import Genome, GenomeLike
from hidmark.apps.genes.metagenome import Survey
from hidmark.apps.genes.model import GeneModel
from hidmark.apps.genes.prior import Prior, shipped_prior
from hidmark.apps.genes.reading import read_batches
from hidmark.apps.genes.training import FEWEST_BASES, train
from hidmark.errors import DataError, ModelError, argument
from hidmark.runtime import progress
from hidmark.runtime.files import PathLike
from hidmark.runtime.threads import read_ahead, thread_count

Mode: TypeAlias = Literal["auto", "single", "meta"]
_Batch: TypeAlias = tuple[Genome, list[Gene]]
#: The bases that are held, and grouped, at a time. No prokaryote has so many.
BATCH = 20_000_000


def find_genes(
    genome: GenomeLike,
    code: int | None = None,
    *,
    mode: Mode = "auto",
    closed: bool = False,
    prior: Prior | None = None,
) -> list[Gene]:
    """The genes of a `Genome`, or of what one can be made from, in order along its contigs.

    Parameters
    ----------
    code : the genetic code of every contig: 11, 4, 15 or 25. By default it is detected.
    mode : "single" trains one model on all the contigs. "meta" gives each contig a model that suits it. "auto" takes
        the first for 20,000 bases or more that look like one organism, and otherwise the second.
    closed : allow no gene to run off a contig's end, or into a gap
    prior : in place of the one that ships
    """
    batches = _find(Genome.of(genome).split(BATCH), code, mode, closed, None, prior or shipped_prior())
    return [gene for _, genes in batches for gene in genes]


def stream_genes(
    path: PathLike,
    code: int | None = None,
    *,
    mode: Mode = "auto",
    closed: bool = False,
    circular: bool = False,
    model: GeneModel | None = None,
) -> Iterator[tuple[Genome, list[Gene]]]:
    """As `find_genes`, for a file of any size: batches of its contigs, each with its genes.

    A `model` is used for every contig, and nothing is trained.
    """
    batches = _find(read_batches(path, BATCH, circular), code, mode, closed, model, shipped_prior())
    # The next batch is worked on while the caller writes this one.
    return read_ahead(batches, lambda _: thread_count() > 1)


def _find(
    batches: Iterable[Genome], code: int | None, mode: Mode, closed: bool, model: GeneModel | None, prior: Prior
) -> Iterator[_Batch]:
    _check(code, mode, model)
    for genome in batches:
        survey = None
        if model is None and mode == "auto":
            mode, survey = _choose(genome, code, prior)
        if model is None and mode == "single":
            model = train(genome, code=code, prior=prior)
        yield genome, model.find(genome, closed) if model else (survey or Survey(genome, prior, code)).find(closed)


def _check(code: int | None, mode: Mode, model: GeneModel | None) -> None:
    if code is not None:
        check_code(code)
    if mode not in get_args(Mode):
        raise ModelError(f"{argument('mode', mode)} is unknown. The modes are auto, single and meta.")
    if model is not None and mode == "meta":
        raise ModelError(f"{argument('mode', mode)} chooses each contig's model, so leave out {argument('model')}.")
    if model is not None and code not in (None, model.code):
        raise ModelError(
            f"The model was trained with genetic code {model.code}, not {code}. Leave out {argument('code')}."
        )


def _choose(genome: Genome, code: int | None, prior: Prior) -> tuple[Mode, Survey | None]:
    """The mode, which is reported, and the survey if the choice needed one."""
    if genome.span >= BATCH:
        progress.notice("Mode: meta, since the input is too large for one organism.")
        return "meta", None
    survey = None if len(genome.contigs) == 1 else Survey(genome, prior, code)
    n_known = genome.strands.n_known if survey is None else survey.n_known.sum()
    if not n_known:
        raise DataError("The sequence has 0 known bases: none is A, C, G or T.")
    if n_known < FEWEST_BASES:
        progress.notice(f"Mode: meta, since {n_known:,} bases are too few to train on.")
    elif survey is not None and survey.is_mixture():
        progress.notice("Mode: meta, since the contigs look like several organisms.")
    else:
        progress.notice("Mode: single, since the sequence looks like one organism.")
        return "single", None
    return "meta", survey
