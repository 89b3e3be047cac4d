"""Where two fishers (a kind of marten) rested and where they travelled, from their GPS collars.

    python examples/fishers.py fishers.csv.gz

The file is a Movebank export, with the columns timestamp, location.long, location.lat and an id among many others. The
tracks are those of LaPoint and others, as distributed with the R package move. This draws fishers.png.
"""

import sys

import hidmark as hm

fixes = sys.argv[1]
model = hm.fit(fixes, n_states=2, track=("location.long", "location.lat")).model.replace(
    states=["resting", "travelling"]
)

path = model.viterbi(fixes)
for state, (name, speed) in enumerate(zip(model.states, model.emission["speed"].expected().ravel())):
    print(f"{name}: {speed:.2f} km an hour, at {(path.states == state).mean():.0%} of fixes")

hm.plot_track(model, fixes).savefig("fishers.png", dpi=85)
