"""Poisson regimes in the yearly counts of major earthquakes, 1900-2006, with a stationary start.

    python examples/earthquakes.py src/hidmark/datasets/earthquakes.csv

The file has a column of years and one of counts. The counts are the US Geological Survey's, and the running example of
Zucchini and MacDonald, "Hidden Markov Models for Time Series". This draws three_regimes.png.
"""

import sys

import hidmark as hm

selection = hm.select(sys.argv[1], n_states=range(2, 5), emission="poisson", start="stationary")
for n_states, fit in selection.fits.items():
    print(f"{n_states} states: -logL {-fit.log_likelihood:.4f}, BIC {fit.bic:.1f}")
print(hm.standard_errors(selection.best))

model = selection.best.model
model = model.replace(states=[f"{rate:.0f} a year" for rate in model.emission.rates.ravel()])
hm.plot_states(model, sys.argv[1]).savefig("three_regimes.png", dpi=85)
