"""Alignment from end to end, with a made-up network that hears the toy voice."""

import pickle
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

import hidmark as hm
from hidmark.apps import speech
from hidmark.apps.speech import loading
from hidmark.apps.speech.pretrained import network
from tests.apps.speech.networks import ToneNetwork, lexicon_of, say
from tests.apps.speech.test_speech_commands import rows

MODEL = speech.Pretrained(ToneNetwork())
WORDS = "sia zuse esa zi suza"
TEXTS = [" ".join(np.random.default_rng(seed).choice(WORDS.split(), 5)) for seed in range(8)]
SPOKEN = [say(text, seed=seed, pause=0.2 * (seed % 2)) for seed, text in enumerate(TEXTS)]


def errors(found, expected):
    assert [item.label for item in found] == [item[0] for item in expected]
    return np.abs(np.array([item[1:] for item in found]) - [item[1:] for item in expected])


def test_refined_times_are_within_a_frame_where_the_spikes_are_50_ms_late():
    alignments = MODEL.with_lexicon(lexicon_of(WORDS)).align_all([item.audio for item in SPOKEN], TEXTS)
    for alignment, spoken in zip(alignments, SPOKEN):
        assert errors(alignment.words, spoken.words).mean() < 0.01
        assert errors(alignment.phonemes, spoken.phonemes).mean() < 0.01
        assert alignment.confidence > 0.9 and not alignment.mismatches
    assert pickle.loads(pickle.dumps(alignments[0])).rows() == alignments[0].rows()


def test_one_sentence_alone_without_a_lexicon():
    alignment = MODEL.align(SPOKEN[1].audio, TEXTS[1])
    assert errors(alignment.words, SPOKEN[1].words).mean() < 0.02
    assert alignment.phonemes == ()


def test_the_pronunciation_said_is_chosen_and_a_word_with_none_keeps_its_times():
    lexicon = {**lexicon_of("sia zuse esa"), "zi": ["S AA", "Z IY", "EH"]}
    with pytest.warns(UserWarning, match="missing from the lexicon.*'suza'"):
        alignments = MODEL.with_lexicon(lexicon).align_all([item.audio for item in SPOKEN], TEXTS)
    for alignment, spoken in zip(alignments, SPOKEN):
        assert errors(alignment.words, spoken.words).mean() < 0.015
        listed = " ".join(lexicon_of(word)[word] for word in spoken.text.split() if word != "suza")
        assert [phoneme.label for phoneme in alignment.phonemes] == listed.split()


def test_a_long_recording_with_silence_noise_and_untranscribed_speech(monkeypatch):
    monkeypatch.setattr(network, "_WINDOW", 3.0)
    rng, samples, expected = np.random.default_rng(0), np.empty(0), []
    for k, spoken in enumerate(SPOKEN * 2):
        now = len(samples) / 8000
        expected += [(word, start + now, end + now) for word, start, end in spoken.words] if k != 5 else []
        samples = np.concatenate([samples, spoken.audio[0], rng.normal(0, 0.05 * (k % 2), 6000)])
    alignment = MODEL.align((samples, 8000), " ".join(word for word, _, _ in expected))
    assert errors(alignment.words, expected).mean() < 0.015
    assert not alignment.mismatches


def test_a_transcript_that_was_not_said_is_reported():
    with pytest.warns(speech.MismatchWarning, match="Recording 1 does not match.*'good morning") as caught:
        right, wrong = MODEL.align_all([SPOKEN[1].audio] * 2, [TEXTS[1], "good morning to you"])
    assert len(caught) == 1
    assert (right.mismatches, [passage.label for passage in wrong.mismatches]) == ((), ["good morning to you"])
    assert wrong.confidence < 0.3
    with pytest.warns(speech.MismatchWarning):
        assert MODEL.align((np.zeros(8000), 8000), "sia").words[0].confidence == 0
    with pytest.raises(hm.DataError, match="too short"):
        MODEL.align((np.zeros(10), 8000), "sia")


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=25)
@given(
    st.lists(st.sampled_from(["Sia,", "zuse", "ESA!", "zi", "12", "[music]", "\u266a", "x"]), max_size=8),
    st.sampled_from([1300, 4000, 20_000]),
)
def test_every_word_comes_back_in_order_and_has_a_length(words, n_samples):
    model, samples = MODEL.with_lexicon({"x": "S " * 20, **lexicon_of(WORDS)}), SPOKEN[0].audio[0][:n_samples]
    alignment = model.align((samples, 8000), " ".join(words))
    assert [word.label for word in alignment.words] == words
    for tier in (alignment.words, alignment.phonemes):
        assert all(0 <= item.start < item.end <= alignment.seconds and 0 <= item.confidence <= 1 for item in tier)
        assert all(first.end <= second.start for first, second in pairwise(tier))


