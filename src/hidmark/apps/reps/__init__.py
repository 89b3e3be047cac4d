"""Counting exercise repetitions from pose keypoints."""

from hidmark.apps.reps.counting import Count, Repetition, Rule, count
from hidmark.apps.reps.formats import read_poses
from hidmark.apps.reps.live import LiveCounter
from hidmark.apps.reps.plots import plot
from hidmark.apps.reps.skeleton import COCO, EXERCISES, MEDIAPIPE, Exercise

__all__ = [
    "COCO",
    "EXERCISES",
    "MEDIAPIPE",
    "Count",
    "Exercise",
    "LiveCounter",
    "Repetition",
    "Rule",
    "count",
    "plot",
    "read_poses",
]
