"""Where a fit's cycles go: into the emission, into the transitions, or into both."""

from collections.abc import Callable
from dataclasses import replace

from hidmark.data.cycles import named_cycles
from hidmark.errors import HMMError
from hidmark.learning.options import EMISSION, TRANSITIONS, FitOptions
from hidmark.learning.outcome import Fit


def best_placed(options: FitOptions, fit: Callable[[FitOptions], Fit]) -> Fit:
    """The fit with the lowest BIC. A place that cannot take the cycles is passed over, unless none can."""
    fits: dict[tuple[str, ...], Fit] = {}
    refusals: dict[tuple[str, ...], HMMError] = {}
    for count, places in enumerate(_places(options)):
        if any(set(refused) < set(places) for refused in refusals):
            continue
        checkpoint = options.checkpoint and f"{options.checkpoint}{count or ''}"
        try:
            fits[places] = fit(replace(options, cycles_in=places, checkpoint=checkpoint))
        except HMMError as error:
            refusals[places] = error
    if not fits:
        raise refusals.get((TRANSITIONS,)) or next(iter(refusals.values()))
    places = min(fits, key=lambda own: fits[own].bic)
    best, names = fits[places], ", ".join(named_cycles(options.cycles))
    said = [f"The cycles ({names}) are in {_spelled(places)}{', which BIC chose' * (len(fits) > 1)}."]
    said += [f"They cannot be in {_spelled(own)}: {error}" for own, error in refusals.items()]
    return replace(best, choices=(*best.choices, *said))


def _places(options: FitOptions) -> list[tuple[str, ...]]:
    if options.init is not None:
        return [(TRANSITIONS,)]
    if options.covariates:
        return [(TRANSITIONS,), (EMISSION, TRANSITIONS)]
    return [(EMISSION,)] if options.n_states == 1 else [(EMISSION,), (TRANSITIONS,), (EMISSION, TRANSITIONS)]


def _spelled(places: tuple[str, ...]) -> str:
    return " and ".join(f"the {place}" for place in places)
