import unicodedata
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hidmark as hm
from hidmark.apps.tagging import conllu, evaluate, read_tagged, train, train_files
from hidmark.apps.tagging.tagger import BEAM, CONFIDENCE_BEAM
from hidmark.inference import Observations, best_paths, posteriors

PETS = [[("a", "D"), ("cat", "N"), ("runs", "V")], [("a", "D"), ("dog", "N"), ("sits", "V")]]
ROWS = ["# text = del café", "1-2 del", "1 de _ ADP", "2 el _ DET", "2.1 va _ VERB", "3 café _ NOUN x A=B 0 root _ C=D"]
TREEBANK = "".join((row if row[0] == "#" else "\t".join((row.split() + ["_"] * 10)[:10])) + "\n" for row in ROWS) + "\n"


@pytest.fixture(scope="module")
def pets():
    return train(PETS)


def test_unknown_word_and_empty_sentence(pets):
    assert pets.tag(["a", "fox", "runs"]) == ["D", "N", "V"]
    assert pets.tag([]) == [] == pets.tag_sentences([])
    assert pets.tag_sentences([[], ["a", "cat"], [], ["a"]]) == [[], ["D", "N"], [], ["D"]]


@pytest.mark.parametrize("n_tags", [1, 5, 40])
def test_the_shortlist_search_agrees_with_the_core(n_tags):
    rng = np.random.default_rng(n_tags)
    tags = [np.cumsum(rng.integers(0, 3, rng.integers(1, 12))) % n_tags for _ in range(900)]
    tags = [(row + rng.integers(n_tags)) % n_tags for row in tags]
    corpus = [[(f"w{tag + rng.integers(4)}", f"T{tag}") for tag in row] for row in tags]
    tagger, sentences = train(corpus[100:]), [[word for word, _ in sentence] for sentence in corpus]
    emission, chain, together = hm.LogDensity(n_tags), tagger.chain, tagger.tag_with_confidence(sentences)
    assert [[tag for tag, _ in pairs] for pairs in together] == list(map(tagger.tag, sentences))
    for words, pairs in zip(sentences[:25], together):
        codes, steps = [tagger.tags.index(tag) for tag, _ in pairs], np.arange(len(words))
        scores = tagger.scores(words, BEAM)
        forced = np.where(np.eye(n_tags, dtype=bool)[codes], scores, -np.inf)
        best, ours = (best_paths(chain, emission, Observations.of(x, emission))[0] for x in (scores, forced))
        assert ours == pytest.approx(best, abs=1e-9)
        probs = posteriors(chain, emission, Observations.of(tagger.scores(words, CONFIDENCE_BEAM), emission))[1]
        expected = probs.reshape(len(words), -1, n_tags).sum(axis=1)[steps, codes]
        assert [prob for _, prob in pairs] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    "name, split, least", [("en_ewt", "train", 0.94), ("pt_bosque", "train", 0.955), ("es_gsd", "dev", 0.93)]
)
def test_treebank_accuracy(data, name, split, least):
    tagger = train_files(data / f"tagging/{name}-ud-{split}.conllu.gz")
    result = evaluate(tagger, read_tagged(data / f"tagging/{name}-ud-test.conllu.gz"))
    assert result.accuracy >= least and result.unseen_accuracy > 0.75


def test_stored_taggers_keep_working(pets, tmp_path):
    pets.save(tmp_path / "tagger.json")
    assert hm.load(tmp_path / "tagger.json") == pets
    stored = hm.load(Path(__file__).parents[2] / "samples/tagging-version-1.json")
    # Any change to a hash or a template would change these scores.
    assert stored.scores(["A", "fox", "sits"], 20).tolist() == [
        [0.0, -4.25, -5.125],
        [-2.4375, 0.0, -3.0625],
        [-4.8125, -3.5, 0.0],
    ]
    with pytest.raises(hm.ModelError, match="trigrams"):
        pets.replace(trigrams=[[0, 0, 9, 1]])


@pytest.mark.parametrize("words", ["a cat", ["a", ""], ["a", None], ["a\0b"], [("a", "D")]])
def test_bad_words_are_refused(pets, words):
    with pytest.raises(hm.DataError):
        pets.tag(words)


@given(st.text(st.characters(exclude_characters="\0"), max_size=60))
def test_splitting_loses_no_character(pets, text):
    tokens = [token.text for sentence in pets.tokenizer.split(text) for token in sentence]
    assert "".join(tokens) == "".join(unicodedata.normalize("NFC", text).split())


