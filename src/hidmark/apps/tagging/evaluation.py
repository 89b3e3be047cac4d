"""How often a tagger is right."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from hidmark.apps.tagging import schemes
from hidmark.apps.tagging.tagger import Tagger
from hidmark.apps.tagging.training import TaggedSentence, scheme_in, unzip
from hidmark.errors import DataError


@dataclass(frozen=True)
class Evaluation:
    """Shares run from 0 to 1, and are NaN where there is nothing to count.

    Attributes
    ----------
    by_tag : for each tag, its true `words`, `precision` and `recall`
    confusions : (true tag, given tag, count) of each kind of mistake, the commonest first
    span_precision, span_recall, span_f1 : None unless the tags mark spans. Both ends and the type must be right
    by_type : for each type of span, its true `spans`, `precision`, `recall` and `f1`
    """

    words: int
    accuracy: float
    seen_accuracy: float
    unseen_words: int
    unseen_accuracy: float
    by_tag: dict[str, dict[str, float]]
    confusions: list[tuple[str, str, int]]
    span_precision: float | None = None
    span_recall: float | None = None
    span_f1: float | None = None
    by_type: dict[str, dict[str, float]] | None = None


def evaluate(tagger: Tagger, sentences: Iterable[TaggedSentence]) -> Evaluation:
    """Tag the words of these (word, tag) sentences, and compare. A word is unseen unless `tagger.knows` it."""
    words, truth = unzip(sentences)
    found = tagger.tag_sentences(words)
    scheme = schemes.scheme_of(set(tagger.tags)) if _both_mark_spans(tagger, truth) else None
    if scheme is None:
        return _compare_words(tagger, words, truth, found)
    marked = [schemes.rewritten(row, scheme) for row in truth]
    return _with_spans(_compare_words(tagger, words, marked, found), marked, found)


def _both_mark_spans(tagger: Tagger, truth: list[list[str | None]]) -> bool:
    if not tagger.scheme and not schemes.span_tags(Counter(tagger.tags)).issuperset(tagger.tags):
        return False
    return bool(scheme_in(truth)) or set(chain(*truth)) == {schemes.OUTSIDE}


def _compare_words(
    tagger: Tagger, words: list[list[str]], truth: Sequence[Sequence[str | None]], found: list[list[str]]
) -> Evaluation:
    rows = [row for row in zip(chain(*words), chain(*truth), chain(*found)) if row[1] is not None]
    forms, true, given = zip(*rows)
    _check_shared_tags(tagger, true, given)
    unseen = [a == b for word, a, b in zip(forms, true, given) if not tagger.knows(word)]
    pairs, n_true, n_given = Counter(zip(true, given)), Counter(true), Counter(given)
    right = sum(pairs[tag, tag] for tag in n_true)
    by_tag = {
        tag: {
            "words": n_true[tag],
            "precision": _share(pairs[tag, tag], n_given[tag]),
            "recall": _share(pairs[tag, tag], n_true[tag]),
        }
        for tag in sorted(n_true | n_given)
    }
    return Evaluation(
        words=len(true),
        accuracy=right / len(true),
        seen_accuracy=_share(right - sum(unseen), len(true) - len(unseen)),
        unseen_words=len(unseen),
        unseen_accuracy=_share(sum(unseen), len(unseen)),
        by_tag=by_tag,
        confusions=[(*pair, count) for pair, count in pairs.most_common() if pair[0] != pair[1]],
    )


def _check_shared_tags(tagger: Tagger, true: Sequence[str], given: Sequence[str]) -> None:
    if set(true).isdisjoint(tagger.tags):
        raise DataError(f"The data has none of the tagger's tags: it has {true[0]!r}, and the tagger {given[0]!r}.")
    # Every way of marking names shares O, which alone would give a high accuracy.
    theirs, ours = (set(tags) - {schemes.OUTSIDE} for tags in (true, tagger.tags))
    if theirs and ours and theirs.isdisjoint(ours) and not schemes.span_tags(Counter(true)):
        raise DataError(
            f"The data has none of the tagger's tags but O: it has {min(theirs)!r}, and the tagger {min(ours)!r}."
        )


def _with_spans(result: Evaluation, truth: list[list[str]], found: list[list[str]]) -> Evaluation:
    true, given = (
        {(number, *span) for number, tags in enumerate(rows) for span in schemes.spans_in(tags)}
        for rows in (truth, found)
    )
    n_right, n_given, n_true = (Counter(span[-1] for span in spans) for spans in (true & given, given, true))
    overall = _span_scores(n_right.total(), len(given), len(true))
    by_type = {kind: _span_scores(n_right[kind], n_given[kind], n_true[kind]) for kind in sorted(n_true | n_given)}
    return replace(
        result,
        span_precision=overall["precision"],
        span_recall=overall["recall"],
        span_f1=overall["f1"],
        by_type=by_type,
    )


def _span_scores(right: int, given: int, true: int) -> dict[str, float]:
    f1 = _share(2 * right, given + true)
    return {"spans": true, "precision": _share(right, given), "recall": _share(right, true), "f1": f1}


def _share(part: int, whole: int) -> float:
    return part / whole if whole else float("nan")
