"""Real inputs for the core benchmark, each with the model that a default fit finds for it.

The folder holds genes/ecoli_NC_000913.fna.gz (RefSeq); activity/hapt/ (UCI data set 341); and under series/,
machine_temperature.csv.gz (Numenta's NAB), biofam.csv.gz (R's TraMineR) and sp500_prices.csv.gz (Python's arch).
"""

import gzip
from typing import NamedTuple

import numpy as np
import pandas as pd

import hidmark as hm


class Recorded(NamedTuple):
    title: str
    n_states: int
    family: hm.Family | str
    x: np.ndarray
    lengths: np.ndarray | None = None

    def __str__(self):
        count = 1 if self.lengths is None else len(self.lengths)
        return f"{self.title}, N={self.n_states}, {len(self.x):,} rows" + f" in {count:,} sequences" * (count > 1)

    def build(self):
        x = np.ascontiguousarray(self.x.reshape(len(self.x), -1))
        lengths = np.array([len(x)]) if self.lengths is None else self.lengths
        fit = hm.fit(hm.Batch.from_lengths(x, lengths), self.n_states, self.family, max_iter=100, warn=False)
        return fit.model, x, lengths


def bases(path):
    with gzip.open(path) as file:
        letters = b"".join(line.strip() for line in file if not line.startswith(b">"))
    return np.unique(np.frombuffer(letters, np.uint8), return_inverse=True)[1]


def workloads(folder):
    full, diagonal = (hm.Gaussian.family(covariance=form) for form in ("full", "diag"))
    phones = pd.concat(pd.read_csv(path).assign(file=path.name) for path in sorted(folder.glob("activity/hapt/*.gz")))
    recordings = phones.groupby(["file", "recording"], sort=False).size().to_numpy()
    lives = pd.read_csv(folder / "series/biofam.csv.gz").loc[:, "a15":"a30"].to_numpy(int)
    heat = pd.read_csv(folder / "series/machine_temperature.csv.gz").value.to_numpy()
    returns = 100 * np.diff(np.log(pd.read_csv(folder / "series/sp500_prices.csv.gz").Close))
    return [
        Recorded("bases of *E. coli*", 4, "categorical", bases(folder / "genes/ecoli_NC_000913.fna.gz")),
        Recorded("a phone's 6 sensors", 12, full, phones.filter(regex="^(acc|gyr)").to_numpy(), recordings),
        Recorded("family lives", 5, "categorical", lives.ravel(), np.full(len(lives), lives.shape[1])),
        Recorded("a machine's temperature", 4, diagonal, heat),
        Recorded("daily returns", 2, diagonal, returns),
    ]
