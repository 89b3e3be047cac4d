"""Scoring and decoding many files, or a large batch: one part at a time, or across a Dask cluster."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hidmark.arrays import AnyArray, FloatArray
from hidmark.data.batch import Batch
from hidmark.errors import DataError, ModelError
from hidmark.io.tables import write_table
from hidmark.io.tables.folders import Files, Reader, result_name
from hidmark.io.tables.parts import Part, Parts, parts_of
from hidmark.io.tables.pieces import unreported
from hidmark.io.tables.regrouping import Regrouped
from hidmark.io.tables.writing import check_joinable, table_text, write_joined, write_pieces
from hidmark.learning.workers import Workers, workers_for
from hidmark.models.base import Model
from hidmark.runtime.files import PathLike

METHODS = ("viterbi", "smooth", "filter")
_PARTS = 32


def score(model: Model, data: Any, client: Any = None) -> FloatArray:
    """Each sequence's log-likelihood, for a Batch, a folder, a glob or `Files`."""
    if (files := Files.of(data, model)) is not None:
        return np.concatenate([part["log_likelihood"] for part in score_files(model, files, client)])
    return np.concatenate(list(workers_for(client).each("Scoring", model.log_likelihood, _parts(model, data, client))))


def score_files(model: Model, files: Files, client: Any = None) -> Iterator[dict[str, Any]]:
    """For each part: its sequences' `ids` (or None), `rows` and `log_likelihood`, and the name `by` of the ids.

    `file` is the part's file, if there are several and they stay apart.
    """
    workers = workers_for(client)
    _, parts = _opened(model, files, workers)
    are_apart = len(files.paths) > 1 and not (parts.regrouped and parts.regrouped.joins)
    return workers.each("Scoring", partial(_score_part, model, are_apart), parts.each)


def _opened(model: Model, files: Files, workers: Workers) -> tuple[Reader, Parts]:
    read = next(workers.map(partial(Files.reader_for_model, model=model), [files]))
    return read, parts_of(files.paths, read, model.file_rules, workers)


def _score_part(model: Model, are_apart: bool, part: Part) -> dict[str, Any]:
    with part.open() as batch:
        scores = {"rows": batch.lengths, "log_likelihood": model.log_likelihood(batch)}
        return {"file": part.name if are_apart else None, "by": batch.by, "ids": batch.ids, **scores}


def decode(model: Model, data: Any, output: PathLike | None = None, method: str = "viterbi", client: Any = None) -> Any:
    """Decode a Batch, a folder, a glob or `Files` by "viterbi", "smooth" or "filter".

    For a Batch, return a list with each sequence's result. For files, write their rows with the states added: to one
    CSV file `output`, or standard output for None; or, if `output` is a folder, to a file there for each input.
    """
    if method not in METHODS:
        raise ModelError(f"method is {method!r}, but must be one of: {', '.join(METHODS)}.")
    workers, files = workers_for(client), Files.of(data, model)
    if files is None:
        parts = workers.each("Decoding", getattr(model, method), _parts(model, data, client))
        return [result for part in parts for result in part]
    targets = _targets(files, output)
    read, (each, _, regrouped) = _opened(model, files, workers)
    work = partial(_decode_file, model, method, read)
    if regrouped is not None:
        for index, results in enumerate(workers.each("Decoding", partial(_decode_part, model, method), each)):
            regrouped.keep(index, results)
        with unreported():
            _write_regrouped(regrouped, list(map(read.found, files.paths)), targets, output)
    elif targets is not None:
        list(workers.each("Decoding", work, list(zip(files.paths, targets))))
    else:
        texts = workers.each("Decoding", work, [(path, Ellipsis) for path in files.paths])
        write_joined(zip(files.paths, texts), output)
    return None


def _parts(model: Model, data: Any, client: Any) -> list[Batch]:
    batch = model.arranged(data)
    groups = np.array_split(np.arange(len(batch)), 1 if client is None else min(len(batch), _PARTS))
    return [batch.windows(batch.offsets[group], batch.lengths[group]) for group in groups]


def _targets(files: Files, output: PathLike | None) -> list[Any] | None:
    """Where each file's result goes; None if they are to be joined."""
    if output is not None and (os.path.isdir(output) or str(output).endswith(("/", os.sep))):
        inputs = [Path(path).absolute() for path in files.paths]
        root = os.path.commonpath([path.parent for path in inputs])
        targets: list[Any] = [Path(output).absolute() / result_name(path.relative_to(root)) for path in inputs]
    else:
        targets = [output if output in (None, "-") else os.path.abspath(output or "")]  # for a worker elsewhere
    taken = {os.path.realpath(path) for path in files.paths}
    if clash := next((path for path in targets if path is not None and os.path.realpath(path) in taken), None):
        raise DataError(f"{clash} is an input. Choose another place for the output.")
    if len(targets) == len(files.paths):
        return targets
    check_joinable(output)
    return None


def _decode_file(model: Model, method: str, read: Reader, job: tuple[str, Any]) -> str:
    """Write to the job's target; or, for an Ellipsis, return the CSV."""
    path, target = job
    with read.table(path) as table:
        columns = getattr(model, method)(read.batch(table)).to_dict(keys=False)
        if target is Ellipsis:
            return table_text(columns, table)
        write_table(columns, _with_folder(target), beside=table)
        return ""


def _with_folder(target: PathLike | None) -> PathLike | None:
    if isinstance(target, Path):
        target.parent.mkdir(parents=True, exist_ok=True)
    return target


def _decode_part(model: Model, method: str, part: Part) -> dict[str, AnyArray]:
    with part.open() as batch:
        return getattr(model, method)(batch).to_dict(keys=False)


def _write_regrouped(
    regrouped: Regrouped, paths: list[str], targets: list[PathLike | None] | None, output: PathLike | None
) -> None:
    if targets is None:
        pieces = ((path, *piece) for path in regrouped.paths for piece in regrouped.results(path))
        return write_joined(((path, table_text(columns, table)) for path, table, columns in pieces), output)
    for path, target in zip(paths, targets):
        write_pieces(path, regrouped.results(path), _with_folder(target))
