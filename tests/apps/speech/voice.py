"""A toy voice: each phoneme is two tones, so the times of words and phonemes are known exactly."""

from typing import NamedTuple

import numpy as np

TONES = {"AA": (700, 1100), "IY": (300, 2300), "UW": (320, 800), "EH": (550, 1800), "S": (2700, 3300), "Z": (200, 3000)}
#: "saw" is in no training text, though its phonemes are; "buzz" has a phoneme that none has.
LEXICON = {
    "see": "S IY",
    "sue": "S UW",
    "essay": "EH S AA",
    "ah": "AA",
    "eerie": "IY EH UW",
    "saw": "S AA",
    "buzz": "Z",
}
WORDS = ["see", "sue", "essay", "ah", "eerie"]


class Spoken(NamedTuple):
    audio: tuple
    text: str
    words: list  # of (label, start, end)
    phonemes: list


def say(text, seed=0, rate=8000, pause=0.15, lexicon=LEXICON):
    rng, parts, words, phonemes = np.random.default_rng(seed), [], [], []
    pitch, now = rng.uniform(0.96, 1.04), 0.0
    for word in [*text.split(), None]:
        parts.append(np.zeros(round(pause * rng.uniform(0.7, 1.5) * rate)))
        start = now = now + len(parts[-1]) / rate
        for phoneme in lexicon[word].split() if word else ():
            t = np.arange(round(rng.uniform(0.1, 0.16) * rate)) / rate
            envelope = np.minimum(np.minimum(t, t[::-1]) * 200, 1)
            parts.append(0.2 * envelope * sum(np.sin(2 * np.pi * pitch * tone * t) for tone in TONES[phoneme]))
            phonemes.append((phoneme, now, now := now + len(t) / rate))
        words += [(word, start, now)] if word else []
    samples = np.concatenate(parts)
    return Spoken((samples + 0.002 * rng.standard_normal(len(samples)), rate), text, words, phonemes)


def sentences(count, seed, longest=4):
    rng = np.random.default_rng(seed)
    texts = [" ".join(rng.choice(WORDS, rng.integers(1, longest + 1))) for _ in range(count)]
    return [say(text, 1000 * seed + k) for k, text in enumerate(texts)]


def columns(spoken):
    return [item.audio for item in spoken], [item.text for item in spoken]
