import pytest

from hidmark.apps import activity
from tests.apps.activity.wearer import COLUMNS, RATE, table


@pytest.fixture(scope="session")
def trained():
    return activity.train(table([0, 1]), "label", rate=RATE, columns=COLUMNS, by="session", time="time")
