"""Recessions in the growth of US real GNP, 1951-1984, by Hamilton's switching-mean autoregression.

    python examples/hamilton.py hamilton_gnp.csv

The file has the columns quarter and growth. The figures are the US government's, as used by Hamilton (1989) and
distributed with statsmodels' tests (tsa/regime_switching/tests/test_markov_autoregression.py). This draws hamilton.png.
"""

import sys

import numpy as np

import hidmark as hm

table = np.genfromtxt(sys.argv[1], delimiter=",", names=True, dtype=None)
fit = hm.fit_autoregression(table["growth"], n_states=2, lags=4)
print(f"logL {fit.log_likelihood:.5f}; means {fit.model.means.round(4)}; AR {fit.model.coefficients[0].round(4)}")
for stay in fit.model.viterbi(table["growth"]).segments():
    if stay.state == 0:
        print("Recession:", table["quarter"][stay.start], "to", table["quarter"][stay.stop - 1])

figure = hm.plot_states(fit.model.replace(states=["recession", "expansion"]), table["growth"])
rows = [row for row, quarter in enumerate(table["quarter"]) if quarter.endswith(("0Q1", "5Q1"))]
figure.axes[0].set(xticks=rows, xticklabels=table["quarter"][rows], xlabel="quarter", ylabel="growth, %")
figure.savefig("hamilton.png", dpi=85)
