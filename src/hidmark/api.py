"""The core names that `import hidmark as hm` offers, besides the emission families."""

from hidmark.data.batch import Batch
from hidmark.data.design import Design
from hidmark.data.tracks import Track
from hidmark.errors import DataError, FitWarning, FormatError, HMMError, ImpossibleSequence, ModelError, ReadWarning
from hidmark.inference.stream import Stream
from hidmark.io.model_file import load, save
from hidmark.io.tables.folders import Files
from hidmark.learning import Fit, OnlineEM, Prior, fit
from hidmark.learning.autoregression import fit_autoregression
from hidmark.models.autoregression import SwitchingAutoregression
from hidmark.models.forecast import Forecast
from hidmark.models.hmm import HMM
from hidmark.models.semi_markov import SemiMarkov
from hidmark.results import Path, Posterior, RowScores, Sample, Segment
from hidmark.transitions import CovariateTransitions, Rates, banded, cyclic, left_right
from hidmark.values import storable

__all__ = [
    "HMM",
    "Batch",
    "CovariateTransitions",
    "DataError",
    "Design",
    "Files",
    "Fit",
    "FitWarning",
    "Forecast",
    "FormatError",
    "HMMError",
    "ImpossibleSequence",
    "ModelError",
    "OnlineEM",
    "Path",
    "Posterior",
    "Prior",
    "Rates",
    "ReadWarning",
    "RowScores",
    "Sample",
    "Segment",
    "SemiMarkov",
    "Stream",
    "SwitchingAutoregression",
    "Track",
    "banded",
    "cyclic",
    "fit",
    "fit_autoregression",
    "left_right",
    "load",
    "save",
    "storable",
]
