"""Which passages of a transcript are not what was said."""

from collections.abc import Sequence

import numpy as np

#: Each token of a word counts against the transcript by how far the word's confidence is below this, or else for it.
_DOUBTFUL = 0.53
#: A passage with this much against it is reported. A few misspelt names do not reach it; a wrong sentence does.
_EVIDENCE = 5.0


def mismatches(confidences: Sequence[float], sizes: Sequence[int]) -> list[slice]:
    """Ranges of words, given how many tokens each has. A short transcript that is doubtful as a whole is one."""
    against = (_DOUBTFUL - np.array(confidences)) * sizes
    passages, first, last, total, most = [], 0, 0, 0.0, 0.0
    for word, evidence in enumerate([*against.tolist(), -np.inf]):
        total += evidence
        if total > most:
            most, last = total, word + 1
        elif total <= 0 or total < most - _EVIDENCE:
            passages += [slice(first, last)] if most >= _EVIDENCE else []
            first, total, most = word + 1, 0.0, 0.0
    return passages or ([slice(0, len(sizes))] if against.sum() > 0 else [])
