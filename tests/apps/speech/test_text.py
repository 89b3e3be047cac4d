"""Words, lexicons, error rates, TextGrids and subtitles."""

import re
from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hidmark as hm
from hidmark.apps.speech import Alignment, Interval, Lexicon, word_errors
from hidmark.apps.speech.words import split_words

LISTED = "sea green us u.s. am a.m. mr. in in. 'em em well-known well known [noise]"
DOTTED = Lexicon.of(dict.fromkeys(LISTED.split(), "AH"))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("sea-green sea\u2014green sea--green sea/green sea...green", "sea green " * 5),
        ("\u2018sea green\u2019 'sea' \u300csea\u300d *green* \u200fsea\u200e", "sea green sea sea green sea"),
        ("sea\u0964 sea\uff0cgreen\u3002 green\u061f - !", "sea sea green green"),
        ("(U.S.), US. a.m.; am. Mr. in.", "U.S. US a.m. am Mr. in"),
        ("'em, 'well-known' [noise] <sil>", "'em well-known [noise]"),
        ("sea-blue 50%", "sea-blue 50%"),
    ],
)
def test_the_lexicon_settles_doubtful_punctuation(text, words):
    assert split_words(text, DOTTED.pronunciations) == words.split()


@given(st.text("ab '-.,\u2014\u2019", max_size=12))
def test_splitting_keeps_every_letter_and_is_done_at_once(text):
    known = {"a", "b", "a.b.", "'a", "a-b"}.__contains__
    words = split_words(text, known)
    assert re.findall("[ab]", "".join(words)) == re.findall("[ab]", text)
    assert split_words(" ".join(words), known) == words


@pytest.mark.parametrize(
    "text", ["one 0.5 W AH N", "one\t1\tW AH N", "one\t0.99\t0.2\t1.5\t1e-2\tW AH N\ntwo\tT UW", "one 1 W AH N\nx .5 K"]
)
def test_columns_of_probabilities_are_dropped(text):
    assert Lexicon.parse(text).pronunciations("one") == [("W", "AH", "N")]


def test_a_digit_can_be_a_phoneme():
    assert Lexicon.parse("y 1\neux 2\nta t a").entries == ("y 1", "eux 2", "ta t a")


