"""Made-up CTC networks, with the faults of real ones: their spikes are late and brief."""

import string
from itertools import groupby

import numpy as np

from tests.apps.speech import voice

TOKENS = "_|" + string.ascii_uppercase
#: The toy voice's phonemes, each written with one letter.
SOUNDS = {"A": "AA", "I": "IY", "U": "UW", "E": "EH", "S": "S", "Z": "Z"}


def scores_of(frames):
    """Log probabilities that are sure of these tokens, one a frame."""
    sure = np.array([TOKENS.index(token) for token in frames])[:, None] == np.arange(len(TOKENS))
    return np.log(np.where(sure, 1 - 1e-5 * (len(TOKENS) - 1), 1e-5)).astype(np.float32)


def frames_of(text):
    return "".join(f"{letter}_" for letter in text.upper().replace(" ", "|"))


def lexicon_of(text):
    return {word: " ".join(SOUNDS[letter] for letter in word.upper()) for word in text.split()}


def say(text, **options):
    return voice.say(text, lexicon=lexicon_of(text), **options)


class ToneNetwork:
    """Hears the toy voice, and gives each phoneme one spike, 50 ms after it begins."""

    rate, hop, blank = 8000, 160, 0
    spoken = np.arange(len(TOKENS)) > 1

    def log_probs(self, samples):
        frames = samples[: len(samples) // self.hop * self.hop].reshape(-1, self.hop)
        spectra = np.abs(np.fft.rfft(frames * np.hanning(self.hop), axis=1))
        near = np.abs(np.arange(spectra.shape[1])[:, None] * 50 / np.ravel(self._tones()) - 1) < 0.1
        strength = (spectra[:, :, None] * near).max(axis=1).reshape(len(frames), -1, 2).min(axis=2)
        letters = np.where(strength.max(axis=1) > 2, np.array(list(SOUNDS))[strength.argmax(axis=1)], "_")
        runs = [(letter, len(list(run))) for letter, run in groupby(letters)]
        return scores_of("".join(f"__{letter}".ljust(size, "_") if size > 2 else "_" * size for letter, size in runs))

    def _tones(self):
        return [voice.TONES[sound] for sound in SOUNDS.values()]

    def encode(self, word):
        return [TOKENS.index(letter) for letter in word] if set(word) <= set(TOKENS[2:]) else []

    def decode(self, path):
        return "".join(TOKENS[token] for token, _ in groupby(path) if token)
