"""Loading through transformers: tiny models made here, and one real one."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

import hidmark as hm
from hidmark.apps import speech

pytest.importorskip("torch", reason="needs the pretrained extra")
transformers = pytest.importorskip("transformers", reason="needs the pretrained extra")

SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8, "vocab_size": 6}


def save_model(folder, kind="Wav2Vec2ForCTC"):
    """Unlike most, it has small letters, its blank last, and 10 ms frames."""
    config = transformers.Wav2Vec2Config(**SIZES, conv_dim=[4] * 7, conv_stride=[5, 2, 2, 2, 2, 2, 1], pad_token_id=5)
    model = getattr(transformers, kind)(config)
    if hasattr(model, "lm_head"):
        model.lm_head.bias.data[5] = 5.0  # as in any trained one, most frames are blank
    model.save_pretrained(folder)
    (folder / "vocab.json").write_text(json.dumps({"a": 0, "\xe9": 1, "l": 2, "|": 3, "[UNK]": 4, "[PAD]": 5}))
    tokenizer = transformers.Wav2Vec2CTCTokenizer(folder / "vocab.json", unk_token="[UNK]", pad_token="[PAD]")
    transformers.Wav2Vec2Processor(transformers.Wav2Vec2FeatureExtractor(), tokenizer).save_pretrained(folder)


def test_a_folder_gives_its_own_letters_blank_and_frame_rate(tmp_path):
    save_model(tmp_path)
    model = speech.load(tmp_path)
    network = model.network
    assert (network.rate, network.hop, network.blank) == (16_000, 160, 5)
    assert network.spoken.tolist() == [True, True, True, False, False, False]
    assert model._speller.words("\xc9l\xe0x")[0].tokens == [1, 2, 0]
    assert network.decode([0, 0, 2, 5, 2, 3, 4, 1]) == "all \xe9"
    assert model.transcribe((np.random.default_rng(0).normal(size=900), 16_000)).seconds == 900 / 16_000


def test_what_is_no_ctc_model_gets_one_line(tmp_path, run):
    save_model(tmp_path / "headless", "Wav2Vec2Model")
    transformers.WhisperConfig().save_pretrained(tmp_path / "whisper")
    Path("empty").mkdir()
    for name, message in [
        ("headless", "not a trained CTC model"),
        ("whisper", "whisper model, not a CTC model"),
        ("empty", "no config.json"),
        ("hf:not/a/name", "Check the name"),
    ]:
        outcome = run("speech", "recognize", name, "a.wav")
        assert (outcome.status, outcome.err.count("\n")) == (2, 1)
        assert message in outcome.err


def test_a_models_own_code_is_never_run(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(hm.ModelError, match="code of its own"):
        speech.load(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_real_speech_against_times_marked_by_hand(data):
    folder = data / "speech" / "timit"
    try:
        model = speech.load("hf:facebook/wav2vec2-base-960h")
    except hm.ModelError as error:
        if not isinstance(error.__cause__, OSError):
            raise
        pytest.skip(f"the model cannot be downloaded: {error}")
    files, texts, names = speech.read_manifest(folder / "transcripts.csv", {"speaker": "madc0"})
    with open(folder / "words.csv") as table:
        marked = [(row["start"], row["end"]) for row in csv.DictReader(table) if row["file"] in names]
    alignments = model.with_lexicon(folder / "words.dict").align_all(files, texts)
    found = np.array([word[1:] for alignment in alignments for word in alignment.words])
    assert np.abs(found - np.array(marked, float)).mean() < 0.017
    assert not any(alignment.mismatches for alignment in alignments)
    with pytest.warns(speech.MismatchWarning):
        model.align(files[0], texts[1])
