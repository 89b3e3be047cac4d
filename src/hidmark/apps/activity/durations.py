"""How long the labelled activities last, which of them are short events, and the transitions between them."""

from collections.abc import Sequence

import numpy as np

from hidmark.arrays import BoolArray, FloatArray, IntArray

#: Steps: the longest blank inside an episode, the longest mean length of an event, and the blank on either side of
#: an event that is taken as something else, after a margin for the labeller's reaction.
_BRIDGED, _SHORT, _AROUND, _MARGIN = 10, 30, 50, 2
#: The count that is given to a change that was never seen. Chosen by holding out subjects among HAPT's 1 to 7.
_UNSEEN_CHANGE = 0.05


def episodes_in(codes: IntArray, hop: int) -> tuple[IntArray, IntArray]:
    """The first row, and the row after the last, of each stay in one activity. Unlabelled rows are -1."""
    known = np.flatnonzero(codes >= 0)
    ends = np.flatnonzero((np.diff(codes[known]) != 0) | (np.diff(known) > _BRIDGED * hop))
    return np.append(known[:1], known[ends + 1]), np.append(known[ends], known[-1:]) + 1


def mark_surroundings(recordings: Sequence[IntArray], n_classes: int, hop: int) -> list[IntArray]:
    """The codes, with `n_classes + k` in the blanks around class k if it is labelled as short events amid blanks."""
    episodes = [episodes_in(codes, hop) for codes in recordings]
    counts, rows, blank_sides = np.zeros((3, n_classes))
    for codes, (firsts, stops) in zip(recordings, episodes):
        blanks = np.append(firsts, len(codes)) - np.append(0, stops) > _BRIDGED * hop
        np.add.at(counts, codes[firsts], 1)
        np.add.at(rows, codes[firsts], stops - firsts)
        np.add.at(blank_sides, codes[firsts], 1 * blanks[:-1] + blanks[1:])
    is_event = (rows <= _SHORT * hop * counts) & (blank_sides >= counts / 2)
    # With nothing but short labels, there is no other activity for the blanks to be.
    if is_event.all() or not is_event.any():
        return list(recordings)
    return [_surrounded(codes, *own, is_event, hop) for codes, own in zip(recordings, episodes)]


def _surrounded(codes: IntArray, firsts: IntArray, stops: IntArray, is_event: BoolArray, hop: int) -> IntArray:
    marked, margin, reach = codes.copy(), _MARGIN * hop, _AROUND * hop
    befores, afters = np.append(0, stops[:-1] + margin), np.append(firsts[1:] - margin, len(codes))
    for k in np.flatnonzero(is_event[codes[firsts]]):
        code, first, stop = len(is_event) + codes[firsts[k]], firsts[k], stops[k]
        marked[max(first - reach, befores[k]) : max(first - margin, 0)] = code
        marked[stop + margin : max(min(stop + reach, afters[k]), 0)] = code
    return marked


def count_transitions(recordings: Sequence[IntArray], n_classes: int, hop: int) -> FloatArray:
    """The probabilities for each step, from codes as `mark_surroundings` gives them.

    An unlabelled stretch between two rows of one activity counts as that activity. The surroundings of an event count
    as each of the other activities, in proportion to its time.
    """
    changes, rows = np.zeros((2 * n_classes,) * 2), np.zeros(2 * n_classes)
    for codes in recordings:
        known = np.flatnonzero(codes >= 0)
        before, after = codes[known[:-1]], codes[known[1:]]
        same = before == after
        np.add.at(changes, (before[~same], after[~same]), 1)
        rows += np.bincount(before, np.where(same, np.diff(known), 1), 2 * n_classes)
    others = (rows[:n_classes] + 1e-9) * (rows[n_classes:] == 0)
    meaning = np.vstack([np.eye(n_classes), np.tile(others / others.sum(), (n_classes, 1))])
    # Whether the activity beside the surroundings goes on in them is unknown.
    is_event = np.append(rows[n_classes:] > 0, np.zeros(n_classes, bool))
    is_around = np.arange(2 * n_classes) >= n_classes
    changes[np.outer(is_around, ~is_event) | np.outer(~is_event, is_around)] = 0
    return _probabilities(meaning.T @ changes @ meaning, rows @ meaning / hop)


def _probabilities(changes: FloatArray, steps: FloatArray) -> FloatArray:
    """Any change stays possible. An activity that was never seen to end, as in clips of one each, still does."""
    others = 1 - np.eye(len(steps))
    unseen = np.where(changes.any(axis=1), _UNSEEN_CHANGE, max(_UNSEEN_CHANGE, 1 / (len(steps) - 1)))
    changes = changes + unseen[:, None] * others
    counts = changes + np.diag(np.maximum(steps - changes.sum(axis=1), changes.sum(axis=1)))
    return counts / counts.sum(axis=1, keepdims=True)


def short_events(transitions: FloatArray) -> IntArray:
    """The activities that last a few seconds, and less than half as long as some other."""
    lengths = 1 / (1 - np.diag(transitions))
    return np.flatnonzero(lengths <= min(_SHORT, lengths.max() / 2))