def test_the_editions_of_the_cmu_dictionary(tmp_path):
    lines = [";;; A comment", "# another", "", "READ  R EH1 D", "READ(1)  R IY1 D", "read(3)\tR IY0 D # stress only"]
    lines += ["#HASH-MARK  HH AE1 SH", ";SEMI-COLON  S EH1 M", "D\xc9J\xc0  D EY2", "(PAREN  P ER0", "ma  m a1"]
    (tmp_path / "words.dict").write_bytes("\r\n".join(lines).encode("latin-1"))
    lexicon = Lexicon.read(tmp_path / "words.dict")
    assert lexicon.pronunciations("Read") == [("R", "EH", "D"), ("R", "IY", "D")]
    assert lexicon.pronunciations("#hash-mark") == [("HH", "AE", "SH")]
    assert lexicon.pronunciations("ma") == [("m", "a1")]
    assert len(lexicon.entries) == 8


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"ONE W AH N\nTWO\n", "line 2: 'TWO'"),
        (b"ONE 0.5", "line 1"),
        (b";;; nothing", "no pronunciations"),
        ("ONE W AH N".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_lexicon_is_named(tmp_path, content, message):
    (tmp_path / "words.dict").write_bytes(content)
    with pytest.raises(hm.FormatError, match=message):
        Lexicon.read(tmp_path / "words.dict")


PHONEMES = st.lists(st.sampled_from(["AH", "K", "ZH", "\u0259"]), min_size=1, max_size=4)


@given(st.dictionaries(st.text("ab\xe9'-.", min_size=1), PHONEMES, min_size=1), st.sampled_from([" ", "\t", "   "]))
def test_a_written_lexicon_reads_back(words, gap):
    lexicon = Lexicon.parse("\n".join(gap.join([word.upper(), *words[word]]) + gap for word in words))
    assert {word: lexicon.pronunciations(word) for word in words} == {word: [tuple(words[word])] for word in words}


@given(st.text("a1(2) #;\n.", max_size=20))
def test_any_text_is_a_lexicon_or_is_refused(text):
    try:
        lexicon = Lexicon.parse(text)
    except hm.FormatError:
        return
    assert all(lexicon.pronunciations(entry.split()[0])[0] for entry in lexicon.entries)


@cache
def edit_lists(said, heard):
    """The (substitutions, deletions, insertions) of every way to edit one into the other."""
    if not said or not heard:
        return {(0, len(said), len(heard))}
    return (
        {(s + (said[0] != heard[0]), d, i) for s, d, i in edit_lists(said[1:], heard[1:])}
        | {(s, d + 1, i) for s, d, i in edit_lists(said[1:], heard)}
        | {(s, d, i + 1) for s, d, i in edit_lists(said, heard[1:])}
    )


@given(st.text("abc", max_size=6), st.text("abc", max_size=6))
def test_word_errors_are_the_fewest_edits(said, heard):
    result = word_errors([" ".join(said)], [" ".join(heard)])
    best = min(edit_lists(said, heard), key=lambda edits: (sum(edits), edits[0]))
    assert (result.substitutions, result.deletions, result.insertions) == best


def test_the_rate_is_over_all_words():
    result = word_errors(["One, two three.", "four", ""], ["ONE TWO THREE", "for", "oh"])
    assert (result.word_error_rate, result.accuracy) == pytest.approx((2 / 4, 1 / 3))


def test_a_textgrid_covers_the_recording_and_quotes_its_labels():
    words = (Interval('a"b', 0.0, 0.5), Interval("\xe9", 0.75, 1.0))
    grid = Alignment(words, (Interval("X", 0.25, 1.25),), 1.25).to_textgrid()
    # Praat reads just the quoted texts, the flags and the free-standing numbers, in order.
    assert re.findall(r'"(?:[^"]|"")*"|<\w+>|(?<= )[\d.]+(?=\s)', grid) == [
        *('"ooTextFile"', '"TextGrid"', "0", "1.25", "<exists>", "2"),
        *('"IntervalTier"', '"words"', "0", "1.25", "4"),
        *("0.0", "0.5", '"a""b"', "0.5", "0.75", '""', "0.75", "1.0", '"\xe9"', "1.0", "1.25", '""'),
        *('"IntervalTier"', '"phones"', "0", "1.25", "2", "0.0", "0.25", '""', "0.25", "1.25", '"X"'),
    ]


def timed(text, start=0.0):
    return tuple(Interval(word, start + k / 4, start + (k + 1) / 4) for k, word in enumerate(text.split()))


def test_subtitles_break_at_sentences_and_pauses_and_keep_text_as_text():
    alignment = Alignment(timed("Ask Mr. Lee now. <i>R&D --> {x}") + timed("later", 3661.0), (), 4000.0)
    assert alignment.to_vtt() == (
        "WEBVTT\n\n00:00:00.000 --> 00:00:01.000\nAsk Mr. Lee now.\n\n"
        "00:00:01.000 --> 00:00:01.750\n&lt;i&gt;R&amp;D --&gt; {x}\n\n01:01:01.000 --> 01:01:01.250\nlater\n\n"
    )
    assert alignment.to_srt() == (
        "1\n00:00:00,000 --> 00:00:01,000\nAsk Mr. Lee now.\n\n"
        "2\n00:00:01,000 --> 00:00:01,750\n<\u2060i>R&D --\u2060> {\u2060x}\n\n"
        "3\n01:01:01,000 --> 01:01:01,250\nlater\n\n"
    )


@given(st.lists(st.text("abcdef.?", min_size=1, max_size=30), max_size=60))
def test_cues_hold_every_word_in_two_short_lines(words):
    cues = [cue.splitlines()[2:] for cue in Alignment(timed(" ".join(words)), (), 99.0).to_srt().split("\n\n")[:-1]]
    assert " ".join(line for lines in cues for line in lines).split() == words
    assert all(len(lines) <= 2 and max(map(len, lines)) <= 42 for lines in cues)
