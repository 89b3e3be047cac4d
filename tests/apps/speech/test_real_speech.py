import pytest

from hidmark.apps import speech


@pytest.fixture(scope="module")
def digits(data):
    """A model, and the files that it was not trained on."""
    files = sorted((data / "speech" / "fsdd").glob("*.wav"))
    train, test = ([file for file in files if (int(file.stem.split("_")[2]) < 5) == held] for held in (False, True))
    return speech.train(train, [file.name[0] for file in train]), test


def test_spoken_digits(digits):
    model, test = digits
    assert model.evaluate(test, [file.name[0] for file in test]).accuracy >= 0.99


def test_real_pauses_and_breaths_hold_no_words(digits, data):
    files, texts, _ = speech.read_manifest(data / "speech" / "an4" / "transcripts.csv")
    aligner = speech.train(files[:40], texts[:40], components=1, augment=False)
    pauses = []
    for (samples, rate), alignment in zip(map(speech.read_audio, files), aligner.align_all(files, texts)):
        before, after = max(alignment.words[0].start - 0.05, 0), alignment.words[-1].end + 0.1
        ends = (samples[: int(before * rate)], samples[int(after * rate) :])
        pauses += [(part, rate) for part in ends if len(part) > 0.2 * rate]
    heard = digits[0].recognize_all(pauses)
    assert len(heard) > 100 and heard.count("") >= 0.98 * len(heard)


@pytest.mark.parametrize("lexicon", [None, "an4.dic"])
def test_connected_digits_of_unseen_speakers(data, lexicon):
    folder = data / "speech" / "an4"
    train, test = (speech.read_manifest(folder / "transcripts.csv", {"split": name}) for name in ("train", "test"))
    model = speech.train(train.files, train.texts, lexicon and folder / lexicon)
    assert model.evaluate(test.files, test.texts).word_error_rate <= 0.03
