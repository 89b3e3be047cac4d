"""How fast disease of the heart's vessels advances after a transplant, from check-ups at uneven times.

    python examples/cav.py cav.csv

The file has the columns PTNUM, years and state. It is the data set `cav` of the R package msm, from Papworth Hospital
(Sharples and others, 2003). In R: write.csv(msm::cav, "cav.csv", row.names = FALSE). This draws cav.png.
"""

import sys

import hidmark as hm

fit = hm.fit(
    sys.argv[1],
    labels="state",
    columns=[],  # the states themselves are what is seen
    by="PTNUM",
    time="years",
    topology="1>2,1>4,2>1,2>3,2>4,3>2,3>4",
    exact=[4],  # a death is dated exactly, and the other states are only found at check-ups
    start="free",
)
print(f"-2 logL {-2 * fit.log_likelihood:.3f}")

names = ["healthy", "mild", "severe", "dead"]
for name, years, ahead in zip(names[:-1], fit.model.dwell_times(), fit.model.transitions.at(5)):
    print(f"{name}: lasts {years:.2f} years; {ahead[-1]:.0%} die within five")

named = hm.HMM(fit.model.start, fit.model.transitions, fit.model.emission, states=names)
hm.plot_transitions(named).savefig("cav.png", dpi=85)
