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
    server = request.getfixturevalue("postgresql") if request.param == "postgresql" else None
    url = server and server.new_database()
    store = open_store(ServiceSettings(data_dir=tmp_path / "data", database_url=url))
    yield store
    store.database.engine.dispose()
    if server:
        server.drop(url)
