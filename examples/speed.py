"""When a person guesses and when they think, as the reward for accuracy rises and falls.

    python examples/speed.py speed.csv

The file has the columns rt (log response time), corr (cor or inc) and Pacc (the reward). It is the data set `speed` of
the R package depmixS4 (Dutilh and others, 2011), with a column `series` that numbers its runs of 168, 134 and 137
trials. This draws speed.png, and needs pandas.
"""

import sys

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import hidmark as hm

trials = pd.read_csv(sys.argv[1])
on_reward = hm.Regression.family(covariates=["Pacc"])
fit = hm.fit(trials, 2, {"rt": on_reward, "corr": on_reward}, by="series", start="free")
print(f"logL {fit.log_likelihood:.4f}")

times, states = fit.model.emission["rt"], fit.model.viterbi(trials).states
figure = Figure(figsize=(10, 3.4), layout="constrained")
ax = figure.subplots()
for state, name in enumerate(["guessing", "thinking"]):
    own, line = trials[states == state], [times.coefficients[state].item(), times.intercepts[state].item()]
    print(f"{name}: log time {line[1]:.2f} {line[0]:+.2f} x reward; {(own['corr'] == 'cor').mean():.0%} right")
    ax.plot(own.Pacc, own.rt, ".", color=f"C{state}", alpha=0.6, label=name)
    ax.plot([0, 1], np.polyval(line, [0, 1]), color=f"C{state}")
ax.set(xlabel="reward for accuracy", ylabel="log response time")
ax.legend()
figure.savefig("speed.png", dpi=85)
