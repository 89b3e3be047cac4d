"""Where a fit's cycles go: into the emission, into the transitions, or into both."""

from collections.abc import Callable
from dataclasses import replace

from hidmark.data.cycles import named_cycles
from hidmark.errors import HMMError, ModelError
from hidmark.learning.options import EMISSION, TRANSITIONS, FitOptions
from hidmark.learning.outcome import Fit
from hidmark.models.hmm import HMM


def best_placed(options: FitOptions, fit: Callable[[FitOptions, HMM | None], Fit]) -> Fit:
    """The fit with the lowest BIC. A place that cannot take the cycles is passed over, unless none can."""
    names = named_cycles(options.cycles).keys()
    if options.init is not None and options.init.has_cycles:
        if not (own := {name for design in options.init.designs for name in design.cycles}) >= set(names):
            raise ModelError(f"init has the cycles {sorted(own)}, not {sorted(names)}.")
        return fit(options, None)
    fits: dict[tuple[str, ...], Fit] = {}
    refusals: dict[tuple[str, ...], HMMError] = {}
    for count, places in enumerate(_places(options)):
        if any(set(refused) < set(places) for refused in refusals):
            continue
        checkpoint = options.checkpoint and f"{options.checkpoint}{count or ''}"
        earlier = fits.get((EMISSION,)) if EMISSION in places else None
        found = earlier.model if earlier and earlier.model.is_plain else None
        try:
            fits[places] = fit(replace(options, cycles_in=places, checkpoint=checkpoint), found)
        except HMMError as error:
            refusals[places] = error
    if not fits:
        raise refusals.get((TRANSITIONS,)) or next(iter(refusals.values()))
    places = min(fits, key=lambda own: fits[own].bic)
    best = fits[places]
    said = [f"The cycles ({', '.join(names)}) are in {_spelled(places)}{', which BIC chose' * (len(fits) > 1)}."]
    said += [f"They are not tried in {_spelled(own)}. {error}" for own, error in refusals.items()]
    return replace(best, choices=(*best.choices, *said))


def _places(options: FitOptions) -> list[tuple[str, ...]]:
    if options.init is not None:
        return [(TRANSITIONS,)]
    if options.covariates:
        return [(TRANSITIONS,), (EMISSION, TRANSITIONS)]
    return [(EMISSION,)] if options.n_states == 1 else [(EMISSION,), (TRANSITIONS,), (EMISSION, TRANSITIONS)]


def _spelled(places: tuple[str, ...]) -> str:
    return " and ".join(f"the {place}" for place in places)
