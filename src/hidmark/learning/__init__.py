"""Estimating models from data."""

from hidmark.learning.fitting import fit
from hidmark.learning.online import OnlineEM
from hidmark.learning.outcome import Fit
from hidmark.models.constraints import Prior

__all__ = ["Fit", "OnlineEM", "Prior", "fit"]
