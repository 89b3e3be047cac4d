"""One self-contained HTML page about a model and its data."""

import base64
import io
import math
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from html import escape
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hidmark.analysis import plots, summaries
from hidmark.analysis.plots.over_time import MOST_PANELS, MOST_STRIPES
from hidmark.analysis.plots.style import MOST_COLUMNS, MOST_STATES
from hidmark.analysis.summaries import MOST_TABLE_ROWS, Table
from hidmark.analysis.timeline import Timeline
from hidmark.analysis.uncertainty import standard_errors
from hidmark.errors import HMMError
from hidmark.learning import Fit
from hidmark.learning.adequacy import departures
from hidmark.models.base import Model
from hidmark.models.discrete import DiscreteModel
from hidmark.results import View
from hidmark.runtime import progress
from hidmark.runtime.files import PathLike, write_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: Standard errors are left out when they would take more than this many rows times states times passes.
_MOST_WORK = 2e9
_MOST_NAMED = 20
#: No more stays than this can be told apart across the page.
_MOST_STAYS = 150
#: Surprises are left out past this many rows times states times columns.
_MOST_CELLS = 2e8
_HEAD = """<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 62rem; margin: 2rem auto;
  padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.7rem; margin-bottom: .3rem } h2 { font-size: 1.2rem; margin: 2.2rem 0 .2rem }
p { margin: .2rem 0 .7rem; color: #555 } img { max-width: 100% } .scroll { overflow: auto }
ul { margin: .2rem 0; padding: .6rem 1rem .6rem 2rem } .doubts { background: #fff6e5; border-left: 4px solid #E69F00 }
li + li { margin-top: .4rem }
table { border-collapse: collapse; font-size: .9rem; font-variant-numeric: tabular-nums; overflow-wrap: normal }
th, td { padding: .2rem .7rem; text-align: right; border-bottom: 1px solid #e3e3e3 } td { white-space: nowrap }
@media screen { .scroll { max-height: 44rem } th { position: sticky; top: 0; background: #fff } }
th { vertical-align: bottom } th:first-child, td:first-child { text-align: left; padding-left: 0 }
</style>"""


class _Section(NamedTuple):
    heading: str
    caption: str
    #: Gives HTML.
    build: Callable[[], str]


def report(
    fitted: Fit | Model,
    data: object,
    path: PathLike | None,
    title: str = "Hidden Markov model",
    *,
    inputs: object = None,
) -> None:
    """Write the page to `path`, or to standard output for None. It loads nothing and runs no script.

    Given a Fit, the page also shows its choices, all of its doubts, and its convergence.
    """
    line = Timeline.of(fitted.model if isinstance(fitted, Fit) else fitted, data, inputs)
    body, sections = [f"<p>{escape(_overview(fitted, line))}</p>"], list(_sections(fitted, line))
    with progress.task("Drawing the report", len(sections)) as advance:
        for section in sections:
            body.append(_built(section))
            advance(1)
    with write_text(path) as stream:
        stream.write(f"{_HEAD}<title>{escape(title)}</title></head>\n<body><h1>{escape(title)}</h1>\n")
        stream.write("\n".join(body) + "\n</body></html>\n")


def _overview(fitted: Fit | Model, line: Timeline) -> str:
    model, batch = line.model, line.batch
    split = "one sequence" if len(batch) == 1 else f"{len(batch):,} sequences" + f" by {batch.by}" * bool(batch.by)
    span = ""
    if line.times is not None:
        first, last = line.spelled(np.array([line.times.min(), line.times.max()]))
        span = f", {'' if line.has_dates else f'with {line.axis_name} '}from {first} to {last}"
    columns = [f"{line.title(name)} ({family})" for name, family in model.column_families.items()]
    columns[_MOST_NAMED:] = [f"and {len(columns) - _MOST_NAMED:,} more"] * (len(columns) > _MOST_NAMED)
    criteria = f", AIC {fitted.aic:,.2f}, BIC {fitted.bic:,.2f}" if isinstance(fitted, Fit) else ""
    return (
        f"{model.n_states} state{'s' * (model.n_states > 1)}; {batch.n_rows:,} rows in {split}{span}. "
        f"Modelled: {'; '.join(columns)}. Log-likelihood {np.sum(model.log_likelihood(line.observed)):,.2f}{criteria}."
    )


