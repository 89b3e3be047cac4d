"""Giving a caller's data its roles: which columns are observed, which is the id and which the time."""

import copy
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from hidmark.data.batch import Batch
from hidmark.emissions.choice import covariates_of
from hidmark.errors import DataError, ModelError, argument
from hidmark.io.tables.folders import Files, reported
from hidmark.io.tables.frames import FrameTable
from hidmark.io.tables.models import plan_for_fitting
from hidmark.learning.options import labels_column
from hidmark.learning.transforming import with_track
from hidmark.models.base import Model


class _Named(NamedTuple):
    """The columns that `fit`'s options name. None is for the fit to choose."""

    columns: tuple[str, ...] | None
    by: str | None
    time: str | None
    labels: str | None
    covariates: tuple[str, ...]
    track: tuple[str, ...] | None


def as_names(names: Collection[str] | None) -> tuple[str, ...] | None:
    return None if names is None else (names,) if isinstance(names, str) else tuple(names)


def take_roles(data: object, emission: object, options: dict[str, Any]) -> Batch | Files:
    """`data` as `fit` arranges it under these `options`, from which `columns`, `by` and `time` are taken out."""
    init = options.get("init")
    named = _Named(
        columns=as_names(options.pop("columns", None)),
        by=options.pop("by", None),
        time=options.pop("time", None),
        labels=labels_column(options.get("labels"), init),
        covariates=as_names(options.get("covariates")) or (),
        track=as_names(options.get("track")),
    )
    if named.columns == () and not (named.labels or named.track):
        raise ModelError(f"With no columns, the states must be seen: name their column with {argument('labels')}.")
    if (files := Files.of(data, init)) is not None:
        return _files_with_roles(files, named, emission, init)
    batch, is_unspecified = Batch.of(data), named.columns is None and emission is None and init is None
    if is_unspecified and batch.names and not isinstance(data, Batch | np.ndarray):
        return _with_guessed_roles(FrameTable(batch), named)
    batch = _split_and_sorted(batch, named, init)
    if (columns := with_track(named.track, named.columns, emission, init)) is None:
        return batch
    beside = [*filter(None, [named.labels]), *named.covariates, *covariates_of(emission)]
    return batch.select(list(dict.fromkeys([*columns, *beside, *(init.covariates if init else ())])))


def _files_with_roles(files: Files, named: _Named, emission: object, init: Model | None) -> Files:
    files = copy.copy(files)
    columns = files.columns if named.columns is None else list(named.columns or filter(None, [named.labels]))
    files.columns = with_track(named.track, columns, emission, init)
    files.by = files.by if named.by is None else named.by
    files.time = files.time if named.time is None else named.time
    return files


def _with_guessed_roles(table: FrameTable, named: _Named) -> Batch:
    _, by, time, labels, covariates, track = named
    plan = plan_for_fitting(table, with_track(track, None), None, by, time, labels, covariates, table.index_levels)
    return reported(plan).batch(table)


def _split_and_sorted(batch: Batch, named: _Named, init: Model | None) -> Batch:
    if named.by is None and named.time is None:
        return batch if init is None else init.arranged(batch)
    if not batch.single:
        raise DataError("by= and time= are for a frame. A Batch is split and sorted already.")
    by = init.by if init and named.by is None else named.by
    time = init.time if init and named.time is None else named.time
    return Batch.from_frame(batch, by or None, time or None, repeats=bool(init and init.takes_repeats))
