import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hidmark as hm
from hidmark.apps.tagging import evaluate, read_tagged, schemes, train, train_files
from hidmark.inference import Observations, best_paths

NAMES = """Ann/B-PER Lee/I-PER went/O to/O Oslo/B-LOC ./O
Zoé/B-PER 's/O dog/O went/O to/O New/B-LOC York/I-LOC ./O
the/O dog/O saw/O Ann/B-PER ./O
"""
SENTENCES = [[tuple(item.split("/")) for item in line.split()] for line in NAMES.splitlines()]
PAIRS = [[("Ann", "B-PER"), ("#1", "O")], [("#", "O"), ("#Oslo", "B-LOC"), ("3", "O")]]


@pytest.fixture(scope="module")
def names():
    return train(SENTENCES)


@pytest.mark.parametrize(
    "tags, spans",
    [
        ("I-A I-A B-A I-B O I-A", [(0, 2, "A"), (2, 3, "A"), (3, 4, "B"), (5, 6, "A")]),
        ("S-A B-A E-A E-A B-A-B", [(0, 1, "A"), (1, 3, "A"), (3, 4, "A"), (4, 5, "A-B")]),
        ("B I O B", [(0, 2, ""), (3, 4, "")]),
    ],
)
def test_spans_are_read_as_conll_scores_them(tags, spans):
    assert list(schemes.spans_in(tags.split())) == spans


@pytest.mark.parametrize("scheme", schemes.SCHEMES)
def test_legal_sequences_are_those_that_need_no_rewriting(scheme):
    tags = ["O", *sorted({f"{letter}-{kind}" for letter in schemes.SCHEMES[scheme] for kind in "AB"})]
    legal = schemes.legal_moves(tags, scheme)
    for codes in itertools.product(range(len(tags)), repeat=3):
        row = [tags[code] for code in codes]
        assert legal[(-1, *codes), (*codes, -1)].all() == (schemes.rewritten(row, scheme) == row)


@pytest.mark.parametrize("letters, scheme", [("OBI", "BIO"), ("I", "BIO"), ("OBIES", "BIOES"), ("BE", "BIOES")])
def test_output_is_always_legal_and_the_best_on_the_shortlists(letters, scheme):
    rng = np.random.default_rng(0)
    labels = [letter if letter == "O" else f"{letter}-{kind}" for letter in letters for kind in "ABC"]
    corpus = [[(f"w{k + rng.integers(2)}", labels[k]) for k in rng.integers(len(labels), size=6)] for _ in range(300)]
    tagger = train(corpus)
    sentences = [[f"w{k}" for k in rng.integers(len(labels) + 2, size=rng.integers(1, 9))] for _ in range(500)]
    assert tagger.scheme == scheme
    for number, (words, pairs) in enumerate(zip(sentences, tagger.tag_with_confidence(sentences))):
        tags, probs = zip(*pairs)
        assert list(tags) == schemes.rewritten(tags, scheme) and 0 < min(probs) <= 1
        if number < 10:
            scores, emission = tagger.scores(words), hm.LogDensity(len(tagger.tags))
            forced = np.where(np.array(tags)[:, None] == tagger.tags, scores, -np.inf)
            best, ours = (best_paths(tagger.chain, emission, Observations.of(x, emission))[0] for x in (scores, forced))
            assert ours == pytest.approx(best, abs=1e-9)


def test_an_inner_tag_with_no_beginning_is_learned_as_a_beginning(names, tmp_path):
    assert train([[(word, tag.replace("B-", "I-")) for word, tag in row] for row in SENTENCES]) == names
    names.save(tmp_path / "model")
    assert hm.load(tmp_path / "model") == names
    with pytest.raises(hm.DataError, match="Sentence 3 has the tag 'B_PER'"):
        train([*SENTENCES, [("Bo", "B_PER")]])


