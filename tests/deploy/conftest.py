import pytest

from harness.lab import open_lab
from harness.shared import Shared
from harness.watched import Watched


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: ("last" in item.keywords) - ("first" in item.keywords))


@pytest.fixture
def lab(tmp_path):
    with open_lab(tmp_path) as lab:
        yield lab


@pytest.fixture(scope="session")
def watched(tmp_path_factory):
    with open_lab(tmp_path_factory.mktemp("watched")) as lab:
        watched = Watched(lab)
        yield watched
    watched.load.result()


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    with open_lab(tmp_path_factory.mktemp("shared")) as lab:
        yield Shared(lab)
