import pytest

import hidmark as hm
from hidmark.io.tables import ReadOptions, parts, pieces, read_table


@pytest.fixture
def cells(tmp_path):
    """Read a file's text, or a path, and give its columns' names and its rows."""

    def read(source, **options):
        if isinstance(source, str):
            (tmp_path / "table.csv").write_bytes(source.encode(options.get("encoding", "utf-8")))
            source = tmp_path / "table.csv"
        with read_table(source, ReadOptions(**options)) as table:
            columns = [[cell.strip() for cell in table.raw(name).tolist()] for name in table.names]
            return table.names, list(map(list, zip(*columns)))

    return read


@pytest.fixture
def in_pieces(monkeypatch):
    """Call it to make a file of a few kilobytes large, and its parts small."""

    def shrink(characters=4000, rows=150):
        monkeypatch.setattr(pieces, "LARGE_BYTES", 2000)
        monkeypatch.setattr(pieces, "PIECE_CHARACTERS", characters)
        monkeypatch.setattr(pieces, "PIECE_CELLS", 900)
        monkeypatch.setattr(parts, "PART_ROWS", rows)

    return shrink


@pytest.fixture
def model(run):
    """A model of the column x, also in model.json."""
    built = hm.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], hm.Gaussian([0, 4], [1, 1]), columns=["x"])
    built.save("model.json")
    return built
