import json
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hidmark as hm
from hidmark.io import model_file

HALVES = [[0.5, 0.5], [0.25, 0.75]]
EMISSIONS = [
    hm.Categorical(HALVES, ["é", 3]),
    hm.Gaussian([0.1, 1 / 3], [1e-300, 1e300]),
    hm.Gaussian(HALVES, [1, 2]),
    hm.Gaussian(HALVES, covariances=[[2, 1], [1, 2]]),
    hm.GaussianMixture(HALVES, np.arange(8).reshape(2, 2, 2), covariances=[np.eye(2)] * 2),
    hm.Poisson([0, 2.5]),
    hm.LogDensity(2),
    hm.GLM(
        [0, 1], [[1, 2, 3]] * 2, "gamma", shapes=2, design=hm.Design("kind", {"kind": ["a", 3]}, "day"), response="y"
    ),
    hm.Mixed({"kind": hm.Poisson([1, 2]), "b": hm.Categorical(HALVES)}),
    hm.Categorical(np.random.default_rng(0).dirichlet(np.ones(6000), 2)),
]
SAMPLE = Path(__file__).parent / "samples" / "hmm-version-1.json"


@pytest.mark.parametrize("name", ["model.json", "model.json.gz"])
@pytest.mark.parametrize("emission", EMISSIONS)
def test_models_come_back_exactly(emission, name, tmp_path):
    model = hm.HMM([0.3, 0.7], hm.cyclic(2, sparse=True) / 2, emission, ["a", 1], [0.5, 0.5], by="id", time="t")
    model.save(tmp_path / name)
    assert hm.load(tmp_path / name) == model


def test_format_version_1_opens_whole():
    model = hm.load(SAMPLE)
    assert json.loads(SAMPLE.read_text()) == {"format": "hidmark", "version": 1, **model_file.to_plain(model)}
    assert model.emission["sales"].means.tolist() == [10, 20]
    assert model.transitions.toarray().tolist() == [[0.75, 0.25], [0, 0.5]]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 99', "version 99"),
        ('"poisson"', '"os.system"', "kind 'os.system' is unknown"),
        ('"rates"', '"rate"', "'rate'"),
        ('"start": [1.0', '"start": [2.0', "start sums to 2"),
        ('"hidmark"', '"other"', "not a hidmark model"),
        ("}", "", "valid JSON"),
    ],
)
def test_damaged_files(old, new, message, tmp_path):
    (tmp_path / "model.json").write_text(SAMPLE.read_text().replace(old, new))
    with pytest.raises(hm.FormatError, match=message):
        hm.load(tmp_path / "model.json")


JUNK = st.recursive(
    st.none() | st.integers(-3, 3) | st.floats(-2, 2) | st.text(max_size=2),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["kind", "items", "shape"]), inner),
    max_leaves=6,
)


@given(st.sampled_from(["start", "transitions", "emission", "states", "end", "columns", "kind", "by"]), JUNK)
def test_any_edit_gives_a_working_model_or_a_format_error(tmp_path, field, junk):
    (tmp_path / "model.json").write_text(json.dumps({**json.loads(SAMPLE.read_text()), field: junk}))
    try:
        model = hm.load(tmp_path / "model.json")
    except hm.FormatError:
        return
    assert len(model.sample(1, seed=0).to_dict()["state"]) == 1


def test_a_full_disk_leaves_the_earlier_file_whole(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "model.json").write_text("earlier")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        hm.load(SAMPLE).save(tmp_path / "model.json")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("model.json", "earlier")]
