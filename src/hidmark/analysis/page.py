"""One self-contained HTML page about a model and its data."""

import base64
import io
import math
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from html import escape
from typing import Any

import numpy as np

from hidmark.analysis import plots
from hidmark.analysis.uncertainty import standard_errors
from hidmark.errors import HMMError
from hidmark.inference import Observations
from hidmark.learning import Fit
from hidmark.models.base import Model
from hidmark.models.discrete import DiscreteModel
from hidmark.results import View
from hidmark.runtime.files import PathLike, write_text

#: Standard errors are left out when they would take more than this many rows times states times passes.
_MOST_WORK = 1e10
_MOST_TABLE_ROWS = 400
_HEAD = """<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 62rem; margin: 2rem auto;
  padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.7rem; margin-bottom: .3rem } h2 { font-size: 1.2rem; margin: 2.2rem 0 .2rem }
p { margin: .2rem 0 .7rem; color: #555 } img { max-width: 100% } .scroll { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: normal }
th, td { padding: .2rem .8rem; text-align: right; border-bottom: 1px solid #e3e3e3 }
th:first-child, td:first-child { text-align: left; padding-left: 0 }
</style>"""
#: A heading, a caption, and what builds the content.
Section = tuple[str, str, Callable[[], str]]


def report(
    fitted: Fit | Model, data: Any, path: PathLike | None, title: str = "Hidden Markov model", *, inputs: Any = None
) -> None:
    """Write the page to `path`, or to standard output for None. It loads nothing and runs no script.

    Given a Fit, the page also shows its convergence.
    """
    model = fitted.model if isinstance(fitted, Fit) else fitted
    data = model.observations(data, inputs)
    overview = _overview(fitted, model, data)
    if isinstance(model, DiscreteModel):
        best = model.viterbi(data.in_order())
        sections = [section for view in model.views for section in _about(view, model, data, best.variables[view.name])]
        if model.n_states <= plots.MOST_STATES:
            sections.append(("Transitions", "The probability of each move.", _picture(plots.plot_transitions, model)))
    else:
        caption = "Given the whole sequence, with two standard deviations either side. Any shading shows the modes."
        sections = [("The data and the state", caption, _picture(plots.plot_states, model, data))]
    sections += [
        ("Parameters", "A dash marks an estimate on a boundary.", lambda: _parameters(fitted, data)),
        (
            "Residuals",
            "If the model is right, the points follow the line and the bars stay within the band.",
            _picture(plots.plot_residuals, model, data),
        ),
    ]
    if isinstance(fitted, Fit):
        ending = "It converged." if fitted.converged else "It had not converged when it stopped."
        sections.append(("Convergence", ending, _picture(plots.plot_convergence, fitted)))
    body = "\n".join(_section(*section) for section in sections)
    with write_text(path) as stream:
        stream.write(f"{_HEAD}<title>{escape(title)}</title></head>\n<body><h1>{escape(title)}</h1>")
        stream.write(f"<p>{escape(overview)}</p>\n{body}\n</body></html>\n")


def _about(view: View, model: DiscreteModel, data: Observations, best: Any) -> list[Section]:
    of, shown = view.name and f" of {view.name}", (model, data, view.name)
    return [
        (f"States{of}", "", lambda: _states(model, view, best)),
        (f"The data, by state{of}", "Shaded by the most probable path.", _picture(plots.plot_states, *shown)),
        (f"State probabilities{of}", "Given the whole sequence.", _picture(plots.plot_probabilities, *shown)),
        (f"Fitted distributions{of}", "Grey is the data; dashed, all states.", _picture(plots.plot_densities, *shown)),
    ]


def _picture(plot: Callable[..., Any], *arguments: Any) -> Callable[[], str]:
    return lambda: _image(plot(*arguments))


def _overview(fitted: Any, model: Model, data: Observations) -> str:
    sequences = "one sequence" if len(data.batch) == 1 else f"{len(data.batch):,} sequences"
    columns = ", ".join(f"{name} ({family})" for name, family in model.column_families.items())
    criteria = f", AIC {fitted.aic:,.2f}, BIC {fitted.bic:,.2f}" if isinstance(fitted, Fit) else ""
    figures = f"Log-likelihood {np.sum(model.log_likelihood(data)):,.2f}{criteria}."
    return f"{model.n_states} states; {data.shown_batch.n_rows:,} rows in {sequences}. Columns: {columns}. {figures}"


def _section(heading: str, caption: str, build: Callable[[], str]) -> str:
    try:
        content = build()
    except HMMError as error:
        caption, content = f"Not shown. {error}", ""
    heading = escape(heading)
    content = content.replace("<img ", f'<img alt="{heading}" ', 1)
    return f"<section><h2>{heading}</h2><p>{escape(caption)}</p>{content}</section>"


def _image(figure: Any) -> str:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(picture := io.BytesIO(), format="png", dpi=192)
    width = round(96 * figure.get_figwidth())
    return f'<img width="{width}" src="data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}">'


def _table(header: Iterable[str], rows: Iterable[Iterable[Any]]) -> str:
    lines = ["".join(f"<th>{escape(name)}</th>" for name in header)]
    lines += ["".join(f"<td>{escape(_cell(value))}</td>" for value in row) for row in list(rows)[:_MOST_TABLE_ROWS]]
    return '<div class="scroll"><table>' + "".join(f"<tr>{line}</tr>" for line in lines) + "</table></div>"


def _cell(value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    return "\u2013" if math.isnan(value) else f"{value:,.1f}" if 1e3 <= abs(value) < 1e15 else f"{value:.4g}"


def _states(model: DiscreteModel, view: View, best: Any) -> str:
    opens = np.append(True, np.diff(best.states) != 0)
    opens[best.batch.offsets[:-1]] = True
    rows, visits = (np.bincount(states, minlength=len(view.states)) for states in (best.states, best.states[opens]))
    columns = {"state": list(map(str, view.states)), "rows": rows, "share": [f"{n / rows.sum():.1%}" for n in rows]}
    columns["visits"] = visits
    if not view.name:
        columns["expected stay"] = model.dwell_times()
        with suppress(HMMError):  # the chain may end, or have no single distribution to settle in
            columns["long-run share"] = [f"{share:.1%}" for share in model.stationary_distribution()]
    return _table(columns, zip(*columns.values()))  # type: ignore[call-overload]


def _parameters(fitted: Any, data: Observations) -> str:
    model = fitted.model if isinstance(fitted, Fit) else fitted
    try:
        if 10 * model.n_parameters() * data.batch.n_rows * model.n_states > _MOST_WORK:
            raise HMMError("They would take long for this much data; hm.standard_errors gives them.")
        table = standard_errors(fitted, None if getattr(fitted, "evidence", None) else data).to_dict()
        rows: Any = (row for row in zip(*table.values()) if row[1] or row[2])
        return _table(["parameter", "estimate", "standard error", "95% from", "to"], rows)
    except HMMError as error:
        named = model.estimates().items()
        rows = (
            (f"{name}{list(index)}", values[index]) for name, (values, _) in named for index in np.ndindex(values.shape)
        )
        return f"<p>No standard errors. {escape(str(error))}</p>{_table(['parameter', 'estimate'], rows)}"
