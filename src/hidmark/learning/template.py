"""The model that `fit`'s options describe: a blank one for the search to fill in, or `init` as they change it."""

from collections.abc import Hashable, Mapping
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from hidmark.arrays import FloatArray, whole_number
from hidmark.data.batch import Batch
from hidmark.data.design import Design
from hidmark.emissions import Categorical, Emission, Family, Gaussian, GaussianMixture, Poisson
from hidmark.emissions.choice import covariates_of, family_for
from hidmark.emissions.conditional import Conditional
from hidmark.emissions.families.categorical import label_codes
from hidmark.emissions.parametric import Parametric
from hidmark.emissions.seasonal import with_cycles
from hidmark.errors import DataError, ModelError, argument
from hidmark.learning import structure
from hidmark.learning.labels import state_names
from hidmark.learning.options import EMISSION, MOST_STATES, TRANSITIONS, FitOptions
from hidmark.models.base import Model
from hidmark.models.hmm import HMM, checked_exact
from hidmark.transitions import CovariateTransitions, Rates

#: Each is paid for in every move.
_MOST_HARMONICS_OF_MOVES = 3


def blank_template(options: FitOptions, batch: Batch, known: Batch | None) -> tuple[HMM, Family | None]:
    """A model that reads the data as the fitted one will, with no learning in it; and its emission's family."""
    choice: Any = options.emission
    n_states = options.n_states
    if isinstance(choice, Emission):
        if n_states not in (None, choice.n_states):
            raise ModelError(f"n_states is {n_states}, but the emission has {choice.n_states} states.")
        n_states = choice.n_states
    states = _state_names(options, known, n_states)
    n_states = n_states if states is None else whole_number("The number of labels", len(states), 1, MOST_STATES)
    if n_states is None:
        raise ModelError("fit needs n_states, or else init= or labels=.")
    if n_states > batch.n_rows:
        raise DataError(f"{batch.n_rows} rows are too few to fit {n_states} states.")
    regressors, is_seen = covariates_of(choice), known is not None and _has_no_emission(options, batch, known)
    if is_seen and known is not None:
        if choice is not None:
            raise ModelError(f"There are no columns for {argument('emission')}, besides the labels.")
        batch, choice = known, Categorical(np.eye(n_states), states)
    if isinstance(choice, Mapping) and batch.names:
        batch = batch.select(list(dict.fromkeys([*choice, *regressors])))
    elif options.covariates and not is_seen:
        batch = batch.without([name for name in options.covariates if name not in regressors])
    family = None if isinstance(choice, Emission) else family_for(choice, batch)
    if options.cycles and EMISSION in options.cycles_in:
        family = with_cycles(family, batch, options.cycles)
    emission = choice if family is None else _shaped(family.blank(batch, n_states), batch)
    if isinstance(emission, Conditional) and batch.names and family is not None:
        # Later data need not have the columns that the regression leaves unused.
        emission = emission.replace(columns=None)
    if batch.names and all(own := emission.roles.names):
        batch = batch.select(list(map(str, own)))
    names = {
        "states": states,
        "columns": batch.names or (batch.name and (batch.name,)),
        "by": batch.by,
        "time": batch.time,
    }
    names |= {"labels": options.labels_column} if is_seen or options.exact is not None else {}
    allowed = structure.allowed_moves(options.topology, states or tuple(range(n_states)), options.is_continuous)
    if options.topology is None and options.exact is not None and known is not None and states is not None:
        # A way out of a state that no row follows is not estimable, and lets the likelihood grow without bound.
        followed = np.delete(label_codes(known, states), known.offsets[1:] - 1)
        final = [k for k in map(states.index, checked_exact(options.exact, states) or ()) if k not in followed]
        allowed[final] = np.eye(n_states, dtype=bool)[final]
    return structure.blank_model(emission, allowed, options.end, batch, **names), family


def _has_no_emission(options: FitOptions, batch: Batch, known: Batch) -> bool:
    return isinstance(options.labels, str) and set(batch.names or [None]) <= {*(known.names or ()), *options.covariates}


