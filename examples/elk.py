"""Encamped and exploring elk, whose switching depends on the distance to water.

    python examples/elk.py elk.csv

The file has the columns id, step_km, angle_rad and dist_water_m. The tracks are those of Morales and others (2004),
as distributed with the R package moveHMM. This draws elk.png.
"""

import sys

import numpy as np
from matplotlib.figure import Figure

import hidmark as hm

tracks = hm.Files(sys.argv[1], by="id")
families = {"step_km": "zero-inflated-gamma", "angle_rad": "von-mises"}
fit = hm.fit(tracks, n_states=2, emission=families, covariates=["dist_water_m"], start="free")
print(f"logL {fit.log_likelihood:.3f}, AIC {fit.aic:.3f}")
print(f"{(fit.model.viterbi(tracks).states == 0).sum()} of {fit.n_rows} positions are encamped")
for metres in (0, 1000, 3000):
    print(
        f"{metres} m from water, an exploring elk settles with probability {fit.model.transitions.at(metres)[1, 0]:.2f}"
    )

distances = np.linspace(0, 3500, 100)
matrices = np.array([fit.model.transitions.at(metres) for metres in distances])
figure = Figure(figsize=(10, 3), layout="constrained")
ax = figure.subplots()
ax.plot(distances, matrices[:, 1, 0], label="an exploring elk settles")
ax.plot(distances, matrices[:, 0, 1], label="an encamped elk sets off")
ax.set(xlabel="distance to water, m", ylabel="probability in one step", ylim=(0, 1))
ax.legend()
figure.savefig("elk.png", dpi=85)
