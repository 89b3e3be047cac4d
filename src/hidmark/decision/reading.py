"""The .POMDP text format of pomdp-solve."""

import math
import re
from collections.abc import Iterable
from typing import NamedTuple, NoReturn

import numpy as np

from hidmark.arrays import AnyArray, FloatArray, IntArray
from hidmark.decision.mdp import MDP
from hidmark.decision.pomdp import POMDP
from hidmark.errors import FormatError
from hidmark.runtime.files import PathLike, open_text

MOST_CELLS = 1 << 27
MOST_NAMES = 100_000
# Published files give their probabilities to four places, or so.
_SUM_TOLERANCE = 1e-3
_WORD = re.compile(r"[^\s:*]+|[:*]")
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_LISTS = ("states", "actions", "observations")
_AXES = {
    "t": ("actions", "states", "states"),
    "o": ("actions", "states", "observations"),
    "r": ("actions", "states", "states", "observations"),
}
_KEYWORDS = {"discount", "values", "start", *_LISTS, *_AXES}
_ALL = slice(None)


class Word(NamedTuple):
    text: str
    line: int


class Entry(NamedTuple):
    """A keyword, and the words after each of its colons."""

    key: str
    line: int
    fields: list[list[Word]]


class Rule(NamedTuple):
    """The cells that a T, O or R entry sets, and their values."""

    entry: Entry
    cells: tuple[int | slice, ...]
    values: AnyArray


def read_pomdp(path: PathLike) -> POMDP | MDP:
    """Read a .POMDP file as a POMDP; or, if it has no observations, as an MDP, with any costs as negative rewards.

    Rewards that depend on the next state or the observation become expected rewards.
    """
    with open_text(path) as stream:
        words = [
            Word(text, number)
            for number, line in enumerate(stream, 1)
            for text in _WORD.findall(line.partition("#")[0])
        ]
    return _Reader(path).read(words)


