"""Fits in continuous time beside R's msm, and the cost of gaps: python -m benchmarks.continuous_time [FOLDER]

FOLDER has cav.csv and fev.csv, the data sets of msm (https://cran.r-project.org/package=msm). Rscript must be on
the path, with msm installed. Without FOLDER, only the cost of gaps is measured. Both sides give standard errors.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import hidmark as hm
from benchmarks.timing import best_time, milliseconds, print_header, print_row

CAV = {"by": "PTNUM", "time": "years", "exact": [4]}
LUNGS = {"columns": ["fev"], "by": "ptnum", "time": "days", "labels": "known", "exact": [3]}


def seen(visits):
    moves = "1>2,1>4,2>1,2>3,2>4,3>2,3>4"
    return lambda: hm.fit(visits, labels="state", columns=[], topology=moves, start="free", **CAV)


def misread(visits):
    is_known = (visits.firstobs == 1) | (visits.state == 4)
    visits = visits.assign(known=visits.state.where(is_known), grade=visits.state.mask(is_known))
    grades = hm.Categorical([[0.9, 0.1, 0], [0.1, 0.8, 0.1], [0, 0.1, 0.9], [0, 0, 1]], symbols=[1, 2, 3])
    rates = hm.Rates([[0, 0.15, 0, 0.02], [0, 0, 0.2, 0.08], [0, 0, 0, 0.13], [0, 0, 0, 0]])
    init = hm.HMM([1, 0, 0, 0], rates, grades, states=[1, 2, 3, 4], columns=["grade"], labels="known", **CAV)
    return lambda: hm.fit(visits, init=init)


def lungs(visits, start=(1, 0, 0)):
    visits = visits.assign(known=np.where(visits.fev == 999, 3, np.nan), fev=visits.fev.mask(visits.fev == 999))
    rates = hm.Rates([[0, 1e-3, 1e-4], [0, 0, 1e-3], [0, 0, 0]])
    init = hm.HMM(start, rates, hm.Gaussian([100.0, 54, 0], [256.0, 324, 1]), states=[1, 2, 3], **LUNGS)
    return lambda: hm.fit(visits, init=init, warn=False)


def panel(n_visits, rng):
    """Yearly visits, give or take, until death, whose time is exact."""
    rates = np.array([[0, 0.13, 0, 0.04], [0.22, 0, 0.34, 0.04], [0, 0.13, 0, 0.3]])
    rows, patient = [], 0
    while len(rows) < n_visits:
        patient, state, now, due = patient + 1, 0, 0.0, 0.0
        while state < 3 and due < 10:
            now += rng.exponential(1 / rates[state].sum())
            while due < min(now, 10):
                rows.append((patient, due, state + 1))
                due += rng.uniform(0.5, 1.5)
            state = rng.choice(4, p=rates[state] / rates[state].sum())
        rows += [(patient, now, 4)] * bool(state == 3 and now < 10)
    return pd.DataFrame(rows, columns=["PTNUM", "years", "state"]).groupby("PTNUM").filter(lambda own: len(own) > 1)


def beside_msm(title, problem, visits, fit):
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        visits.to_csv(file.name, index=False)
        command = ["Rscript", Path(__file__).with_suffix(".R"), problem, file.name]
        runs = np.array(subprocess.run(command, capture_output=True, check=True).stdout.split(), float).reshape(-1, 2)
    ours, own = -2 * fit().log_likelihood, best_time(lambda: hm.standard_errors(fit()), 1.0)
    assert -0.01 < runs[:, 0].min() - ours < 0.5, (ours, runs)
    seconds = runs[runs[:, 0] < ours + 0.5, 1].min()  # its quickest setting that comes near the maximum
    print_row(title, f"{ours:.3f}", milliseconds(own), milliseconds(seconds), f"{seconds / own:.0f}x")


def cost_of_gaps(rng, n_rows=1_000_000):
    moves, emission = 0.02 + 0.92 * np.eye(4), hm.Gaussian(np.arange(4.0) * 2, np.ones(4))
    plain = hm.HMM(np.full(4, 0.25), moves, emission, columns=["x"], time="t")
    x = plain.sample(n_rows, seed=0).observations

    def step(model, gaps):
        observed = model.observations({"t": gaps.cumsum(), "x": np.ravel(x)})
        return best_time(lambda: model.expect(observed), 1.0)

    base = step(plain, np.ones(n_rows))
    print_header("an E-step on a million rows", "ms", "plain steps")
    for title, model, gaps in [
        ("60% of a grid absent", plain.replace(step=1), rng.geometric(0.4, n_rows)),
        ("all gaps different", plain.replace(transitions=hm.Rates(moves)), rng.exponential(1, n_rows)),
    ]:
        print_row(title, milliseconds(own := step(model, gaps)), f"{own / base:.1f}")


def main():
    rng = np.random.default_rng(0)
    cost_of_gaps(rng)
    if len(sys.argv) > 1:
        cav, fev = (pd.read_csv(Path(sys.argv[1]) / f"{name}.csv") for name in ("cav", "fev"))
        print_header("fit", "-2 log L", "hidmark, ms", "msm, ms", "ratio")
        beside_msm("cav", "seen", cav, seen(cav))
        beside_msm("cav, misread", "misread", cav, misread(cav))
        beside_msm("fev", "lungs", fev, lungs(fev))
        beside_msm("fev, free start", "free", fev, lungs(fev, (0.9, 0.1, 0)))
        beside_msm("100,000 visits", "seen", visits := panel(100_000, rng), seen(visits))


if __name__ == "__main__":
    main()
