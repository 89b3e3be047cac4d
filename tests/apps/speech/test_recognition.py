import gzip
import itertools
from pathlib import Path

import numpy as np
import pytest
import soundfile
from scipy.signal import butter, lfilter

import hidmark as hm
from hidmark.apps import speech
from hidmark.apps.speech import audio, recognizer
from tests.apps.speech import voice

SAMPLE = Path(__file__).parents[2] / "samples" / "speech-version-1.json"
TESTS = voice.sentences(8, seed=7, longest=6)


def assert_times(found, expected, tolerance=0.04):
    assert [item.label for item in found] == [item[0] for item in expected]
    np.testing.assert_allclose([item[1:] for item in found], [item[1:] for item in expected], atol=tolerance)


@pytest.mark.parametrize("settings", [{}, {"grammar": "loop"}, {"beam": 200}])
@pytest.mark.parametrize("name", ["word_model", "phoneme_model"])
def test_connected_words(name, settings, request):
    model = request.getfixturevalue(name)
    assert model.grammar == "bigram"
    recordings, texts = voice.columns(TESTS)
    assert model.replace(**settings).recognize_all(recordings) == texts


def test_single_words_train_an_isolated_recogniser(isolated_model):
    assert isolated_model.grammar == "isolated"
    assert [isolated_model.recognize(voice.say(word).audio) for word in voice.WORDS] == voice.WORDS
    assert isolated_model.recognize(voice.say("see ah").audio) in ("see", "ah")
    assert isolated_model.replace(grammar="loop").recognize(voice.say("see see ah").audio) == "see see ah"


def test_alignment_finds_the_true_times(word_model, phoneme_model):
    for spoken in TESTS:
        alignment = phoneme_model.align(spoken.audio, spoken.text)
        assert_times(alignment.words, spoken.words)
        assert_times(alignment.phonemes, spoken.phonemes)
        assert phoneme_model.transcribe(spoken.audio) == alignment
        assert_times(word_model.align(spoken.audio, spoken.text).words, spoken.words)
    assert word_model.align(TESTS[0].audio, TESTS[0].text).phonemes == ()


def test_a_long_recording_is_aligned_with_a_beam(phoneme_model):
    spoken = voice.say(" ".join(np.random.default_rng(0).choice(voice.WORDS, 250)))
    assert_times(phoneme_model.align(spoken.audio, spoken.text).words, spoken.words)
    assert phoneme_model.recognize(spoken.audio) == spoken.text


def test_a_lexicon_admits_words_that_were_never_heard(phoneme_model):
    spoken = voice.say("saw see saw")
    assert_times(phoneme_model.align(spoken.audio, "Saw, see... SAW!").phonemes, spoken.phonemes)
    assert_times(
        phoneme_model.with_lexicon({"C.": "S IY"}).align(spoken.audio, "saw\u2014C. saw").phonemes, spoken.phonemes
    )
    assert phoneme_model.with_sentences(["see saw", "sue"]).recognize(spoken.audio) == spoken.text


def test_the_pronunciation_that_was_used_is_chosen(phoneme_model):
    lexicon = speech.Lexicon.of({**voice.LEXICON, "either": ["S IY", "EH S AA"]})
    model = phoneme_model.replace(units=phoneme_model.units.replace(lexicon=lexicon))
    spoken = voice.say("essay see")
    assert_times(model.align(spoken.audio, "either either").phonemes, spoken.phonemes)


def test_a_large_vocabulary(phoneme_model):
    ways = itertools.product(["AA", "IY", "UW", "EH", "S"], repeat=5)
    lexicon = {**voice.LEXICON, **{"-".join(way): " ".join(way) for way in ways}}
    model = phoneme_model.replace(units=phoneme_model.units.replace(lexicon=speech.Lexicon.of(lexicon)))
    model = model.with_sentences([word for word in lexicon if word != "buzz"]).replace(grammar="loop")
    assert model.recognize(voice.say("essay sue eerie").audio) == "essay sue eerie"
    assert model._decoder.search.chain.transitions.weights.size < 100 * len(lexicon)


