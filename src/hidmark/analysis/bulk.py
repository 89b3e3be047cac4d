"""Scoring and decoding many files, or a large batch: one part at a time, or across a Dask cluster."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hidmark.arrays import FloatArray
from hidmark.data.batch import Batch
from hidmark.errors import DataError, FormatError, ModelError
from hidmark.io.tables import write_table
from hidmark.io.tables.folders import Files, Reader, result_name
from hidmark.learning.workers import workers_for
from hidmark.models.base import Model
from hidmark.runtime.files import PathLike, write_text

METHODS = ("viterbi", "smooth", "filter")
_PARTS = 32


def score(model: Model, data: Any, client: Any = None) -> FloatArray:
    """Each sequence's log-likelihood, for a Batch, a folder, a glob or `Files`."""
    if (files := Files.of(data, model)) is not None:
        return np.concatenate([part["log_likelihood"] for part in score_files(model, files, client)])
    return np.concatenate(list(workers_for(client).each("Scoring", model.log_likelihood, _parts(model, data, client))))


def score_files(model: Model, files: Files, client: Any = None) -> Iterator[dict[str, Any]]:
    """For each file: its sequences' `ids` (or None), `rows` and `log_likelihood`, and the name `by` of the ids."""
    workers = workers_for(client)
    read = next(workers.map(partial(Files.reader_for_model, model=model), [files]))
    return workers.each("Scoring", partial(_score_file, model, read), files.paths)


def _score_file(model: Model, read: Reader, path: str) -> dict[str, Any]:
    with read(path) as batch:
        return {"by": batch.by, "ids": batch.ids, "rows": batch.lengths, "log_likelihood": model.log_likelihood(batch)}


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
    work = partial(
        _decode_file, model, method, next(workers.map(partial(Files.reader_for_model, model=model), [files]))
    )
    targets = _targets(files, output)
    if targets is not None:
        list(workers.each("Decoding", work, list(zip(files.paths, targets))))
    else:
        _write_as_one(workers.each("Decoding", work, [(path, Ellipsis) for path in files.paths]), files, output)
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
    return targets if len(targets) == len(files.paths) else None


def _decode_file(model: Model, method: str, read: Reader, job: tuple[str, Any]) -> str:
    """Write to the job's target; or, for an Ellipsis, return the CSV."""
    path, target = job
    with read.table(path) as table:
        columns = getattr(model, method)(read.batch(table)).to_dict(keys=False)
        if isinstance(target, Path):
            target.parent.mkdir(parents=True, exist_ok=True)
        part = table.folder / "part.csv"
        write_table(columns, part if target is Ellipsis else target, beside=table)
        return part.read_text(encoding="utf-8") if target is Ellipsis else ""


def _write_as_one(parts: Iterator[str], files: Files, output: PathLike | None) -> None:
    if str(output).lower().removesuffix(".gz").endswith((".parquet", ".tsv")):
        raise DataError("Several files are joined as CSV only. To keep their format, give a folder as the output.")
    first = None
    with write_text(output) as stream:
        for path, text in zip(files.paths, parts):
            header, _, rows = text.partition("\n")
            if first not in (None, header):
                raise FormatError(f"{path} has other columns than {files.paths[0]}. Give a folder as the output.")
            stream.write(rows if first else text)
            first = header
