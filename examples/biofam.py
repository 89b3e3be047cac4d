"""The stages of family life from age 15 to 30, in a survey that has a row for each person.

    python examples/biofam.py biofam.csv.gz

The columns a15 to a30 hold a code for each year of age. The file is the data set `biofam` of the R package TraMineR,
from the Swiss Household Panel. This draws biofam.png.
"""

import sys

import hidmark as hm

CODES = (
    "with parents",
    "left home",
    "married",
    "left, married",
    "child",
    "left, child",
    "left, married, child",
    "divorced",
)

lives = hm.Files(sys.argv[1], wide="a15:a30")
model = hm.fit(lives, n_states=5).model

# Each stage is named after the code that it shows most often.
model = model.replace(states=[CODES[code] for code in model.emission.probs.argmax(axis=1)])
last = model.viterbi(lives).states.reshape(-1, 16)[:, -1]
for state, name in enumerate(model.states):
    print(f"{name}: {(last == state).mean():.0%} of people at 30")

figure = hm.plot_sequences(model, lives)
figure.axes[0].set(xticks=range(16), xticklabels=range(15, 31), xlabel="age", ylabel="people")
figure.savefig("biofam.png", dpi=85)
