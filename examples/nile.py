"""Fit a local level to the Nile's annual flow, and find the year in which it dropped.

Usage: python examples/nile.py nile.csv

The file has the columns year and volume, for 1871 to 1970. It is public domain, and comes with statsmodels:
statsmodels.datasets.nile.load_pandas().data.to_csv("nile.csv", index=False)

This draws nile.png.
"""

import sys

import numpy as np

import hidmark as hm


def main(path):
    table = np.genfromtxt(path, delimiter=",", names=True)
    years, flow = table["year"].astype(int), table["volume"]
    guess = hm.LinearGaussian(0, "diffuse", dynamics=1, dynamics_noise=1, observation=1, observation_noise=1)
    fit = guess.fit(flow, frozen=["dynamics", "observation"])
    model = fit.model
    print(
        f"Observation variance {model.observation_noise.item():.1f}, level variance {model.dynamics_noise.item():.1f}"
    )
    print(f"Log-likelihood {fit.log_likelihood:.4f}")
    level = model.smooth(flow).means[:, 0]
    print(f"The level fell most in {years[np.diff(level).argmin() + 1]}")
    ahead = model.forecast(flow)
    print(f"Forecast for {years[-1] + 1}: {ahead.means.item():.0f} +- {ahead.variances.item() ** 0.5:.0f}")
    named = model.replace(states=["level"], columns=["volume"], time="year")
    hm.plot_states(named, {"year": years, "volume": flow}).savefig("nile.png", dpi=85)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