def test_span_scores(names):
    truth = ["S-PER O O O S-LOC O", "S-PER O S-LOC O O B-LOC E-LOC O", "O O O S-LOC O"]
    result = evaluate(names, [list(zip(dict(row), tags.split())) for row, tags in zip(SENTENCES, truth)])
    assert (result.span_precision, result.span_recall, result.span_f1) == (3 / 5, 3 / 6, 6 / 11)
    assert result.by_type["LOC"] == {"spans": 4, "precision": 1, "recall": 0.5, "f1": 4 / 6}


@pytest.mark.parametrize(
    "training, test, least",
    [("uner_ewt-dev.iob2", "uner_ewt-test.iob2", 0.558), ("wnut17-train.conll", "wnut17-test.conll", 0.152)],
)
def test_public_corpora(data, training, test, least):
    tagger = train_files(data / f"tagging/{training}.gz")
    assert evaluate(tagger, read_tagged(data / f"tagging/{test}.gz")).span_f1 > least


@pytest.mark.parametrize(
    "name, head, row",
    [
        ("a", "", "{word}\t{tag}"),
        ("a", "-DOCSTART- -X- -X- O\n\n# one more comment\n", "{word} NN B-NP {tag}"),
        ("a", "# sent_id = 1\n# a remark\n", "{n}\t{word}\t{tag}\t-\t\tsomeone"),
        ("a.conllu", "", "{n}\t{word}\t{tag}"),
        ("a", "", "{n}\t{word}\t_\tX\t_\t_\t0\t_\t_\t{tag}"),
        ("a", "word\tpos\tner\r\n", "{word}\tNN\t{tag}\t\r"),
    ],
)
def test_column_layouts(tmp_path, name, head, row):
    blocks = ["".join(row.format(n=n, word=w, tag=t) + "\n" for n, (w, t) in enumerate(s, 1)) for s in PAIRS]
    (tmp_path / name).write_bytes((head + "\n".join(blocks)).encode())
    assert read_tagged(tmp_path / name) == PAIRS


@given(
    st.lists(st.lists(st.tuples(st.text('a#-"é', min_size=1), st.sampled_from(["O", "B-A", "I-A"])), min_size=1)),
    st.sampled_from([" ", "\t"]),
    st.integers(0, 3),
    st.booleans(),
)
def test_any_columns_are_read_back(tmp_path_factory, sentences, separator, extra, numbered):
    sentences, path = [[("x", "B-A")], *sentences], tmp_path_factory.getbasetemp() / "columns"
    rows = [
        [[str(n)] * numbered + [w, *"x" * extra, t, *"_" * extra] for n, (w, t) in enumerate(s, 1)] for s in sentences
    ]
    path.write_text("\n\n".join("\n".join(map(separator.join, block)) for block in rows), encoding="utf-8")
    assert read_tagged(path) == sentences


@pytest.mark.parametrize(
    "content, options, message",
    [
        ("a B-NP B-X\nb I-NP I-X\nc O 0\n", {}, "line 3: the tag is '0'"),
        ("a N O\nb N O\nc O\n", {}, "line 3: expected 3 columns"),
        ("a\tN\tO\n\tN\tO\n", {}, "line 2: column 1 is empty"),
        ("a N _\nb V _\n", {}, "tag_column="),
        ("B-X a\nO b\n", {}, "column 1 holds tags"),
        ("a N O\n", {"tag_column": 4}, "too few for tag_column=4"),
        ("a N O\n", {"tag_column": 1}, "both"),
    ],
)
def test_faults_in_columns_are_named(tmp_path, content, options, message):
    (tmp_path / "a").write_text(content)
    with pytest.raises(hm.FormatError, match=message):
        read_tagged(tmp_path / "a", **options)


