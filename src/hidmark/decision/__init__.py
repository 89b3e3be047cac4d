"""Actions and rewards on a Markov chain, whose state is seen (MDP) or hidden (POMDP)."""

from hidmark.decision.mdp import MDP, Solution
from hidmark.decision.policy import Policy
from hidmark.decision.pomdp import POMDP
from hidmark.decision.reading import read_pomdp

__all__ = ["MDP", "POMDP", "Policy", "Solution", "read_pomdp"]
