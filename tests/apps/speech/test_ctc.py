"""Spelling, the CTC chain and anchors, on made-up scores."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hidmark as hm
from hidmark.apps.speech import Lexicon
from hidmark.apps.speech.pretrained import anchors
from hidmark.apps.speech.pretrained.ctc import match
from hidmark.apps.speech.pretrained.mismatches import mismatches
from hidmark.apps.speech.pretrained.spelling import Speller, typed_words
from tests.apps.speech.networks import TOKENS, ToneNetwork, frames_of, scores_of

NETWORK = ToneNetwork()


def matched(text, frames, language="en", lexicon=None):
    return match(Speller(NETWORK, language, lexicon).words(text), scores_of(frames), NETWORK)


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("1984,", "nineteen eighty four"),
        ("1984", "one thousand nine hundred eighty four"),
        ("(105)", "a hundred and five"),
        ("1,000,000", "one million"),
        ("3.14", "three point one four"),
        ("21st", "twenty first"),
        ("1990s", "nineteen nineties"),
        ("$5.50", "five dollars and fifty cents"),
        ("3:05", "three oh five"),
        ("007", "zero zero seven"),
        ("-4\u00b0", "minus four degrees"),
        ("50%", "fifty percent"),
        ("R&D", "r and d"),
        ("Mr.", "mister"),
        ("COVID-19", "covid nineteen"),
        ("sea\u2014green", "sea green"),
        ("\u201cDon\u2019t!\u201d", "dont"),
        ("Cafe\u0301-Stra\u00dfe", "cafe strasse"),
        ("\ufb01ne", "fine"),
        ("\u041c\u043e\u0441\u043a\u0432\u0430", "moskva"),
    ],
)
def test_a_word_is_read_as_it_was_said(typed, said):
    parts = matched(f"so {typed} then", frames_of(f"so {said} then")).parts
    assert [part.word for part in parts] == [0, *[1] * len(said.split()), 2]
    assert min(part.confidence for part in parts) > 0.99


def test_numbers_in_another_language_and_compounds_in_the_lexicon():
    assert [part.text for part in matched("21", frames_of("vingt et un"), "fr").parts] == ["vingt", "et", "un"]
    parts = matched("U.S., a-b", frames_of("u s a b"), lexicon=Lexicon.parse("U.S. Y UW EH S\nUS AH S")).parts
    assert [part.text for part in parts] == ["U.S.", "a", "b"]


@given(st.text(st.sampled_from("a1 0.,$-%:'[]<>s\u00ab\u2014\u4f60\u0663\u00b2\n") | st.characters(), max_size=14))
def test_any_text_is_spelled_and_nothing_typed_is_lost(text):
    labels = [word.label for word in Speller(NETWORK, "en", None).words(f"a {text}")]
    assert "".join("".join(labels).split()) == "".join(f"a {text}".split()) or "<s>" in text


def test_lone_punctuation_joins_its_word():
    assert typed_words("- Oui ? \u00ab non \u00bb \u4f60\u597d\u3002") == [
        *("- Oui ?", "\u00ab non \u00bb", "\u4f60", "\u597d\u3002")
    ]
    with pytest.raises(hm.DataError, match="over 200 characters"):
        typed_words("a" * 201)


@pytest.mark.parametrize("seed", range(5))
def test_the_path_is_the_best_of_all_that_spell_the_words(seed):
    chances = np.full((7, len(TOKENS)), 1e-12)
    chances[:, [0, 2, 3]] = np.random.default_rng(seed).dirichlet([6, 6, 6], 7)
    log_probs = np.log(chances)

    def spans(path):
        spikes = [t for t, token in enumerate(path) if token and (t == 0 or token != path[t - 1])]
        ends = [t + 1 for t, token in enumerate(path) if token and (t == 6 or token != path[t + 1])]
        return [(spikes[0], ends[1]), (spikes[2], ends[2])]

    def weight(path):
        first, last = spans(path)[0]
        return log_probs[range(7), path].sum() - 0.1 * path.count(0) - 0.02 * path[first:last].count(0)

    best = max((path for path in itertools.product([0, 2, 3], repeat=7) if NETWORK.decode(path) == "ABB"), key=weight)
    parts = match(Speller(NETWORK, "en", None).words("ab b"), log_probs, NETWORK).parts
    assert [(part.first, part.last) for part in parts] == spans(best)


def test_untranscribed_speech_is_left_out_even_where_it_has_the_next_word():
    before, other = frames_of("good morning    "), frames_of("the weather was quite dull ")
    found = matched("good morning the show begins", before + other + frames_of("the show begins"))
    assert found.parts[2].first == len(before + other)
    assert np.flatnonzero(found.untranscribed)[[0, -1]].tolist() == [len(before), len(before + other) - 4]


def test_a_word_that_the_transcript_lacks_is_not_given_to_its_neighbours():
    parts = matched("rag like", frames_of("rag just like")).parts
    assert [(part.first, part.last) for part in parts] == [(0, 5), (18, 25)]


def test_a_misheard_word_is_not_drawn_to_a_chance_match_in_long_untranscribed_speech():
    before = frames_of("hello there   " + "pick big fig " * 100 + "assure " + "pick big fig " * 100 + "  ")
    parts = matched("hello there assume moisture", before + frames_of("assoon moisture")).parts
    assert parts[2].first == len(before)


def test_a_word_before_a_long_pause_keeps_all_of_its_last_spike():
    found = matched("go on", "G_OOO" + "_" * 500 + "O_N")
    assert (found.parts[0].last, found.untranscribed.any()) == (5, False)


def test_words_that_were_never_said_are_passed_over_and_misspelt_ones_are_not():
    found = matched("meet [music] " + "nobody spoke this " * 30 + "sequoia farm", frames_of("meet    sicoya farm"))
    assert [(part.word, part.confidence > 0.9) for part in found.parts] == [(0, True), (92, False), (93, True)]


@pytest.mark.parametrize("pairs", [5e8, 2e6])
def test_a_long_repetitive_recording_is_cut_only_where_it_is_safe(monkeypatch, pairs):
    monkeypatch.setattr(anchors, "_MOST_PAIRS", pairs)
    rng, letters = np.random.default_rng(0), np.array(list(TOKENS[2:]))

    def words(count):
        return ["".join(rng.choice(letters, rng.integers(2, 8))) for _ in range(count)]

    text, frames, starts = words(60) * 12, "", []
    for k, word in enumerate(text):
        frames += frames_of(" ".join(words(400)) + " ") if k == 333 else ""
        starts.append(len(frames))
        frames += frames_of((word[:-1] + rng.choice(letters) + word[-1] if k % 9 == 4 else word) + " ")
    text[500:500] = words(80)
    found = {part.word: part.first for part in matched(" ".join(text), frames).parts}
    assert [found.get(word + 80 * (word >= 500)) for word in range(720)] == starts


def test_a_long_transcript_with_nothing_in_common_is_cut_all_the_same():
    heard = np.ones(50_000, np.int64)
    cut = list(anchors.pieces([[2, 3, 4]] * 10_000, heard, 3 * np.arange(50_000), 150_000))
    assert max(3 * (words.stop - words.start) * (frames.stop - frames.start) for words, frames in cut) <= 40_000_000
    assert [piece.words.start for piece in cut] == [0] + [piece.words.stop for piece in cut[:-1]]


def test_passages_are_reported_and_single_names_are_not():
    confidences = [0.95] * 10 + [0.0] + [0.95] * 10 + [0.1, 0.2, 0.9, 0.0, 0.1, 0.1] + [0.95] * 5 + [0.0] * 4
    assert mismatches(confidences, [5] * len(confidences)) == [slice(21, 27), slice(32, 36)]
    assert mismatches([0.2], [3]) == [slice(0, 1)]
    assert mismatches([0.0, 0.9], [0, 3]) == mismatches([], []) == []