def _sections(fitted: Fit | Model, line: Timeline) -> Iterator[_Section]:
    model = line.model
    if doubts := fitted.diagnostics if isinstance(fitted, Fit) else tuple(map(str, departures(*line.excerpt))):
        yield _Section("Doubts", "", partial(_list, doubts, "doubts"))
    if isinstance(model, DiscreteModel):
        for view in model.views:
            yield from _about(view, model, line)
        if model.n_states <= MOST_STATES:
            each = "The probability of each move."
            if model.is_continuous:
                each = f"The rate of each move, with time in {_unit(line)}."
            yield _Section("Transitions", each, _picture(partial(plots.plot_transitions, model)))
    else:
        caption = "Given the whole sequence, with two standard deviations either side. Any shading shows the modes."
        picture = _picture(partial(plots.plot_states, model, line))
        yield _Section("The data and the state", caption + _what_is_cut(line), picture)
    caption = (
        "Given the rows before it, a row with a surprise of 3 is one in a thousand. "
        f"By chance, the highest of {line.batch.n_rows:,} rows is about {math.log10(line.batch.n_rows):.1f}. "
        "A run of surprising rows is given by its peak."
    )
    yield _Section("The most surprising rows", caption, partial(_surprises, line))
    caption = "If the model is right, the points follow the line and nearly all bars stay within the band."
    if (n_rows := line.excerpt[1].batch.n_rows) < line.batch.n_rows:
        caption += f" These are of {n_rows:,} of the rows."
    yield _Section("Residuals", caption, _picture(partial(plots.plot_residuals, model, line)))
    yield _Section("Parameters", "", partial(_parameters, fitted, line))
    if isinstance(fitted, Fit):
        if fitted.choices:
            yield _Section("What the fit chose", "", partial(_list, fitted.choices, "choices"))
        ending = "It converged." if fitted.converged else "It had not converged when it stopped."
        yield _Section("Convergence", ending, _picture(partial(plots.plot_convergence, fitted)))


def _about(view: View, model: DiscreteModel, line: Timeline) -> Iterator[_Section]:
    of, count = view.name and f" of {view.name}", len(line.batch)

    def picture(plot: Callable[[DiscreteModel, Timeline, str], "Figure"]) -> Callable[[], str]:
        return _picture(partial(plot, model, line, view.name))

    caption = "Along the most probable path, with each column's mean and spread, or its commonest value."
    caption += "" if view.name else f" Stays are in {_unit(line)}."
    yield _Section(f"States{of}", caption, lambda: _table(summaries.states_table(line, view)))
    if model.track and view is model.views[0]:
        caption = "Each step has the colour of its state. A triangle marks the start." + _what_is_cut(line)
        yield _Section("Map", caption, _picture(partial(plots.plot_track, model, line)))
    if count > MOST_PANELS:
        caption = "A stripe for each, by its most probable path."
        caption += f" These are {MOST_STRIPES} of {count:,}." if count > MOST_STRIPES else ""
        yield _Section(f"The sequences, by state{of}", caption, picture(plots.plot_sequences))
    caption = "Shaded by the most probable path." + _what_is_cut(line)
    yield _Section(f"The data, by state{of}", caption, picture(plots.plot_states))
    if stretch := _close_up(line, view):
        caption = (
            f"{stretch.stop - stretch.start:,} rows from the middle, since the whole has too many stays to tell apart."
        )
        closer = partial(plots.plot_states, model, line, view.name, rows=stretch)
        yield _Section(f"A closer look{view.name and f' at {view.name}'}", caption, _picture(closer))
    yield _Section(f"State probabilities{of}", "Given the whole sequence.", picture(plots.plot_probabilities))
    yield _Section(f"Fitted distributions{of}", "Grey is the data; black, all states.", picture(plots.plot_densities))


