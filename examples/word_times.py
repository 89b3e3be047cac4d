"""Train a recogniser on spoken digit strings, then find the words, and their times, in a new speaker's recording.

    python examples/word_times.py an4/transcripts.csv

The table has the columns file, text and split (train or test), and lies beside the recordings. Those are the digit
strings of Carnegie Mellon University's AN4 (github.com/cmusphinx/an4). This draws word_times.png, and needs pandas and
the `speech` extra.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from hidmark.apps import speech

table = pd.read_csv(sys.argv[1])
table["file"] = [Path(sys.argv[1]).parent / file for file in table.file]
known, test = table[table.split == "train"], table[table.split == "test"]
new = test.loc[test.text.str.len().idxmax()]

model = speech.train(list(known.file), list(known.text), augment=False)  # quicker, with no altered copies
heard = model.transcribe(new.file)
print(f"said: {new.text}\nheard: {heard.text}")

samples, rate = speech.read_audio(new.file)
figure = Figure(figsize=(10, 2.4), layout="constrained")
ax = figure.subplots()
ax.plot(np.arange(len(samples)) / rate, samples, color="black", linewidth=0.4)
for k, word in enumerate(heard.words):
    ax.axvspan(word.start, word.end, color=f"C{k % 2}", alpha=0.3, linewidth=0)
    ax.text((word.start + word.end) / 2, 1.03, word.label, ha="center", transform=ax.get_xaxis_transform())
ax.set(xlabel="seconds", yticks=[], xmargin=0)
figure.savefig("word_times.png", dpi=85)
