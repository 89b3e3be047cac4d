"""Which transforms a fit makes: those that are asked for, and the changes of a plain random walk."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from hidmark.data.batch import Batch
from hidmark.data.cells import read_numbers
from hidmark.data.names import find_name
from hidmark.data.tracks import ANGLE, MEASURES, SPEED, STEP, Track
from hidmark.data.transforms import Transforms, kinds_by_column
from hidmark.emissions import Emission, Family, Gaussian, GaussianMixture, StudentT
from hidmark.emissions.choice import covariates_of, named_family
from hidmark.errors import ModelError, argument
from hidmark.learning.options import FitOptions
from hidmark.learning.template import blank_template
from hidmark.models.hmm import HMM

#: Unasked, only the families that take any real number are given changes.
_OF_ANY_SIGN = (Gaussian, GaussianMixture, StudentT)


def with_track(
    track: Sequence[str] | None, columns: Sequence[str] | None, emission: object = None, init: object = None
) -> Sequence[str] | None:
    """The columns for `fit` to read: a track's positions, and no others unless they are named."""
    if track is None or init is not None:
        return columns
    if len(track) != 2:
        raise ModelError(f"{argument('track')} takes two columns, such as longitude and latitude.")
    named = [*(columns or ()), *(emission if isinstance(emission, Mapping) else ())]
    return list(dict.fromkeys([*track, *(name for name in named if name not in MEASURES)]))


def transformed_template(
    options: FitOptions, preview: Batch, known: Batch | None, walks: Mapping[str, str]
) -> tuple[HMM, Family | None, list[str]]:
    """`blank_template` for the transformed preview, and what was chosen. `walks` are the plain random walks."""
    track, said = None, []
    names = preview.names or (
        (preview.name or "x",) if preview.n_columns == 1 else tuple(f"x{k}" for k in range(preview.n_columns))
    )
    if options.track is not None:
        track = Track.suiting(preview, *options.track)
        others = [name for name in names if name not in (track.x, track.y, *MEASURES)]
        options = replace(options, emission=_track_families(options, track, others))
        preview = preview.select([track.x, track.y, *others])
        wanted = {*options.covariates, *covariates_of(options.emission)}
        names = (*track.measures, *others, *(name for name in (track.x, track.y) if name in wanted))
        said.append(_about(track, preview))
    if options.transform is not None:
        kinds = kinds_by_column(options.transform, _numeric_responses(options, preview, names, track))
    elif walks and track is None and _may_model_changes(options):
        responses = _numeric_responses(options, preview, names)
        kinds = {name: kind for name, kind in walks.items() if name in responses}
        said += [
            f"{name!r} moves as a random walk does, so its {kind} are modelled. "
            f"For its levels, give {argument('transform', 'none')}."
            for name, kind in kinds.items()
        ]
    else:
        kinds = {}
    if not (kinds or track):
        return *blank_template(options, preview, known), said
    template, family = blank_template(options, Transforms(names, kinds, track).apply(preview), known)
    if not isinstance(options.transform, Mapping):  # a regression may have left some columns unused
        kinds = {name: kind for name, kind in kinds.items() if name in template.observed_columns}
    return template.replace(transform=kinds, track=track), family, said


def _may_model_changes(options: FitOptions) -> bool:
    if options.labels is not None or options.topology is not None or isinstance(options.emission, Emission):
        return False
    choices = options.emission.values() if isinstance(options.emission, Mapping) else [options.emission]
    return all(choice is None or named_family(choice).kind in _OF_ANY_SIGN for choice in choices)


def _numeric_responses(
    options: FitOptions, preview: Batch, names: Sequence[str], track: Track | None = None
) -> list[str]:
    others = [*options.covariates, *covariates_of(options.emission), *(track.measures if track else ())]
    named = list(options.emission) if isinstance(options.emission, Mapping) and preview.names and not track else None
    return [
        name
        for place, name in enumerate(names)
        if find_name(name, others) is None
        and (named is None or find_name(name, named) is not None)
        and _holds_numbers(preview, preview.index_of(name) if preview.names else place)
    ]


def _holds_numbers(batch: Batch, place: int) -> bool:
    column = batch.column(place)
    if place in batch.categorical or column.dtype.kind in "bMm":
        return False
    return column.dtype.kind in "fiu" or read_numbers(column, lambda row: batch.locate(row, place)) is not None


def _track_families(options: FitOptions, track: Track, others: list[str]) -> object:
    """A family for each column. A single one is that of the steps, and either name of theirs serves."""
    chosen, length = options.emission, track.measures[0]
    if isinstance(chosen, Emission):
        return chosen
    # An animal that does not move at all in later data must not be impossible.
    usual = {length: "zero-inflated-gamma", ANGLE: "von-mises"}
    if not isinstance(chosen, Mapping):
        beside = [name for name in others if find_name(name, options.covariates) is None]
        return usual | ({} if chosen is None else {length: chosen}) | dict.fromkeys(beside)
    named = {length if name in (STEP, SPEED) else name: family for name, family in chosen.items()}
    if named.keys() & {track.x, track.y}:
        raise ModelError(f"With {argument('track')}, {argument('emission')} names {length} and {ANGLE}, not positions.")
    return usual | named | {name: usual[name] for name in usual if named.get(name) is None}


def _about(track: Track, preview: Batch) -> str:
    lengths = "in km, on the sphere" if track.on_sphere else "in their own unit, on a plane"
    sentence = f"{track.x!r} and {track.y!r} are a track: its steps, {lengths}, and its turning angles are modelled."
    if track.interval is None:
        return sentence
    unit = "an hour" if np.asarray(preview.times).dtype.kind in "Mm" else f"a unit of {preview.time!r}"
    return f"{sentence} The fixes are uneven, so each step is taken as a speed: the distance in {unit}."