def _state_names(options: FitOptions, known: Batch | None, n_states: int | None) -> tuple[Hashable, ...] | None:
    """From the labels and from a topology's moves; None if neither names any."""
    moves = structure.named_moves(options.topology)
    if moves:
        named = {str(name): name for move in moves for name in move}
        named |= {} if known is None else {str(name): name for name in state_names(known, None)}
        return state_names(Batch.of({"states": np.array(list(named.values()), object)}), n_states)
    if known is None:
        return None
    if n_states is None and not isinstance(options.topology, str | None):
        n_states = np.shape(cast(ArrayLike, options.topology))[0]
    states = state_names(known, n_states)
    exact = checked_exact(options.exact, states) or ()
    last = ~(structure.allowed_moves(options.topology, states, True) & ~np.eye(len(states), dtype=bool)).any(axis=1)
    if exact and len(exact) == last.sum() and len(state_names(known, None)) == len(exact):
        # No other state is named, so those that are entered at known times are the ones that are never left.
        others, ends = (iter(names) for names in ([name for name in states if name not in exact], exact))
        return tuple(next(ends if is_last else others) for is_last in np.ravel(last))
    return states


def _shaped(emission: Emission, batch: Batch) -> Emission:
    """For flat data, parameters of shape (N,) and not (N, 1), so that samples are flat too."""
    if not batch.flat or not isinstance(emission, Gaussian | GaussianMixture | Parametric | Poisson):
        return emission
    by_column = (name for name in emission.parameters if name not in ("weights", "covariances"))
    return emission.replace(**{name: emission.parameters[name][..., 0] for name in by_column})


def starting_model(options: FitOptions, preview: Batch) -> Any:
    """`init`, with the data's id and time columns, and with any exact states."""
    changes = {name: getattr(preview, name) for name in ("by", "time") if getattr(preview, name)}
    changes |= {} if options.exact is None else {"labels": options.labels_column, "exact": options.exact}
    changes |= {} if options.transform is None else {"transform": options.transform}
    return (
        options.init.replace(**changes)
        if any(getattr(options.init, k) != own for k, own in changes.items())
        else options.init
    )


def family_beside_init(options: FitOptions, batch: Batch) -> Family:
    """The fitting options that `emission=` gives when there is an `init`."""
    init: Any = options.init
    batch = batch.select(init.table_columns) if init.table_columns and batch.names else batch
    batch = init.transforms.apply(batch) if init.transforms else batch
    family = family_for(options.emission, batch)
    _check_form(family, family.blank(batch, init.n_states), init.emission)
    return family


def _check_form(family: Family, asked: Any, own: Any) -> None:
    """Refuse a `family`, whose blank is `asked`, that has another form than the starting model's `own` emission."""
    if not issubclass(type(own), (family.kind, type(asked))):
        raise ModelError(f"{argument('emission')} is {family.kind.__name__}, but that of init is {type(own).__name__}.")
    for name, option in family.options.items():
        if name == "families":
            for column, part in option.items():
                _check_form(part, asked[column], own.parts.get(column))
        elif name == "base":
            _check_form(option, asked.base, own.base)
        elif name in family.kind.structure_options and _form(asked, name) != _form(own, name):
            raise ModelError(f"The emission has {argument(name, option)}, but that of init has {_form(own, name)!r}.")


def _form(emission: Any, option: str) -> Any:
    if option in ("covariates", "cycles"):  # other data may have other levels, or call for other harmonics
        return emission.design.columns if option == "covariates" else tuple(emission.cycles)
    return emission.weights.shape[1] if option == "components" else getattr(emission, option, None)


def design_of_moves(options: FitOptions, template: Model, preview: Batch, known: Batch | None) -> Design:
    """That of the transitions' covariates and cycles."""
    if TRANSITIONS not in options.cycles_in:
        return Design.of(preview, options.covariates)
    own = known if known and template.labels else template.own_columns(preview)
    own = template.transforms.apply(own.select(template.table_columns or ())) if template.transforms else own
    explained = own if own is known or not own.names else own.select(template.observed_columns)
    return Design.of(preview, options.covariates, options.cycles, explained, _MOST_HARMONICS_OF_MOVES)


def with_covariates(
    options: FitOptions, model: Any, ranges: FloatArray | None = None, design: Design | None = None
) -> Any:
    """`model`, with transitions that can depend on the `design`, whose terms span `ranges`."""
    design = design or Design(options.covariates)
    if isinstance(model, HMM) and model.operator.covariates:
        own = model.operator.design
        if options.covariates not in ((), own.columns):
            raise ModelError(f"init has the covariates {own.columns}, not {options.covariates}.")
        if design.cycles:
            raise ModelError(f"The transitions of init have covariates, so they cannot gain {argument('cycles')}.")
        return model if ranges is None else model.replace(transitions=model.transitions.with_ranges(ranges))
    if not design.terms:
        return model
    if model.step == "continuous":
        return model.replace(transitions=Rates(model.transitions.rates, ranges=ranges, design=design))
    return model.replace(transitions=CovariateTransitions.constant(model.matrix, design, ranges))
