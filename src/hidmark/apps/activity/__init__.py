"""Activity recognition from wearable sensors or pose points."""

from hidmark.apps.activity.evaluation import Evaluation, evaluate
from hidmark.apps.activity.live import LiveRecognizer
from hidmark.apps.activity.recognizer import Recognizer
from hidmark.apps.activity.results import Activities, Episode
from hidmark.apps.activity.sensors import Fault, SensorWarning
from hidmark.apps.activity.training import train

__all__ = [
    "Activities",
    "Episode",
    "Evaluation",
    "Fault",
    "LiveRecognizer",
    "Recognizer",
    "SensorWarning",
    "evaluate",
    "train",
]