def test_a_transcript_that_the_network_cannot_write_is_reported(monkeypatch):
    monkeypatch.setattr(ToneNetwork, "encode", lambda self, word: [])
    with pytest.warns(speech.MismatchWarning):
        speech.Pretrained(ToneNetwork()).align(SPOKEN[0].audio, TEXTS[0])


def test_recognition_and_silence():
    spoken, silences = say("zuse"), [(np.zeros(size), 8000) for size in (0, 5, 8000)]
    assert MODEL.recognize_all([spoken.audio, *silences]) == ["ZUSE", "", "", ""]
    assert MODEL.transcribe(silences[0]).words == ()
    assert MODEL.evaluate([spoken.audio] * 2, ["Zuse!", "sia"]).word_error_rate == 0.5


@pytest.fixture
def files(run, monkeypatch):
    monkeypatch.setattr(loading, "HuggingFaceNetwork", lambda name: ToneNetwork())
    soundfile.write("a.mp3", *say("sia zuse esa", rate=44_100).audio)
    soundfile.write("b.ogg", *say("zi", rate=16_000).audio)
    Path("a.txt").write_bytes("\ufeff\u201cSia,\r\n\r\nzuse?\u201d  ESA.\r\n".encode())
    Path("all.csv").write_text("file,text\na.mp3,sia zuse esa\nb.ogg,good morning\n")
    Path("words.dict").write_text("\n".join(map(" ".join, lexicon_of(WORDS).items())))


def test_the_command_gives_tables_and_subtitles(run, files):
    command = ("speech", "align", "hf:toy/tones", "a.mp3", "--transcript", "a.txt")
    table = rows(run(*command, "--lexicon", "words.dict"))
    assert list(table[0]) == ["file", "tier", "label", "start", "end", "confidence"]
    assert [row["label"] for row in table[:5]] == ["\u201cSia,", "zuse?\u201d", "ESA.", "S", "IY"]
    assert float(table[1]["start"]) == pytest.approx(say("sia zuse esa", rate=44_100).words[1][1], abs=0.03)
    assert run(*command, "-o", "a.srt", "--vtt", "web").status == 0
    assert Path("a.srt").read_text("utf-8").splitlines()[2::4] == ["\u201cSia, zuse?\u201d", "ESA."]
    assert Path("web/a.vtt").read_text("utf-8").splitlines()[::3] == ["WEBVTT", "\u201cSia, zuse?\u201d", "ESA."]
    for subtitles in ("a.srt", "web/a.vtt"):
        assert rows(run(*command[:-1], subtitles, "--lexicon", "words.dict")) == table
    heard = run("speech", "recognize", "hf:toy/tones", "b.ogg", "--json").json
    assert heard == [{"file": "b.ogg", "text": "ZI", "confidence": pytest.approx(1, abs=0.01)}]
    assert run("speech", "recognize", "hf:toy/tones", "b.ogg", "-o", "b.vtt").status == 0
    assert Path("b.vtt").read_text().endswith("\nZI\n\n")


def test_the_command_names_the_recording_that_does_not_match(run, files):
    outcome = run("speech", "align", "hf:toy/tones", "all.csv")
    assert [float(row["confidence"]) > 0.5 for row in rows(outcome)] == [True, True, True, False, False]
    assert "b.ogg does not match its transcript" in outcome.err and "a.mp3" not in outcome.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("align hf:a/b a.mp3", "--text or --transcript"),
        ("align hf:a/b a.mp3 --text zi --transcript a.txt", "only one"),
        ("align hf:a/b a.mp3 --transcript a.txt -o a.txt", "is an input"),
        ("align hf:a/b a.mp3 --transcript b.ogg", "UTF-8"),
        ("align hf:a/b all.csv -o all.srt", "--srt"),
        ("align a/b all.csv", "write hf:a/b"),
        ("align hf:a/b all.csv --beam 9", "--beam does not apply"),
        ("align hf:a/b all.csv --language xx", "--language xx is not known"),
        ("align model.json all.csv --language en", "--language does not apply"),
        ("evaluate hf:a/b all.csv --grammar loop", "--grammar does not apply"),
    ],
)
def test_bad_options_exit_with_their_cause(run, files, arguments, message):
    outcome = run("speech", *arguments.split())
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err
