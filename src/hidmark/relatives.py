"""The relatives of the HMM, with the same verbs."""

from hidmark.decision import MDP, POMDP, Policy, read_pomdp
from hidmark.models.network import Hidden, Network, Observed
from hidmark.models.state_space import LinearGaussian, NonlinearGaussian, SwitchingGaussian

__all__ = [
    "MDP",
    "POMDP",
    "Hidden",
    "LinearGaussian",
    "Network",
    "NonlinearGaussian",
    "Observed",
    "Policy",
    "SwitchingGaussian",
    "read_pomdp",
]
