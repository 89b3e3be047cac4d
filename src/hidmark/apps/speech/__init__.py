"""Speech recognition and forced alignment.

This needs the `speech` extra. Training a hybrid needs `torch` too, and a pretrained network needs `pretrained`.
"""

from hidmark.apps.speech.alignment import Alignment, Interval, ScoredInterval
from hidmark.apps.speech.audio import Audio, read_audio
from hidmark.apps.speech.hybrid import train_hybrid
from hidmark.apps.speech.lexicon import Lexicon
from hidmark.apps.speech.loading import load
from hidmark.apps.speech.manifest import Manifest, read_manifest
from hidmark.apps.speech.pretrained import MismatchWarning, Pretrained
from hidmark.apps.speech.recognizer import Recognizer
from hidmark.apps.speech.scoring import WordErrors, word_errors
from hidmark.apps.speech.training import train
from hidmark.apps.speech.transcripts import read_transcript

__all__ = [
    "Alignment",
    "Audio",
    "Interval",
    "Lexicon",
    "Manifest",
    "MismatchWarning",
    "Pretrained",
    "Recognizer",
    "ScoredInterval",
    "WordErrors",
    "load",
    "read_audio",
    "read_manifest",
    "read_transcript",
    "train",
    "train_hybrid",
    "word_errors",
]
