"""Models whose hidden state is continuous: the Kalman filter, and its unscented and switching forms."""

from hidmark.models.state_space.linear import LinearGaussian
from hidmark.models.state_space.nonlinear import NonlinearGaussian
from hidmark.models.state_space.switching import SwitchingGaussian

__all__ = ["LinearGaussian", "NonlinearGaussian", "SwitchingGaussian"]
