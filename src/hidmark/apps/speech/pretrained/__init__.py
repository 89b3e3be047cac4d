"""Alignment and recognition with no training: a pretrained CTC network supplies the emissions."""

from hidmark.apps.speech.pretrained.aligner import MismatchWarning, Pretrained

__all__ = ["MismatchWarning", "Pretrained"]
