"""The half hours in which New York's demand for taxis was most unusual for the time of day and of the week.

    python examples/taxi.py nyc_taxi.csv.gz

The file has the columns timestamp and value. It is from the Numenta Anomaly Benchmark (github.com/numenta/NAB,
data/realKnownCause; MIT licence). This draws taxi.png, and needs pandas.
"""

import sys

import pandas as pd
from matplotlib.figure import Figure

import hidmark as hm

table = pd.read_csv(sys.argv[1], parse_dates=["timestamp"])
# With one variance for all, no state can grow wide enough to explain the anomalies.
levels = hm.Regression.family(covariates=[], cycles=["day", "week"], shared=["coefficients", "variances"])
model = hm.fit(table, 3, levels, time="timestamp").model

table["surprise"] = model.score_rows(table).surprise
worst = table.loc[table.groupby(table.timestamp.dt.date).surprise.idxmax()].nlargest(5, "surprise")
for row in worst.itertuples():
    print(f"{row.timestamp:%Y-%m-%d %H:%M}: {row.value:,} passengers")

figure = Figure(figsize=(10, 3.6), layout="constrained")
for ax, column, label in zip(figure.subplots(2, sharex=True), ("value", "surprise"), ("passengers", "surprise")):
    ax.plot(table.timestamp, table[column], linewidth=0.5)
    ax.plot(worst.timestamp, worst[column], "o", markerfacecolor="none", color="red")
    ax.set(ylabel=label, xmargin=0.01)
figure.savefig("taxi.png", dpi=85)