@pytest.mark.parametrize(
    ("name", "rate", "subtype", "channels"),
    [
        ("a.wav", 44_100, "PCM_24", [1, 1]),
        ("a.flac", 48_000, "PCM_16", [0, 0.1]),
        ("a.wav", 11_025, "FLOAT", [1e-4]),
        ("a.wav", 16_000, "PCM_16", [1, -1]),
        ("a.wav.gz", 22_050, "PCM_16", [1]),
    ],
)
def test_any_rate_level_and_channels(word_model, tmp_path, name, rate, subtype, channels):
    spoken, path = voice.say("sue essay ah", rate=rate), tmp_path / name.removesuffix(".gz")
    soundfile.write(path, (spoken.audio[0][:, None] + 0.3) * channels, rate, subtype)
    if name.endswith(".gz"):
        (tmp_path / name).write_bytes(gzip.compress(path.read_bytes()))
    assert_times(word_model.transcribe(tmp_path / name).words, spoken.words)


def test_a_file_that_is_cut_short_is_refused_but_one_from_a_pipe_is_read(tmp_path):
    path = tmp_path / "a.wav"
    soundfile.write(path, np.zeros(8000), 8000)
    whole = path.read_bytes()
    path.write_bytes(whole[:40] + b"\xff" * 4 + whole[44:])
    assert speech.read_audio(path).seconds == 1
    path.write_bytes(whole[:9000])
    with pytest.raises(hm.FormatError, match=r"a\.wav is cut short"):
        speech.read_audio(path)