@given(st.lists(st.lists(st.text("ab #_-.é", min_size=1), min_size=1, max_size=4), max_size=4))
def test_conllu_is_written_as_it_was_read(sentences):
    text = "".join("".join(f"{k}\t{w}" + "\t_" * 8 + "\n" for k, w in enumerate(s, 1)) + "\n" for s in sentences)
    parsed = list(conllu.parse(text.splitlines(keepends=True), "file"))
    assert [sentence.forms for sentence in parsed] == sentences and "".join(map(str, parsed)) == text


@pytest.mark.parametrize(
    "content",
    ["a/D cat/N runs/V\n\na/D dog/N sits/V", 'word\ttag\na\tD\n"cat"\t"N"\nruns\tV \n\t\n\na\tD\r\ndog\tN\nsits\tV'],
)
def test_word_and_tag_lists(tmp_path, content):
    (tmp_path / "list").write_text(content)
    assert read_tagged(tmp_path / "list") == PETS


def test_a_title_is_not_a_tagged_word(tmp_path):
    (tmp_path / "list").write_text("My corpus\na\tD\n")
    with pytest.raises(hm.FormatError, match=r"line 1: .* parted by a tab"):
        read_tagged(tmp_path / "list")


def test_commands(run):
    Path("train").write_text(TREEBANK, encoding="utf-8")
    Path("bare").write_text(TREEBANK.replace("ADP", "_").replace("NOUN", "X"), encoding="utf-8")
    Path("text").write_text("Del cafe\u0301", encoding="utf-8")
    assert run("tag", "train", "train", "-o", "model", "--json").json["words"] == 3
    assert run("tag", "run", "model", "bare").out == TREEBANK
    assert "C=D|Confidence=" in run("tag", "run", "model", "bare", "--confidence").out
    (sentence,) = conllu.parse(run("tag", "run", "model", "text").out.splitlines(keepends=True), "output")
    assert [(word[1], word[3]) for word in sentence.words] == [("De", "ADP"), ("el", "DET"), ("café", "NOUN")]
    assert run("tag", "evaluate", "model", "train", "--json").json["accuracy"] == 1
    assert "bare, line 3: 'de' has no UPOS" in run("tag", "train", "bare", "-o", "other").err
    Path("broken").write_text(TREEBANK.replace("3\t", "4\t"), encoding="utf-8")
    outcome = run("tag", "run", "model", "broken", "-o", "out")
    assert outcome.status == 2 and "line 6" in outcome.err and not Path("out").exists()


def test_words_with_no_xpos_are_only_context(run):
    Path("train").write_text(TREEBANK, encoding="utf-8")
    outcome = run("tag", "train", "train", "--column", "xpos", "-o", "model", "--json")
    assert outcome.json["tags"] == ["x"] and "It has 2" in outcome.err
    assert run("tag", "evaluate", "model", "train", "--json").json["words"] == 1
    assert "span_f1" not in run("tag", "evaluate", "model", "train", "--json").json


@pytest.mark.parametrize("trained_on", [0, 1])
def test_typeset_marks_are_read_as_typed(trained_on):
    texts = ['" do n\'t " ... go', "\u201c do n\u2019t \u201d \u2026 go"]
    tagger = train([list(zip(texts[trained_on].split(), "QVNQPV"))], contractions={"don't": ["do", "n't"]})
    assert np.array_equal(*(tagger.scores(text.split(), 20) for text in texts))
    assert tagger.tag_text("Don\u2019t go") == [[("Do", "V"), ("n\u2019t", "N"), ("go", "V")]]


@pytest.mark.parametrize("separator", ["\t", " "])
def test_columns_of_words_and_tags_are_not_read_as_prose(pets, run, tmp_path, separator):
    words = ["A", "fox", "sits"]
    rows = [separator.join(pair) for pair in zip(words, pets.tag(words))]
    (tmp_path / "c.txt").write_text("\n".join([*rows, "", *rows, ""]))
    pets.save("pets.json")
    lines = run("tag", "run", "pets.json", "c.txt").out.splitlines()
    assert [line.split(separator) for line in lines[:3]] == [[w, tag, tag] for w, tag in zip(words, pets.tag(words))]
    (tmp_path / "d.txt").write_text("1\tA fox sits\n2\tA fox sits\n3\tA fox sits\n")
    assert run("tag", "run", "pets.json", "d.txt").out.startswith("# sent_id")
