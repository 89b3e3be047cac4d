"""Dynamic Bayesian networks: several hidden variables, run on the core as one joint state."""

from hidmark.models.network.model import Network
from hidmark.models.network.variables import Hidden, Observed

__all__ = ["Hidden", "Network", "Observed"]
