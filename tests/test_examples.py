"""The programs in examples/ reach the values that they are there to show."""

import re
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def on_series(data, monkeypatch):
    """Run an example on the series of the same name, and return its variables."""

    def run(name):
        monkeypatch.setattr(sys, "argv", ["", str(data / "series" / f"{name}.csv")])
        return runpy.run_path(str(EXAMPLES / f"{name}.py"))

    return run


def test_elk_reach_the_published_fit(on_series, capsys):
    assert on_series("elk")["fit"].log_likelihood == pytest.approx(-1887.446, abs=1e-3)
    assert "545 of 735 positions are encamped" in capsys.readouterr().out


def test_earthquakes_have_three_regimes(on_series):
    best = on_series("earthquakes")["selection"].best
    assert (best.model.n_states, best.log_likelihood) == (3, pytest.approx(-329.4603, abs=1e-4))


def test_appliances_are_told_apart(capsys):
    runpy.run_path(EXAMPLES / "appliances.py")["main"]()
    found = re.findall(r"(\d+) W \(truly (\d+)\), right in ([\d.]+)%", capsys.readouterr().out)
    assert len(found) == 3
    assert all(abs(int(watts) / int(truth) - 1) < 0.02 and float(right) > 98 for watts, truth, right in found)


def test_the_nile_drops_in_1899(data, capsys):
    runpy.run_path(EXAMPLES / "nile.py")["main"](data / "series" / "nile.csv")
    assert "fell most in 1899" in capsys.readouterr().out
