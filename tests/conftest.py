import json
import os
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

from hidmark.cli import main

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

REFERENCE = Path(os.environ.get("HIDMARK_REFERENCE", Path(__file__).parents[2] / "shared")).resolve()


def pytest_configure(config):
    # Workers inherit this. They fill the cores already, so the spinning threads of BLAS and PyTorch only slow them.
    if config.getoption("numprocesses", None):
        os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def reference():
    """The folder of reference material, which is not part of the repository."""
    if not (REFERENCE / "data").is_dir():
        pytest.skip("the reference data is absent; HIDMARK_REFERENCE names its folder")
    return REFERENCE


@pytest.fixture(scope="session")
def data(reference):
    return reference / "data"


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    """Every test starts in a folder of its own, so that none writes into the checkout."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capfd):
    """Run a hidmark command in this process."""

    def command(*arguments):
        capfd.readouterr()
        try:
            main([str(argument) for argument in arguments])
            status = 0
        except SystemExit as stop:
            status = stop.code or 0
        return Outcome(status, *capfd.readouterr())

    return command