@pytest.mark.parametrize("rate", [8000, 44_100])
@pytest.mark.parametrize("name", ["isolated_model", "phoneme_model"])
def test_silence_gives_empty_text(name, rate, request):
    model, noise = request.getfixturevalue(name), np.random.default_rng(0).standard_normal(2 * rate)
    hum = np.sin(2 * np.pi * 50 * np.arange(2 * rate) / rate) + 0.01 * noise
    click, dither = noise + 300 * (np.arange(2 * rate) == rate), (0.3 * noise).round()
    quiet = [
        np.zeros(0),
        np.zeros(5),
        np.zeros(rate),
        np.full(rate, 0.1),
        noise,
        1e-4 * noise[: rate // 10],
        hum,
        click,
        dither,
    ]
    assert model.recognize_all([(samples, rate) for samples in quiet]) == [""] * len(quiet)


@pytest.mark.parametrize(
    ("name", "subtype"), [("a.mp3", None), ("a.ogg", "VORBIS"), ("a.ogg", "OPUS"), ("a.wav", "GSM610")]
)
def test_compressed_audio_keeps_its_times(tmp_path, name, subtype):
    samples, rate = voice.say("sue essay ah", rate=8000).audio
    soundfile.write(tmp_path / name, samples, rate, subtype)
    read = speech.read_audio(tmp_path / name).samples[: len(samples)]
    assert np.corrcoef(read, samples)[0, 1] > 0.8  # GSM is crude, but a shift of a few samples would be far worse


def test_a_flac_file_of_unknown_length_is_read_but_not_one_cut_short(tmp_path):
    samples, path = voice.say("sue essay").audio[0], tmp_path / "a.flac"
    soundfile.write(path, samples, 8000)
    whole = path.read_bytes()
    path.write_bytes(whole[:22] + bytes(20) + whole[42:])  # the count of samples, and their checksum
    np.testing.assert_allclose(speech.read_audio(path).samples, samples, atol=1e-4)
    path.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(hm.FormatError, match=r"a\.flac"):
        speech.read_audio(path)


def test_resampling_in_blocks_leaves_no_seams(monkeypatch):
    monkeypatch.setattr(audio, "_BLOCK_SECONDS", 1)
    samples = np.random.default_rng(0).standard_normal(25_000).astype(np.float32)
    whole = speech.Audio(samples, 11_025).resampled(16_000).samples
    blocks = speech.read_audio((np.column_stack([samples, -samples]), 11_025), rate=16_000).samples
    np.testing.assert_allclose(blocks[50:-50], whole[50 : len(blocks) - 50], atol=1e-4)
    assert len(blocks) == 25_000 * 16_000 // 11_025


def test_a_breath_between_words_is_no_word(word_model):
    word, rng = voice.say("sue", pause=0.3).audio[0], np.random.default_rng(0)
    breath = 0.2 * np.hanning(2400) * lfilter(*butter(4, (2500, 3500), "bandpass", fs=8000), rng.normal(size=2400))
    recording = (np.concatenate([word, breath + rng.normal(0, 0.002, 2400), word]), 8000)
    unguarded = word_model.replace(frontend=word_model.frontend.replace(needs_voice=False))
    assert len(unguarded.recognize(recording).split()) == 3
    assert word_model.recognize(recording) == "sue sue"


def test_long_digital_pauses_hold_no_words(word_model):
    gap, word = np.zeros(40_000), voice.say("sue", pause=0).audio[0]
    assert word_model.recognize((np.concatenate([gap, word, gap, word, gap]), 8000)) == "sue sue"


def test_scores_do_not_depend_on_the_blocks(monkeypatch):
    model = speech.load(SAMPLE)
    frames = model.frontend.frames(speech.read_audio(TESTS[0].audio))
    whole = np.concatenate(list(model._scores(frames)))
    monkeypatch.setattr(recognizer, "_BLOCK", 17)
    np.testing.assert_allclose(np.concatenate(list(model._scores(frames))), whole, atol=1e-3)


def test_a_saved_model_is_the_same(phoneme_model, tmp_path):
    phoneme_model.save(tmp_path / "model.json")
    assert hm.load(tmp_path / "model.json") == phoneme_model


def test_the_stored_sample_still_works():
    model, spoken = hm.load(SAMPLE), voice.say("see essay ah sue", seed=5)
    assert_times(model.transcribe(spoken.audio).phonemes, spoken.phonemes)
    assert_times(model.replace(network=None).transcribe(spoken.audio).phonemes, spoken.phonemes)


def test_features_stay_as_stored_models_know_them():
    frames = hm.load(SAMPLE).frontend.frames(speech.read_audio(voice.say("essay").audio))
    when_stored = [[-5.91, 2.68, 0.48, 2.69, -0.41], [0.67, -33.59, -1.91, -1.43, -0.41]]
    np.testing.assert_allclose(frames.values[[3, 30], ::8], when_stored, atol=0.02)


@pytest.mark.parametrize(
    ("recording", "text", "message"),
    [
        (TESTS[0].audio, "see plum fig", "missing from the lexicon: 'plum', 'fig'"),
        (TESTS[0].audio, "buzz", "'buzz' need phonemes that no training word had: 'Z'"),
        (voice.say("ah").audio, "essay " * 20, "too short for its transcript"),
        ((np.zeros(8000), 8000), "ah", "silent"),
        ((np.array([0.0, np.nan]), 8000), "ah", "NaN"),
        ((np.zeros((2, 8000)), 8000), "ah", r"\(samples, channels\)"),
        ((np.zeros(10), 0), "ah", "rate of 0"),
        (np.zeros(8000), "ah", "pair"),
    ],
)
def test_bad_input_is_named(phoneme_model, recording, text, message):
    with pytest.raises(hm.DataError, match=message):
        phoneme_model.align(recording, text)


@pytest.mark.parametrize("settings", [{"grammar": "trigram"}, {"beam": 0}, {"word_penalty": np.nan}])
def test_bad_settings_are_named(word_model, settings):
    with pytest.raises(hm.ModelError, match=next(iter(settings))):
        word_model.replace(**settings)
