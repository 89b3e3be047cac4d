"""Tagging, from strings to tags, on one thread, against NLTK and python-crfsuite: python -m benchmarks.tagging DATA

The folder holds, in tagging/, en_ewt-ud-train.conllu.gz and -test (UniversalDependencies/UD_English-EWT),
uner_ewt-dev.iob2.gz and -test (UniversalNER/UNER_English-EWT), and wnut17-train.conll.gz and -test
(leondz/emerging_entities_17). Different models give different tags, so each one's accuracy is shown, and hidmark's
must be the highest.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import pycrfsuite
from nltk.tag import tnt

from benchmarks.timing import best_time, print_header, print_row
from hidmark.apps import tagging
from hidmark.apps.tagging.schemes import spans_in
from hidmark.runtime.threads import limited_to

NAME_CORPORA = {
    "UNER": ("uner_ewt-dev.iob2", "uner_ewt-test.iob2"),
    "WNUT-17": ("wnut17-train.conll", "wnut17-test.conll"),
}
SHAPES = [("x", str.islower), ("Xx", str.istitle), ("X", str.isupper), ("9", str.isdigit), ("xX", str.isalpha)]
# The usual settings, and the quickest training that is still useful.
CRF_SETTINGS = {
    "L-BFGS": ("lbfgs", {"c1": 0.1, "c2": 0.1, "max_iterations": 100, "feature.possible_transitions": True}),
    "perceptron": ("ap", {"max_iterations": 10, "feature.possible_transitions": True}),
}


def peers(training, scratch):
    trigram = tnt.TnT()
    trigram.train(training)
    yield "NLTK TnT", trigram.tag_sents
    for name, pair in CRF_SETTINGS.items():
        yield f"crfsuite, {name}", train_crf(*pair, f"{scratch}/model", training)


def measure(tag, test):
    sentences = [[word for word, _ in sentence] for sentence in test]
    truth = [tag for sentence in test for _, tag in sentence]
    given = [item if isinstance(item, str) else item[1] for sentence in tag(sentences) for item in sentence]
    accuracy = sum(a == b for a, b in zip(truth, given, strict=True)) / len(truth)
    return accuracy, best_time(partial(tag, sentences), least=2) / len(truth)


def parts_of_speech(folder, scratch):
    training, test = (tagging.read_tagged(folder / f"tagging/en_ewt-ud-{s}.conllu.gz") for s in ("train", "test"))
    tagger = tagging.train(training)
    theirs = {name: measure(tag, test) for name, tag in peers(training, scratch)}
    ours = {
        "hidmark, all sentences in a call": measure(tagger.tag_sentences, test),
        "hidmark, a call a sentence": measure(lambda sentences: list(map(tagger.tag, sentences)), test),
    }
    assert min(accuracy for accuracy, _ in ours.values()) > max(accuracy for accuracy, _ in theirs.values())
    fastest = min(seconds for _, seconds in theirs.values())
    print_header("tagger", "accuracy", "ns a word", "speed against the fastest peer")
    for name, (accuracy, seconds) in (ours | theirs).items():
        print_row(name, f"{accuracy:.2%}", f"{seconds * 1e9:,.0f}", f"{fastest / seconds:.1f}x")


def crf_features(words):
    """Each word with its beginnings, endings and shape; and its neighbours, two to each side, with their shapes."""
    lower = ["<s>", "<s>", *map(str.lower, words), "</s>", "</s>"]
    shapes = ["<s>", "<s>", *map(shape_of, words), "</s>", "</s>"]
    return [
        [
            *("bias", "w=" + word, "s=" + shapes[k]),
            *("e1=" + word[-1:], "e2=" + word[-2:], "e3=" + word[-3:], "b2=" + word[:2], "b3=" + word[:3]),
            *("-w=" + lower[k - 1], "-s=" + shapes[k - 1], "--w=" + lower[k - 2]),
            *("+w=" + lower[k + 1], "+s=" + shapes[k + 1], "++w=" + lower[k + 2]),
        ]
        for k, word in enumerate(lower[2:-2], 2)
    ]


def shape_of(word):
    for shape, holds in SHAPES:
        if holds(word):
            return shape
    return "other"


def train_crf(algorithm, settings, path, training):
    trainer = pycrfsuite.Trainer(algorithm, settings, verbose=False)
    for sentence in training:
        words, tags = zip(*sentence)
        trainer.append(crf_features(words), tags)
    trainer.train(path)
    tagger = pycrfsuite.Tagger()
    tagger.open(path)
    return lambda sentences: [tagger.tag(crf_features(words)) for words in sentences]


def measure_names(train, training, test):
    """Span F1, the seconds to train, and the seconds to tag a word."""
    words, truth = zip(*(zip(*sentence) for sentence in test))
    seconds, tag = best_time(partial(train, training), least=1), train(training)
    true, given = (
        {(k, *span) for k, tags in enumerate(rows) for span in spans_in(tags)} for rows in (truth, tag(words))
    )
    return (
        2 * len(true & given) / (len(true) + len(given)),
        seconds,
        best_time(partial(tag, words)) / sum(map(len, words)),
    )


def named_entities(folder, scratch):
    trainers = {"hidmark": lambda training: tagging.train(training).tag_sentences}
    trainers |= {
        f"crfsuite, {name}": partial(train_crf, *pair, f"{scratch}/model") for name, pair in CRF_SETTINGS.items()
    }
    print_header("corpus", "tagger", "span F1", "training, ms", "against hidmark", "ns a word", "against hidmark")
    for corpus, names in NAME_CORPORA.items():
        training, test = (tagging.read_tagged(folder / f"tagging/{name}.gz") for name in names)
        results = {name: measure_names(train, training, test) for name, train in trainers.items()}
        ours = results["hidmark"]
        for name, (f1, seconds, each) in results.items():
            speeds = (
                f"{seconds * 1e3:,.0f}",
                f"{seconds / ours[1]:.1f}x",
                f"{each * 1e9:,.0f}",
                f"{each / ours[2]:.1f}x",
            )
            print_row(corpus, name, f"{f1 * 100:.1f}", *speeds)
        assert ours == max(results.values())


def main(folder):
    with tempfile.TemporaryDirectory() as scratch, limited_to(1):
        parts_of_speech(folder, scratch)
        print()
        named_entities(folder, scratch)


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "../shared/data"))