class _Reader:
    def __init__(self, path: PathLike) -> None:
        self.path = path
        self.is_hidden = True
        self.names: dict[str, tuple[int | str, ...]] = {"observations": (0,)}
        self.codes: dict[str, dict[str, int]] = {"observations": {}}

    def fail(self, line: int, message: str) -> NoReturn:
        raise FormatError(f"{self.path}, line {line}: {message}")

    def read(self, words: list[Word]) -> POMDP | MDP:
        entries = self.entries(words)
        rules = [entry for entry in entries if entry.key in _AXES]
        head = self.head(
            [entry for entry in entries if entry.key not in _AXES], rules[0].line if rules else words[-1].line
        )
        self.is_hidden = "observations" in head
        if not self.is_hidden and any(entry.key == "o" for entry in rules):
            self.fail(rules[0].line, "'observations:' must have been given by now.")
        for key in filter(head.__contains__, _LISTS):
            self.declare(head[key])
        n_actions, n, n_observations = self.shape(_AXES["o"])
        if (cells := n_actions * n * max(n, n_observations)) > MOST_CELLS:
            self.fail(head["states"].line, f"the model's tables have {cells:,} cells, but the limit is {MOST_CELLS:,}.")
        start = self.start(head["start"]) if "start" in head else np.full(n, 1 / n)
        discount = self.numbers(head["discount"], head["discount"].fields[0], 1, probabilities=True)[0]
        costs = "values" in head and self.costs(head["values"])
        parsed = [self.rule(entry, start) for entry in rules]
        transitions = self.table("t", parsed, words[-1].line)
        sensing = self.table("o", parsed, words[-1].line) if self.is_hidden else np.ones((n_actions, n, 1))
        rewards = self.rewards([rule for rule in parsed if rule.entry.key == "r"], transitions, sensing)
        states, actions, observations = (self.names[key] for key in _LISTS)
        if not self.is_hidden:
            return MDP(transitions, -rewards if costs else rewards, discount, states, actions)
        return POMDP(transitions, sensing, rewards, discount, start, states, actions, observations, costs)

    def entries(self, words: list[Word]) -> list[Entry]:
        """A keyword is known by the colon after it. Just after the colon of a rule, it would be a name."""
        entries: list[Entry] = []
        texts, place = [*(word.text.lower() for word in words), "", ""], 0
        while place < len(words):
            word, key = words[place], texts[place]
            size = 2 if key == "start" and texts[place + 1] in ("include", "exclude") else 1
            is_name = (
                entries and entries[-1].key in _AXES and texts[place - 1] == ":" and words[place - 1].line == word.line
            )
            if key in _KEYWORDS and texts[place + size] == ":" and not is_name:
                entries.append(Entry(" ".join(texts[place : place + size]), word.line, [[]]))
                place += size
            elif not entries:
                self.fail(
                    word.line, f"expected a keyword such as 'discount:', not {word.text[:40]!r}. Comments begin with #."
                )
            elif key != ":":
                entries[-1].fields[-1].append(word)
            elif entries[-1].key in _AXES and len(entries[-1].fields[-1]) == 1:
                entries[-1].fields.append([])
            else:
                self.fail(
                    word.line, f"{words[place - 1].text[:40]!r} is not a keyword, so no colon can follow it here."
                )
            place += 1
        if not entries:
            self.fail(1, "the file has no model in it.")
        return entries

    def head(self, entries: Iterable[Entry], first_rule: int) -> dict[str, Entry]:
        head: dict[str, Entry] = {}
        for entry in entries:
            if (first := head.setdefault(entry.key.split()[0], entry)) is not entry:
                self.fail(entry.line, f"'{first.key}:' was already given, on line {first.line}.")
            if not entry.fields[0]:
                self.fail(entry.line, f"nothing follows '{entry.key}:'.")
        for key in ("discount", "states", "actions"):
            if key not in head:
                self.fail(first_rule, f"'{key}:' must have been given by now.")
        return head

    def declare(self, entry: Entry) -> None:
        words = entry.fields[0]
        counted = len(words) == 1 and _NUMBER.fullmatch(words[0].text)
        count = _whole(words[0].text) if counted else len(words)
        if not 1 <= count <= MOST_NAMES:
            self.fail(entry.line, f"the number of {entry.key} must be a whole number from 1 to {MOST_NAMES:,}.")
        codes = self.codes[entry.key] = {}
        for code, word in enumerate(() if counted else words):
            if word.text == "*" or codes.setdefault(word.text, code) != code:
                self.fail(word.line, f"{word.text!r} cannot name one of the {entry.key}: it is taken.")
            if _NUMBER.fullmatch(word.text) and word.text != str(code):
                self.fail(word.line, f"{word.text!r} cannot be a name: a number stands for a place in the list.")
        self.names[entry.key] = tuple(codes or range(count))

    def shape(self, axes: Iterable[str]) -> tuple[int, ...]:
        return tuple(len(self.names[axis]) for axis in axes)

    def index(self, word: Word, axis: str) -> int | slice:
        code = self.codes[axis].get(word.text, _whole(word.text))
        if word.text != "*" and not 0 <= code < len(self.names[axis]):
            known = ", ".join(map(str, self.names[axis][:8])) + (", ..." if len(self.names[axis]) > 8 else "")
            self.fail(word.line, f"{word.text[:40]!r} is not one of the {len(self.names[axis])} {axis}: {known}.")
        return _ALL if word.text == "*" else code

    def numbers(self, entry: Entry, words: list[Word], count: int, probabilities: bool) -> FloatArray:
        low, high = (0, 1) if probabilities else (-1e150, 1e150)
        for text, line in words:
            if not _NUMBER.fullmatch(text):
                hint = " Write decimals with a point, and put spaces between numbers." if "," in text else ""
                self.fail(line, f"expected a number, not {text[:40]!r}.{hint}")
            if not low <= float(text) <= high:
                self.fail(line, f"{text} must be from {low:g} to {high:g}.")
        if len(words) != count:
            name = entry.key.upper() if entry.key in _AXES else entry.key
            self.fail(entry.line, f"this '{name}:' needs {count} number{'s' * (count > 1)}, but has {len(words)}.")
        return np.array([float(word.text) for word in words])

    def costs(self, entry: Entry) -> bool:
        text = " ".join(word.text for word in entry.fields[0]).lower()
        if text.removesuffix("s") not in ("reward", "cost"):
            self.fail(entry.line, f"'values:' must be reward or cost, not {text[:40]!r}.")
        return text.startswith("cost")

    def start(self, entry: Entry) -> FloatArray:
        words, belief = entry.fields[0], np.zeros(len(self.names["states"]))
        names_one = len(words) == 1 and 0 <= _whole(words[0].text) < len(belief)
        if entry.key == "start" and len(words) == 1 and words[0].text.lower() == "uniform":
            belief[:] = 1.0
        elif entry.key == "start" and _NUMBER.fullmatch(words[0].text) and not names_one:
            belief = self.numbers(entry, words, len(belief), probabilities=True)
            if abs(belief.sum() - 1) > _SUM_TOLERANCE:
                self.fail(entry.line, f"the start belief sums to {belief.sum():.6g}, but must sum to 1.")
        else:
            for word in words:
                belief[self.index(word, "states")] = 1.0
            belief = 1 - belief if entry.key == "start exclude" else belief
        if not belief.any():
            self.fail(entry.line, "every state is excluded.")
        return belief / belief.sum()

    def rule(self, entry: Entry, start: FloatArray) -> Rule:
        # An MDP is read as if it had one observation, so its rewards may leave that out.
        axes, least = _AXES[entry.key], 1 + (entry.key == "r" and self.is_hidden)
        if not least <= len(entry.fields) <= len(axes) or not entry.fields[-1]:
            self.fail(
                entry.line, f"'{entry.key.upper()}:' takes {least} to {len(axes)} names between colons, then numbers."
            )
        cells = tuple(self.index(field[0], axis) for field, axis in zip(entry.fields, axes))
        words, shape = entry.fields[-1][1:], self.shape(axes[len(cells) :])
        keyword = words[0].text.lower() if len(words) == 1 and shape and entry.key != "r" else ""
        if keyword == "uniform":
            return Rule(entry, cells, np.array(1 / shape[-1]))
        if keyword == "identity" and shape == (shape[0],) * 2:
            return Rule(entry, cells, np.eye(shape[0], dtype=bool))
        if keyword == "reset" and entry.key == "t":
            return Rule(entry, cells, start)
        return Rule(entry, cells, self.numbers(entry, words, math.prod(shape), entry.key != "r").reshape(shape))

    def table(self, key: str, rules: list[Rule], last_line: int) -> FloatArray:
        """Later entries overwrite earlier ones. A row that does not sum to 1 is blamed on the last to touch it."""
        table = np.zeros(self.shape(_AXES[key]))
        lines: IntArray = np.zeros(table.shape[:2], np.int64)
        for entry, cells, values in rules:
            if entry.key == key:
                table[cells], words = values, entry.fields[-1][1:]
                by_row = len(cells) == 1 and len(words) > 1
                lines[cells[:2]] = [word.line for word in words[:: table.shape[2]]] if by_row else entry.line
        sums = table.sum(axis=2)
        for action, state in np.argwhere(np.abs(sums - 1) > _SUM_TOLERANCE):
            row = f"'{key.upper()}: {self.names['actions'][action]} : {self.names['states'][state]}'"
            if not lines[action, state]:
                self.fail(last_line, f"the file ends without probabilities for {row}.")
            self.fail(lines[action, state], f"the probabilities of {row} sum to {sums[action, state]:.6g}, not 1.")
        return np.divide(table, sums[:, :, None], out=table)

    def rewards(self, rules: list[Rule], transitions: FloatArray, sensing: FloatArray) -> FloatArray:
        """(states, actions) expected rewards. Only the moves that can happen are held, an action at a time."""
        n_actions, n, n_observations = sensing.shape
        expected = np.empty((n, n_actions))
        for action in range(n_actions):
            own = [rule for rule in rules if rule.cells[0] in (action, _ALL)]
            sensed = [entry for entry, cells, _ in own if cells[3:] != (_ALL,)]
            sources, targets = np.nonzero(transitions[action])
            if sensed and (cells := len(sources) * n_observations) > MOST_CELLS:
                self.fail(
                    sensed[0].line, f"rewards by observation need {cells:,} cells, but the limit is {MOST_CELLS:,}."
                )
            gains = np.zeros((len(sources), n_observations if sensed else 1))
            offsets = np.searchsorted(sources, range(n + 1))
            for _, (_, *rest), values in own:
                if not rest:  # an MDP's whole matrix
                    gains[:] = values[sources, targets]
                    continue
                source = rest.pop(0)
                span = _ALL if isinstance(source, slice) else slice(offsets[source], offsets[source + 1])
                if rest:
                    gains[span][(_ALL if rest[0] == _ALL else targets[span] == rest[0], *rest[1:])] = values
                else:
                    gains[span] = values[targets[span]]
            gains = (gains * sensing[action, targets]).sum(axis=1) if sensed else gains[:, 0]
            expected[:, action] = np.bincount(sources, gains * transitions[action, sources, targets], n)
        return expected


def _whole(text: str) -> int:
    """The number that `text` spells, or else -1."""
    return int(text) if text.isascii() and text.isdigit() and len(text) < 19 else -1
