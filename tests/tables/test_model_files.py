"""A model file with any part replaced or removed is loaded or refused, and never gives a traceback."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hidmark as hm

SAMPLES = Path(__file__).parents[1] / "samples"
NAMES = ["hmm", "emissions", "kalman", "network", "decision-mdp", "decision-pomdp", "decision-policy"]
ODD = [None, True, -1, 0, 0.5, 10**30, 10**400, 1e308, "", "x", [], [[]], [None], [[1], [1, 2]], {}, {"kind": "hmm"}]
ODD += [{"kind": "number", "value": "nan"}, {"kind": "array", "dtype": "<f8", "shape": [-1], "data": ""}]
ODD += [{"kind": "sparse", "shape": [10**12, 10**12], "rows": [0], "columns": [0], "values": [1.0]}]


def test_a_vast_empty_matrix_is_refused_at_once(tmp_path):
    document = json.loads((SAMPLES / "hmm-version-1.json").read_text())
    (tmp_path / "model.json").write_text(json.dumps(document | {"states": ODD[-1]}))
    with pytest.raises(hm.FormatError, match="too few entries"):
        hm.load(tmp_path / "model.json")


def places(node):
    keys = node if isinstance(node, dict) else range(min(len(node), 2)) if isinstance(node, list) else ()
    for key in keys:
        yield node, key
        yield from places(node[key])


@settings(max_examples=100)
@given(st.sampled_from(NAMES), st.integers(0, 500), st.sampled_from([*ODD, ...]))
def test_a_damaged_model_is_loaded_or_refused(tmp_path, name, place, value):
    document = json.loads((SAMPLES / f"{name}-version-1.json").read_text())
    found = list(places(document))
    node, key = found[place % len(found)]
    if value is ...:
        del node[key]
    else:
        node[key] = value
    (tmp_path / "model.json").write_text(json.dumps(document))
    try:
        model = hm.load(tmp_path / "model.json")
    except hm.FormatError as error:
        assert "model.json" in str(error)
    else:
        hm.save(model, tmp_path / "again.json")
        assert type(hm.load(tmp_path / "again.json")) is type(model)
