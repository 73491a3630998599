import pytest

from apportion_store.core import open_store
from apportion_store.settings import ServiceSettings
from tests.service.harness import PostgreSQL


@pytest.fixture(scope="session")
def postgresql():
    server = PostgreSQL()
    if not server.programs:
        pytest.fail("PostgreSQL is not installed; `make test` installs it")
    with server.running():
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def store(request, tmp_path):
    url = request.getfixturevalue("postgresql").new_database() if request.param == "postgresql" else None
    store = open_store(ServiceSettings(data_dir=tmp_path / "data", database_url=url))
    yield store
    store.database.engine.dispose()
