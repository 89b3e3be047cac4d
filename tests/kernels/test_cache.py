import numpy as np
import pytest

from hidmark.kernels.simd import cache, linking
from hidmark.kernels.simd.jit import kernel


def total(x):
    return x[0] + x[1]


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-50], lambda data: data[:40] + b"?" + data[41:]]
)
def test_a_damaged_entry_is_compiled_again(damage, tmp_path, monkeypatch):
    monkeypatch.setenv("HIDMARK_CACHE", str(tmp_path))

    def hits():
        compiled = kernel(total)
        assert compiled(np.array([1.0, 2.0])) == 3
        return sum(compiled.stats.cache_hits.values())

    assert (hits(), hits()) == (0, 1)
    (entry,) = tmp_path.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert (hits(), hits()) == (0, 1)


def test_the_key_covers_imported_constants_and_the_processor(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_PACKAGE", tmp_path)
    (tmp_path / "user.py").write_text("from hidmark.helper import twice\n")
    (tmp_path / "helper.py").write_text("from hidmark import (\n    sizes,\n)\n")

    def key(constant, processor):
        (tmp_path / "sizes.py").write_text(f"WIDTH = {constant}\n")
        monkeypatch.setattr(cache, "_platform", lambda: processor)
        cache._read_source.cache_clear()
        return cache.Entry("user", cache.source_digest.__wrapped__(tmp_path / "user.py"))._path

    assert key(8, "a") == key(8, "a")
    assert len({key(8, "a"), key(4, "a"), key(8, "b")}) == 3


def test_numba_runs_a_kernel_that_cannot_be_linked(monkeypatch):
    monkeypatch.setattr(linking, "CAN_LOAD_OBJECT_CODE", False)
    assert linking.Linked(__name__, "linked_total")(np.array([1.0, 2.0])) == 3


linked_total = linking.standalone(total)
