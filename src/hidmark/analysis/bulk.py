"""Scoring and decoding many files, or a large batch: one part at a time, or across a Dask cluster."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import EllipsisType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hidmark.arrays import AnyArray, FloatArray, IntArray
from hidmark.data.batch import Batch
from hidmark.errors import DataError, ModelError
from hidmark.io.tables import write_table
from hidmark.io.tables.folders import Files, Reader, result_name
from hidmark.io.tables.parts import Part, Parts, parts_of
from hidmark.io.tables.pieces import unreported
from hidmark.io.tables.regrouping import Regrouped
from hidmark.io.tables.stretches import encoded
from hidmark.io.tables.writing import check_joinable, table_text, write_each, write_joined
from hidmark.learning.workers import Workers, workers_for
from hidmark.models.base import Model
from hidmark.models.discrete import DiscreteModel
from hidmark.runtime.files import PathLike

if TYPE_CHECKING:
    from distributed import Client


METHODS = ("viterbi", "smooth", "filter")
_PARTS = 32


class Scored(NamedTuple):
    """For each sequence of a part. `files` is empty if they are joined, and `ids` if there is no column `by`."""

    files: list[str]
    by: str | None
    ids: list[object]
    rows: IntArray
    log_likelihood: FloatArray


def score(model: Model, data: object, client: "Client | None" = None) -> FloatArray:
    """Each sequence's log-likelihood, for a Batch, a folder, a glob or `Files`."""
    if (files := Files.of(data, model)) is not None:
        return np.concatenate([part.log_likelihood for part in score_files(model, files, client)])
    return np.concatenate(list(workers_for(client).each("Scoring", model.log_likelihood, _parts(model, data, client))))


def score_files(model: Model, files: Files, client: "Client | None" = None) -> Iterator[Scored]:
    workers = workers_for(client)
    return workers.each("Scoring", partial(_score_part, model), _opened(model, files, workers)[1].each)


def _opened(model: Model, files: Files, workers: Workers, cut: bool = True) -> tuple[Reader, Parts]:
    read = next(workers.map(partial(Files.reader_for_model, model=model), [files]))
    return read, parts_of(files.paths, read, model.file_rules, workers, cut)


def _score_part(model: Model, part: Part) -> Scored:
    with encoded(part, model.encoder) as observed:
        batch, scores = observed.shown_batch, model.log_likelihoods(observed)
    files = list(part.files) * (len(batch) if len(part.files) == 1 else 1)
    return Scored(files, batch.by, batch.ids or [], batch.lengths, scores)


def decode(
    model: Model, data: object, output: PathLike | None = None, method: str = "viterbi", client: "Client | None" = None
) -> Any:
    """Decode a Batch, a folder, a glob or `Files` by "viterbi", "smooth" or "filter".

    For a Batch, return a list with each sequence's result. For files, write their rows with the states added: to one
    CSV file `output`, or standard output for None; or, if `output` is a folder, to a file there for each input.
    """
    if method not in METHODS:
        raise ModelError(f"method is {method!r}, but must be one of: {', '.join(METHODS)}.")
    if (files := Files.of(data, model)) is not None:
        return write_beside(model, files, method, output, client)
    parts = workers_for(client).each("Decoding", getattr(model, method), _parts(model, data, client))
    return [result for part in parts for result in part]


def write_beside(
    model: Model, files: Files, method: str, output: PathLike | None, client: "Client | None" = None
) -> None:
    """Write the files' rows with the columns of the model's result for `method`, as `decode` says."""
    workers, targets = workers_for(client), _targets(files, output)
    read, (each, _, regrouped, _) = _opened(
        model, files, workers, cut=isinstance(model, DiscreteModel) and method in METHODS
    )
    work = partial(_decode_file, model, method, read)
    if regrouped is not None:
        # A cluster sends each part's results at once. Here, a long sequence's come a stretch at a time.
        decoded = workers.each(
            "Decoding", partial(_decode_at_once if workers.remote else _decoded, model, method), each
        )
        for stretches, results in zip(regrouped.parts, decoded, strict=True):
            for stretch, columns in zip(stretches, results, strict=True):
                regrouped.keep(stretch, columns)
        with unreported():
            _write_regrouped(regrouped, list(map(read.found, files.paths)), targets, output)
    elif targets is not None:
        list(workers.each("Decoding", work, list(zip(files.paths, targets))))
    else:
        texts = workers.each("Decoding", work, [(path, Ellipsis) for path in files.paths])
        write_joined(zip(files.paths, texts), output)


def _parts(model: Model, data: object, client: "Client | None") -> list[Batch]:
    batch = model.arranged(data)
    groups = np.array_split(np.arange(len(batch)), 1 if client is None else min(len(batch), _PARTS))
    return [batch.windows(batch.offsets[group], batch.lengths[group]) for group in groups]


def _targets(files: Files, output: PathLike | None) -> list[PathLike | None] | None:
    """Where each file's result goes; None if they are to be joined."""
    if output is not None and (os.path.isdir(output) or str(output).endswith(("/", os.sep))):
        inputs = [Path(path).absolute() for path in files.paths]
        root = os.path.commonpath([path.parent for path in inputs])
        targets: list[PathLike | None] = [
            Path(output).absolute() / result_name(path.relative_to(root)) for path in inputs
        ]
    else:
        targets = [output if output in (None, "-") else os.path.abspath(output or "")]  # for a worker elsewhere
    taken = {os.path.realpath(path) for path in files.paths}
    if clash := next((path for path in targets if path is not None and os.path.realpath(path) in taken), None):
        raise DataError(f"{clash} is an input. Choose another place for the output.")
    if len(targets) == len(files.paths):
        return targets
    check_joinable(output)
    return None


def _decode_file(model: Model, method: str, read: Reader, job: tuple[str, PathLike | EllipsisType | None]) -> str:
    """Write to the job's target; or, for an Ellipsis, return the CSV."""
    path, target = job
    with read.table(path) as table:
        columns = getattr(model, method)(read.batch(table)).to_dict(keys=False)
        if isinstance(target, EllipsisType):
            return table_text(columns, table)
        write_table(columns, _with_folder(target), beside=table)
        return ""


def _with_folder(target: PathLike | None) -> PathLike | None:
    if isinstance(target, Path):
        target.parent.mkdir(parents=True, exist_ok=True)
    return target


def _decoded(model: Model, method: str, part: Part) -> Iterator[dict[str, AnyArray]]:
    if len(part.stretches) > 1 and isinstance(model, DiscreteModel):
        yield from (result.to_dict(keys=False) for result in model.decode_stretches(part, method))
        return
    with part.stretches[0]() as batch:
        columns = getattr(model, method)(batch).to_dict(keys=False)
    yield columns


def _decode_at_once(model: Model, method: str, part: Part) -> list[dict[str, AnyArray]]:
    return list(_decoded(model, method, part))


def _write_regrouped(
    regrouped: Regrouped, paths: list[str], targets: list[PathLike | None] | None, output: PathLike | None
) -> None:
    if targets is None:
        tables = regrouped.results(regrouped.paths)
        return write_joined(((next(iter(table.files)), table_text(added, table)) for table, added in tables), output)
    target_of = dict(zip(paths, targets))
    write_each(regrouped.results(paths), lambda path: _with_folder(target_of[path]))
