"""Models as text."""

from typing import Any

import numpy as np

from hidmark.arrays import FloatArray
from hidmark.cli.console import format_table
from hidmark.emissions import Categorical, Emission, Mixed
from hidmark.emissions.choice import family_name
from hidmark.emissions.conditional import Conditional
from hidmark.io import model_file
from hidmark.models.base import Model
from hidmark.models.hmm import HMM

_MOST_SHOWN = 24
Rows = list[list[Any]]


def load_model(path: str) -> Any:
    """A model that has the shared verbs."""
    return model_file.load(path, Model)


def describe_model(model: Model) -> str:
    sections = _sections_of_hmm(model) if isinstance(model, HMM) else _sections_by_name(model)
    return "\n\n".join(f"{title}\n{format_table(_abridged(rows), '  ')}" for title, rows in sections)


def _sections_by_name(model: Model) -> list[tuple[str, Rows]]:
    tables = {name: np.reshape(values, (-1, values.shape[-1])) for name, (values, _) in model.estimates().items()}
    return [(name, table.tolist()) for name, table in tables.items()]


def _sections_of_hmm(model: HMM) -> list[tuple[str, Rows]]:
    names = [str(name) for name in model.states]
    parts = model.emission.parts if isinstance(model.emission, Mixed) else {"": model.emission}
    sections = [("Transitions, from row to column", _transition_rows(model, names))]
    if model.operator.is_continuous:
        sections = _rate_sections(model, names)
    elif model.operator.covariates:
        sections = [
            (f"{sections[0][0]}, at the covariates' means", sections[0][1]),
            ("Log-odds", _slope_rows(model, names, "intercept")),
        ]
    if hasattr(model, "mean_durations"):
        sections.append(("Durations", [["", "mean"], *map(list, zip(names, model.mean_durations))]))
    for column, part in parts.items():
        columns = [column] if column else list(model.observed_columns)
        kinds = model.transform or {}
        title = ", ".join(f"the {kinds[name]} of {name}" if name in kinds else name for name in columns)
        sections.append((f"Emission of {title}: {family_name(part)}", _emission_rows(part, columns, names)))
    return sections


def _abridged(rows: Rows) -> Rows:
    shown = [row[: _MOST_SHOWN + 1] + ["..."] * (len(row) > _MOST_SHOWN + 1) for row in rows[: _MOST_SHOWN + 1]]
    return shown + [["..."] * len(shown[0])] * (len(rows) > len(shown))


def _transition_rows(model: HMM, names: list[str]) -> Rows:
    corner = (model.transitions if hasattr(model.transitions, "shape") else model.matrix)[
        : _MOST_SHOWN + 1, : _MOST_SHOWN + 1
    ]
    corner = corner.toarray() if hasattr(corner, "toarray") else corner
    rows = [["", *names[: len(corner)]], ["(start)", *_rounded(model.start[: len(corner)])]]
    rows += [[name, *_rounded(row)] for name, row in zip(names, corner)]
    ends = [] if model.end is None else ["(end)", "", *_rounded(model.end)]
    return [[*row, end] for row, end in zip(rows, ends)] or rows


def _slope_rows(model: HMM, names: list[str], *leading: str) -> Rows:
    rule = model.transitions
    moves = ([f"{names[i]} to {names[j]}", *rule.coefficients[i, j]] for i, j in np.argwhere(rule.free))
    return [["", *leading, *rule.covariates], *moves]


def _rate_sections(model: HMM, names: list[str]) -> list[tuple[str, Rows]]:
    rule = model.transitions
    rows: Rows = [["", *names, "mean stay"], ["(start)", *_rounded(model.start), ""]]
    rows += [[name, *rates.tolist(), float(stay)] for name, rates, stay in zip(names, rule.rates, model.dwell_times())]
    sections = [("Rates, from row to column, in a unit of time (a day, for dates)", rows)]
    if rule.covariates:
        sections.append(("Changes in the log rates, from the covariates' means", _slope_rows(model, names)))
    return sections


def _rounded(probabilities: FloatArray) -> list[str]:
    return [f"{probability:.4f}" if probability else "0" for probability in probabilities]


def _regression_rows(emission: Conditional, parameters: dict[str, FloatArray], rows: Rows) -> Rows:
    """A row for each term, since there may be many. The harmonics of cycles come last."""
    n, predictors = emission.n_states, emission.predictors
    slopes = parameters.pop("coefficients").reshape(n, len(predictors), -1)
    terms = {"intercept": parameters.pop("intercepts")} | dict(zip(emission.terms, np.moveaxis(slopes, 2, 0)))
    waves = [term for term, source in emission.design.sources.items() if source in emission.cycles]
    names_predictors = len(predictors) > 1 or emission.roles.responses[0].symbols
    for name, values in sorted([*terms.items(), *parameters.items()], key=lambda pair: pair[0] in waves):
        for predictor, own in zip(predictors, values.reshape(n, -1).T):
            rows.append([f"{predictor}: {name}" if names_predictors else name, *own.tolist()])
    return rows


def _emission_rows(emission: Emission, columns: list[str], names: list[str]) -> Rows:
    if isinstance(emission, Categorical):
        symbols = emission.symbols or range(emission.n_symbols)
        return [["", *map(str, symbols)], *([name, *_rounded(row)] for name, row in zip(names, emission.probs))]
    parameters: dict[str, FloatArray] = {}
    for name, values in emission.parameters.items():
        spread = name in ("variances", "covariances") and hasattr(emission, "variances")
        parameters["sd" if spread else name] = np.sqrt(emission.variances) if spread else values  # type: ignore[attr-defined]
    table: Rows = [["", *names]]
    if isinstance(emission, Conditional):
        return _regression_rows(emission, parameters, table)
    for name, values in parameters.items():
        for index in np.ndindex(values.shape[1:]):
            by_column = bool(index) and values.shape[-1] == len(columns) and name != "weights"
            place = [*map(str, index[:-1]), *([columns[index[-1]]] if len(columns) > 1 else [])] if by_column else index
            table.append([" ".join([name, *map(str, place)]), *values[(slice(None), *index)].tolist()])
    return [list(row) for row in zip(*table)]