def test_commands(run):
    table = "\n".join("".join(f"N {word} {tag} B-NP\n" for word, tag in row) for row in SENTENCES)
    Path("train").write_text(table, encoding="utf-8")
    columns = ("--word-column", 2, "--tag-column", 3)
    assert run("tag", "train", "train", *columns, "-o", "model", "--json").json["scheme"] == "BIO"
    assert run("tag", "evaluate", "model", "train", *columns, "--json").json["span_f1"] == 1
    assert "PER" in run("tag", "evaluate", "model", "train", *columns).out
    assert run("tag", "run", "model", "train", *columns[:2]).out.startswith("N Ann B-PER B-NP B-PER\n")
    assert run("tag", "run", "model", "train", *columns[:2], "--spans").out.splitlines()[2] == "1,16,20,LOC,Oslo"

    text = "the  dog saw Ann.\r\n\r\nZoe\u0301\u2019s dog went to New\r\nYork."
    Path("text").write_bytes(text.encode("utf-8-sig"))
    spans = json.loads(run("tag", "run", "model", "text", "--spans", "--json").out)
    assert [text[span["start"] : span["end"]] for span in spans] == ["Ann", "Zoe\u0301", "New\r\nYork"]
    assert [tuple(span.values())[1:] for span in spans] == hm.load("model").find_spans(text)
    for format, content in ("tokens", "\n the dog saw  Ann ."), ("words", "\nthe\ndog\nsaw\n  Ann\n."):
        Path("text").write_text(content)
        assert "1,15,18,PER,Ann" in run("tag", "run", "model", "text", "--format", format, "--spans").out
    Path("text").write_text("the dog saw I-95 O")
    assert run("tag", "run", "model", "text").out.startswith("# sent_id = 1")
    Path("text").write_text("the dog")
    assert run("tag", "run", "model", "text", "--spans").out == "sentence,start,end,type,text\n"


@pytest.mark.parametrize("gap", ["", "\n"])
@pytest.mark.parametrize("row", ["{0}\t{2}\t{3}\n", "s{0} {1} {2} {3}\n", "1.{0}\t{2}\t{3}\n"])
def test_sentence_ids_are_not_words(tmp_path, row, gap):
    sentences = (
        "".join(row.format(n, k, *pair) for k, pair in enumerate(pairs, 1)) for n, pairs in enumerate(SENTENCES, 1)
    )
    (tmp_path / "t").write_text(gap.join(sentences))
    assert read_tagged(tmp_path / "t") == SENTENCES


def test_the_numbers_of_short_sentences_are_not_ids(tmp_path):
    (tmp_path / "t").write_text("1 Hi O\n\n" * 5 + "1 Ann B-PER\n2 Lee I-PER\n")
    assert read_tagged(tmp_path / "t")[-1] == [("Ann", "B-PER"), ("Lee", "I-PER")]


def test_a_spreadsheet_quotes_only_some_words(tmp_path):
    (tmp_path / "t").write_text('""""\tO\nAnn\tB-PER\n","\tO\n"5"""\tO\n')
    assert read_tagged(tmp_path / "t") == [[('"', "O"), ("Ann", "B-PER"), (",", "O"), ('5"', "O")]]
    (tmp_path / "t").write_text('"\tO\nAnn\tB-PER\n","\tO\n')
    assert read_tagged(tmp_path / "t") == [[('"', "O"), ("Ann", "B-PER"), ('","', "O")]]


def test_columns_under_a_header_are_not_plain_text(run):
    train(SENTENCES).save("m.json")
    Path("t").write_text("word\ttag\nAnn\tB-PER\nLee\tI-PER\nwent\tO\n")
    assert run("tag", "run", "m.json", "t").out.splitlines()[1:] == [
        "Ann\tB-PER\tB-PER",
        "Lee\tI-PER\tI-PER",
        "went\tO\tO",
    ]


def test_a_choice_among_span_columns_is_told(run):
    Path("t").write_text("Real B-ORG O\nMadrid I-ORG B-LOC\nwon O O\n")
    assert "columns 2, 3 mark spans, and the last is used" in run("tag", "train", "t", "-o", "m.json").err
    assert "mark spans" not in run("tag", "train", "t", "-o", "m.json", "--tag-column", 2).err


def test_sharing_only_the_outside_tag_is_no_accuracy():
    with pytest.raises(hm.DataError, match="but O: it has 'B_PER'"):
        evaluate(train(SENTENCES), [[("Ann", "B_PER"), ("went", "O")]])
