"""What a CTC network must offer, and how it is run over a recording of any length."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Protocol

import numpy as np

from hidmark.apps.speech.audio import Audio
from hidmark.arrays import AnyArray, BoolArray
from hidmark.errors import ModelError
from hidmark.runtime import progress

#: Attention costs the square of the length, so the network hears this many seconds at once, and some to each side.
_WINDOW, _CONTEXT = 16.0, 1.6
#: Convolutions need some input: a recording of fewer seconds than this is padded.
_SHORTEST = 0.32


class CtcNetwork(Protocol):
    """A network that gives each frame a token, or a blank.

    Attributes
    ----------
    rate : the samples in a second of its input
    hop : the samples from one frame to the next
    blank : the number of the blank token
    spoken : (tokens,) which stand for sounds. The blank, the space between words and punctuation do not.
    """

    rate: int
    hop: int
    blank: int
    spoken: BoolArray

    def log_probs(self, samples: AnyArray) -> AnyArray:
        """(frames, tokens) log probabilities."""

    def encode(self, word: str) -> list[int]:
        """The spoken tokens of a word; none if the network lacks any of its letters."""

    def decode(self, path: Sequence[int]) -> str:
        """The text of a token for every frame."""


def listen(network: CtcNetwork, audio: Audio, name: str) -> AnyArray:
    """The (frames, tokens) log probabilities of a whole recording, which is at the network's rate."""
    hop, samples = network.hop, audio.samples
    window, context = (round(seconds * audio.rate / hop) for seconds in (_WINDOW, _CONTEXT))
    n_frames = len(samples) // hop
    log_probs = np.full((n_frames, len(network.spoken)), -np.inf, np.float32)
    log_probs[:, network.blank] = 0.0
    edges = np.linspace(0, n_frames, -(-n_frames // window) + 1).astype(int).tolist()
    with progress.task(f"Seconds of {name}", round(audio.seconds)) as advance:
        for first, last in pairwise(edges):
            lead = min(first, context)
            heard = samples[(first - lead) * hop : (last + context) * hop]
            if np.ptp(heard) > 0:
                padding = max(round(_SHORTEST * audio.rate) - len(heard), 0)
                found = network.log_probs(np.pad(heard, (0, padding), "mean"))[lead : lead + last - first]
                log_probs[first : first + len(found)] = found
            advance(round(last * hop / audio.rate) - round(first * hop / audio.rate))
    if np.isnan(log_probs.max(initial=0.0)):
        raise ModelError(f"The network gives NaN for {name}. Its weights may be damaged.")
    return log_probs