def _close_up(line: Timeline, view: View) -> slice | None:
    """A stretch of a few stays that all the sequences shown have, if they have too many."""
    shortest = int(line.batch.lengths[line.typical(MOST_PANELS)].min())
    if shortest < _MOST_STAYS * 4 or len(view.states) > MOST_STATES:
        return None
    stay = line.batch.n_rows / (1 + np.count_nonzero(np.diff(line.path.variables[view.name].states)))
    half = max(int(stay * _MOST_STAYS / 10), 100)
    return slice(shortest // 2 - half, shortest // 2 + half) if shortest > _MOST_STAYS * stay else None


def _unit(line: Timeline) -> str:
    """Of stays and rates."""
    model = line.model
    if model.is_continuous:
        return "days" if line.has_dates else f"the unit of {line.axis_name!r}"
    return f"steps of {model.step}" if model.grid else "rows"


def _what_is_cut(line: Timeline) -> str:
    sequences, columns = len(line.batch), len(line.model.observed_columns)
    parts = [f"{MOST_PANELS} of the {sequences:,} sequences"] * (sequences > MOST_PANELS)
    parts += [f"the first of the {columns:,} columns"] * (columns > MOST_COLUMNS)
    return f" Shown are {' and '.join(parts)}." if parts else ""


def _surprises(line: Timeline) -> str:
    if line.batch.n_rows * line.model.n_states * len(line.model.observed_columns) > _MOST_CELLS:
        raise HMMError("They would take long for this much data; score_rows and hidmark score --rows give them.")
    table = summaries.surprises_table(line, line.model.score_rows(line.observed).surprise)
    return _table(table) if table[0][1] else "<p>None stands out.</p>"


def _parameters(fitted: Fit | Model, line: Timeline) -> str:
    model, uncertainty = line.model, None
    note = "A dash marks an estimate on a boundary, or one that the data cannot determine. Zeros are left out."
    try:
        if 2 * model.n_parameters() * line.batch.n_rows * model.n_states > _MOST_WORK:
            raise HMMError("They would take long for this much data; hm.standard_errors gives them.")
        uncertainty = standard_errors(fitted, None if getattr(fitted, "evidence", None) else line.observed)
    except HMMError as error:
        note = f"No standard errors. {error}"
    return f"<p>{escape(note)}</p>{_table(summaries.estimates_table(model, uncertainty))}"


def _built(section: _Section) -> str:
    heading, caption = escape(section.heading), section.caption
    try:
        content = section.build().replace("<img ", f'<img alt="{heading}" ', 1)
    except HMMError as error:
        caption, content = f"Not shown. {error}", ""
    return f"<section><h2>{heading}</h2>{f'<p>{escape(caption)}</p>' * bool(caption)}{content}</section>"


def _picture(plot: Callable[[], "Figure"]) -> Callable[[], str]:
    return lambda: _image(plot())


def _image(figure: "Figure") -> str:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(picture := io.BytesIO(), format="png", dpi=192)
    width = round(96 * figure.get_figwidth())
    return f'<img width="{width}" src="data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}">'


def _list(items: Iterable[str], kind: str) -> str:
    return f'<ul class="{kind}">' + "".join(f"<li>{escape(item)}</li>" for item in items) + "</ul>"


def _table(table: Table) -> str:
    rows = list(zip(*(cells for _, cells in table)))
    lines = ["".join(f"<th>{escape(heading)}</th>" for heading, _ in table)]
    lines += ["".join(f"<td>{escape(cell)}</td>" for cell in row) for row in rows[:MOST_TABLE_ROWS]]
    cut = f"<p>Only the first {MOST_TABLE_ROWS} are shown.</p>" * (len(table and table[0][1]) >= MOST_TABLE_ROWS + 1)
    return '<div class="scroll"><table>' + "".join(f"<tr>{line}</tr>" for line in lines) + f"</table></div>{cut}"
