"""Parts of speech and named entities, in any language that has tagged text to learn from."""

from hidmark.apps.tagging.corpora import read_tagged, train_files
from hidmark.apps.tagging.evaluation import Evaluation, evaluate
from hidmark.apps.tagging.running import spans_in_file, tag_file
from hidmark.apps.tagging.tagger import Span, Tagger
from hidmark.apps.tagging.training import train

__all__ = [
    "Evaluation",
    "Span",
    "Tagger",
    "evaluate",
    "read_tagged",
    "spans_in_file",
    "tag_file",
    "train",
    "train_files",
]
