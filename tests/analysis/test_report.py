import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.dates import date2num
from numpy.testing import assert_allclose

import hidmark as hm
from hidmark.analysis.plots.style import COLOURS

NAME, LABEL = "<img src=x> $\\a$", "</td><script>document.title='run'</script>"
EMISSION = hm.Mixed(
    {NAME: hm.Gaussian([0, 3], [1, 1]), "sky": hm.Categorical([[0.8, 0.2], [0.3, 0.7]], ["$x^$", "雨"])}
)
MODEL = hm.HMM([0.5, 0.5], [[0.95, 0.05], [0.1, 0.9]], EMISSION, ["_calm", LABEL], by="id")
# Runs in the page's place, to report on it: the page itself allows no script.
PROBE = """<iframe src="page.html" onload="const page = this.contentDocument; document.body.innerText = JSON.stringify(
    [page.title, page.scripts.length, [...page.images].map(image => image.naturalWidth > 500),
     page.querySelector('table').rows[1].cells[0].innerText.length])"></iframe>"""


@pytest.fixture
def page(run):
    MODEL.sample(150, seed=0, sequences=2).to_frame().to_csv("data.csv", index=False)
    assert run("fit", "data.csv", "--labels", "state", "-o", "model.json", "--report", "page.html").status == 0
    return Path("page.html").read_text(encoding="utf-8")


def test_the_page_is_whole_and_names_stay_text(page, run):
    assert page.count("<img ") == page.count('src="data:image/png') == 6
    assert not re.search("<script|https?:|Not shown|No standard errors", page)
    assert "&lt;img src=x&gt;" in page
    assert run("report", "model.json", "data.csv").out.count("<img ") == 5


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_page_in_a_browser(page, tmp_path):
    Path("probe.html").write_text(PROBE)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += f" disable-sync allow-file-access-from-files dump-dom user-data-dir={tmp_path / 'profile'}"
    flags += " no-sandbox" if os.geteuid() == 0 else ""
    command = ["chromium", *(f"--{flag}" for flag in flags.split()), (tmp_path / "probe.html").as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    assert f'["Regimes in data.csv",0,[true,true,true,true,true,true],{len(LABEL)}]' in shown


def test_fitted_densities_add_up_and_long_data_is_binned():
    model = hm.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], hm.Poisson([2, 9]))
    x = model.sample(50_000, seed=0).observations
    (ax,) = hm.plot_densities(model, x).axes
    assert ax.lines[-1].get_ydata() == pytest.approx(np.bincount(x)[: len(ax.lines[-1].get_xdata())] / len(x), abs=0.01)
    assert all(
        len(path.vertices) < 10_000
        for shape in hm.plot_states(model, x).axes[0].collections
        for path in shape.get_paths()
    )


PRICES = hm.HMM([0.5, 0.5], [[0.98, 0.02], [0.02, 0.98]], hm.Gaussian([0, 0], [1e-4, 9e-4]), columns=["price"])


def cells(page, heading):
    table = page.split(f"<h2>{heading}</h2>")[1].split("</table>")[0]
    return [re.findall("<t[dh]>(.*?)</t", row) for row in table.split("<tr>")[1:]]


def test_prices_keep_their_dates_and_units_in_any_order_of_rows(tmp_path):
    returns = PRICES.sample(400, seed=0).observations.ravel().copy()
    returns[250] = -0.3
    frame = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=400), "price": 500 * np.exp(returns.cumsum())})
    frame = frame.drop(range(100, 130))
    model = PRICES.replace(time="day", step="1d", transform="log-returns")
    shuffled = frame.sample(frac=1, random_state=0)
    levels, changes = hm.plot_states(model, shuffled).axes
    days, prices = levels.lines[0].get_data()
    assert np.flatnonzero(np.isnan(prices)).tolist() == [100]  # the line stops at the hole
    assert_allclose(np.delete(days, 100), date2num(frame.day))
    assert_allclose(np.delete(prices, 100), frame.price)
    assert np.nanmin(changes.lines[0].get_ydata()) == pytest.approx(-0.3)
    hm.report(fit := model.fit(shuffled), shuffled, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert cells(page, "The most surprising rows")[1][:3] == ["2020-09-07", f"{frame.price[250]:.7g}", "-0.3"]
    row, found = next(row for row in cells(page, "Parameters") if "0 → 1" in row), hm.standard_errors(fit)
    limits = [own["transitions"][0, 1] for own in (found.lower, found.upper)]
    assert list(map(float, row[-1].split(" to "))) == [round(limit, 3) for limit in limits]


def test_each_id_has_a_panel_and_thousands_stay_small(tmp_path):
    model = PRICES.replace(by="shop")
    frame = model.sample(10, seed=0, sequences=3000).to_frame()
    figure = hm.plot_states(model, frame, ids=[7, 2999])
    assert [ax.get_title("left") for ax in figure.axes] == ["shop 7", "shop 2999"]
    assert_allclose(figure.axes[1].lines[0].get_ydata(), frame.price[-10:])
    with pytest.raises(hm.DataError, match="no sequence '3000'"):
        hm.plot_states(model, frame, ids=[3000])
    stripes = hm.plot_sequences(model, frame[:50]).axes[0].images[0].get_array()
    assert stripes[:, 100::200].ravel().tolist() == model.viterbi(frame[:50]).states.tolist()
    hm.report(model, frame, path := tmp_path / "page.html")
    assert path.stat().st_size < 1e6 and "6 of the 3,000 sequences" in path.read_text(encoding="utf-8")


def test_a_map_keeps_shapes_and_crosses_the_date_line():
    rng = np.random.default_rng(0)
    east, north = 179.9 + rng.normal(0.002, 0.003, 200).cumsum(), 60 + rng.normal(0, 0.002, 200).cumsum()
    fixes = {"lon": (east + 180) % 360 - 180, "lat": north}
    moves = hm.Mixed({"step": hm.Gamma([0.1, 0.4], [2, 2]), "angle": hm.VonMises([3, 0], [1, 1])})
    model = hm.HMM([0.5, 0.5], np.full((2, 2), 0.5), moves, track=hm.Track("lon", "lat", on_sphere=True))
    (ax,), states = hm.plot_track(model, fixes).axes, model.viterbi(fixes).states[1:]
    assert ax.get_aspect() == pytest.approx(2, rel=0.01)
    resting = next(line for line in ax.lines if line.get_color() == COLOURS[0])
    assert_allclose(resting.get_xydata(), np.column_stack([east, north])[1:][states == 0])
    with pytest.raises(hm.ModelError, match="no track"):
        hm.plot_track(PRICES, [0.1])


def test_the_report_of_a_stored_model_has_its_doubts(run):
    x = np.sin(np.arange(300) / 5) / 50
    pd.DataFrame({"price": x}).to_csv("data.csv", index=False)
    PRICES.save("model.json")
    page = run("report", "model.json", "data.csv").out
    assert re.search("<h2>Doubts</h2>.*autocorrelated.*Try --lags 16, or --transform differences, or --states 3", page)


def test_dates_are_shown_in_their_own_zone():
    stamps = pd.date_range("2024-07-01", periods=12, freq="h", tz="Europe/Paris")
    figure = hm.plot_states(PRICES.replace(time="t"), pd.DataFrame({"t": stamps, "price": np.zeros(12)}))
    figure.draw_without_rendering()
    (ax,) = figure.axes
    ticks = {label.get_text(): place for label, place in zip(ax.get_xticklabels(), ax.get_xticks())}
    assert ticks["04:00"] == pytest.approx(date2num(stamps[4]), abs=1e-6) and ax.get_xlabel() == "t (Europe/Paris)"
