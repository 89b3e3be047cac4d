"""Linear Gaussian models: the HMM's recursion, for a continuous state."""

from hidmark.models.state_space.model import LinearGaussian

__all__ = ["LinearGaussian"]
