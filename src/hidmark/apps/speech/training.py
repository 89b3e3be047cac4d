"""From recordings and transcripts, with no time marks, to a recogniser."""

from collections.abc import Sequence

import numpy as np

from hidmark.apps.speech.audio import SPEECH_RATE, Audio, Recording, map_recordings, name_of, paired
from hidmark.apps.speech.augmentation import altered_copies
from hidmark.apps.speech.estimation import Utterance, estimate
from hidmark.apps.speech.features import STEADY_DECIBELS, Cepstra, Frontend, cepstra
from hidmark.apps.speech.language import Language
from hidmark.apps.speech.lexicon import Lexicon, LexiconLike
from hidmark.apps.speech.recognizer import Recognizer, check_grammar
from hidmark.apps.speech.units import SILENCE_NAME, Units, check_listed
from hidmark.apps.speech.words import split_words
from hidmark.arrays import whole_number
from hidmark.errors import DataError

WORD_STATES, PHONEME_STATES, SILENCE_STATES = 14, 4, 3
LONGEST_MINUTES = 5
MOST_WORD_MODELS = 1000
#: By default a state gets a Gaussian for this many frames, within these limits.
_FRAMES_PER_GAUSSIAN, _GAUSSIANS = 25, (4, 16)


def train(
    recordings: Sequence[Recording],
    texts: Sequence[str],
    lexicon: LexiconLike | None = None,
    *,
    states: int | None = None,
    components: int | None = None,
    grammar: str | None = None,
    augment: bool = True,
) -> Recognizer:
    """Train a left-right model for each word; or, given a lexicon, for each phoneme.

    Parameters
    ----------
    recordings : audio files, or pairs (samples, rate)
    texts : what is said in each
    lexicon : a CMU-style file, a Lexicon, or a mapping such as {"one": "W AH N"}
    states : for each word (14) or phoneme (4)
    components : Gaussians in each state. By default, as many as the data supports.
    grammar : see Recognizer. By default "isolated" if every text is one word, and otherwise "bigram".
    augment : also train on a slower and a faster copy of each recording, with pauses and noise added
    """
    recordings, texts = paired(recordings, texts)
    lexicon = None if lexicon is None else Lexicon.of(lexicon)
    sentences = [split_words(text, lexicon.pronunciations) if lexicon else split_words(text) for text in texts]
    language = Language.counted(sentences)
    check_grammar(grammar := grammar or language.usual_grammar)
    if components is not None:
        whole_number("components", components, 1, 256)
    units = _blank_units(language.words, lexicon, states)
    copies = read_corpus(recordings, texts, units, augment)
    frontend = Frontend.fitted(SPEECH_RATE, [parts[0] for parts, words in zip(copies, sentences) if words])
    versions = [
        [Utterance(frontend.normalized(part).values, words) for part in parts]
        for parts, words in zip(copies, sentences)
    ]
    supported = sum(len(parts[0].values) for parts in copies) / (units.n_states * _FRAMES_PER_GAUSSIAN)
    del copies
    components = components or 2 ** int(np.log2(np.clip(supported, *_GAUSSIANS)))
    # Where data is plentiful, one version of each recording is enough to find the rough shape of the model.
    draft = [own[k % len(own)] for k, own in enumerate(versions)] if augment and supported >= _GAUSSIANS[0] else []
    utterances = [utterance for own in versions for utterance in own]
    return Recognizer(frontend, *estimate(utterances, units, components, draft), language, grammar)


def _blank_units(words: Sequence[str], lexicon: Lexicon | None, states: int | None) -> Units:
    if lexicon is not None:
        check_listed(words, lexicon)
        names = sorted({phoneme for word in words for way in lexicon.pronunciations(word) for phoneme in way})
    elif len(names := list(words)) > MOST_WORD_MODELS:
        raise DataError(f"There are {len(words):,} different words. Over {MOST_WORD_MODELS:,} need a lexicon.")
    usual = WORD_STATES if lexicon is None else PHONEME_STATES
    size = usual if states is None else whole_number("states", states, 2, 100)
    return Units.blank([SILENCE_NAME, *names], [SILENCE_STATES] + [size] * len(names), lexicon)


def read_corpus(
    recordings: Sequence[Recording], texts: Sequence[str], units: Units, augment: bool, rate: int = SPEECH_RATE
) -> list[list[Cepstra]]:
    """The cepstra of each recording, checked against its transcript, and then those of its altered copies."""

    def read(audio: Audio, index: int) -> list[Cepstra]:
        name = name_of(recordings[index], index)
        if audio.seconds > 60 * LONGEST_MINUTES:
            raise DataError(f"{name} is too long to train on. Cut it into parts of at most {LONGEST_MINUTES} minutes.")
        audio = audio.resampled(rate)
        original = cepstra(audio, rate)
        _check_transcript(name, original, texts[index], units)
        words = units.split_words(texts[index])
        copies, fewest = altered_copies(audio) if augment and words else [], units.fewest_frames(words)
        parts = [original, *(cepstra(copy, rate, original.voiced) for copy in copies)]
        return [part for part in parts if len(part.values) >= fewest]

    return map_recordings(read, recordings, "Reading")


def _check_transcript(name: str, sound: Cepstra, text: str, units: Units) -> None:
    words = units.split_words(text)
    units.check_duration(name, words, len(sound.values))
    if words and not sound.swing.any():
        raise DataError(f"{name} is silent, but its transcript has words.")
    # A transcript that was merely forgotten would teach the model that speech is silence.
    if not text.strip() and sound.swing.max() > 2 * STEADY_DECIBELS:
        raise DataError(f"{name} has sound, but no transcript. If no word is spoken in it, write {SILENCE_NAME}.")
