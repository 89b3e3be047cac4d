"""Calm, nervous and panicked markets in twenty years of the S&P 500.

    python examples/sp500.py sp500_prices.csv.gz

The file is a table of daily prices as it is downloaded, with the columns Date and Close among others. That of 1999-2018
comes with the Python package arch (github.com/bashtage/arch, arch/data/sp500). This draws sp500.png.
"""

import sys

import numpy as np

import hidmark as hm

prices = hm.Files(sys.argv[1], columns=["Close"], time="Date")
model = hm.fit(prices, n_states=3, transform="log-returns").model

spreads = np.sqrt(model.emission.variances.ravel())
model = model.replace(states=np.array(["calm", "nervous", "panicked"])[spreads.argsort().argsort()].tolist())
for state, mean, spread, days in zip(model.states, model.emission.means.ravel(), spreads, model.dwell_times()):
    print(f"{state}: {mean:+.2%} a day, give or take {spread:.2%}; lasts {days:.0f} weekdays")

hm.plot_states(model, prices).savefig("sp500.png", dpi=85)
