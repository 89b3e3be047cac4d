"""Without an extra, its features say how to install it."""

import subprocess
import sys

import pytest

MAIN = "from hidmark.cli import main; main({!r}.split())"


@pytest.mark.parametrize(
    ("package", "extra", "code"),
    [
        ("torch", "torch", "import hidmark.torch"),
        ("sklearn", "sklearn", "from hidmark.hmmlearn import hmm"),
        ("sklearn", "sklearn", "import hidmark.analysis.classifier"),
        ("soundfile", "speech", "from hidmark.apps.speech import read_audio; read_audio('a.txt')"),
        ("torch", "pretrained", MAIN.format("speech recognize hf:a/b a.txt")),
        ("Bio", "bio", MAIN.format("profile phmmer --mx PAM30 a.txt a.txt")),
        ("distributed", "dask", MAIN.format("fit a.txt --states 2 --scheduler tcp://127.0.0.1:1 -o a.json")),
    ],
)
def test_a_missing_extra_is_named(tmp_path, package, extra, code):
    (tmp_path / "a.txt").write_text(">a\nMKVLEEW\n")
    without = f"import sys; sys.modules[{package!r}] = None; {code}"
    errors = subprocess.run([sys.executable, "-c", without], cwd=tmp_path, capture_output=True, text=True).stderr
    assert errors.endswith(f'pip install ".[{extra}]"\n')
    assert "main(" not in code or errors.count("\n") == 1
