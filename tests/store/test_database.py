"""Which errors count as an outage, and how a PostgreSQL URL is read."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import select, text
from sqlalchemy.exc import DBAPIError

from apportion_store.core import open_store
from apportion_store.database.postgresql import PostgreSQL, parse_url
from apportion_store.errors import SetupError, Unavailable
from apportion_store.settings import ServiceSettings
from apportion_store.tables import tenants
from tests.store.steps import accept, admin, work


@pytest.mark.parametrize(
    "statement", ["SELEC 1", "SELECT * FROM nowhere", "INSERT INTO tenants (name) VALUES ('default')"]
)
def test_a_wrong_statement_is_no_outage_and_its_transaction_is_undone(store, statement):
    admin(store)

    def write():
        with store.database.write() as connection:
            connection.execute(tenants.insert().values(name="undone"))
            connection.execute(text(statement))

    with pytest.raises(DBAPIError):
        write()
    with store.database.read() as connection:
        named = select(tenants.c.name).where(tenants.c.name.in_(["default", "undone"]))
        assert connection.scalars(named).all() == ["default"]


def test_a_database_that_takes_no_writes_is_an_outage_with_its_code(store):
    setting, code = {
        "sqlite": ("PRAGMA query_only = ON", "SQLITE_READONLY"),
        "postgresql": ("SET TRANSACTION READ ONLY", "25006"),
    }[store.database.engine.name]

    def write():
        with store.database.write() as connection:
            connection.execute(text(setting))
            connection.execute(tenants.insert().values(name="new"))

    with pytest.raises(Unavailable) as raised:
        write()
    assert raised.value.cause == code


@pytest.mark.parametrize(
    ("url", "parts"),
    [
        (
            "postgres://me:a/b#c%40@db/name",
            {"user": "me", "password": "a/b#c@", "host": "db", "dbname": "name"},
        ),
        ("postgresql://me:pw@a:1,[::1],c:3/name", {"host": "a,::1,c", "port": "1,5432,3", "password": "pw"}),
        ("postgresql://me@server:pw@[::1]/name", {"user": "me@server", "password": "pw", "host": "::1"}),
        ("postgresql://a,b/name", {"host": "a,b", "port": "5432,5432", "target_session_attrs": "read-write"}),
        ("postgresql+psycopg://me@/name?host=a:1&host=b:2", {"host": "a,b", "port": "1,2"}),
        ("postgresql://db:6432/name?connect_timeout=30", {"port": "6432", "connect_timeout": "30"}),
    ],
)
def test_a_url_reaches_the_driver_as_written(url, parts):
    parsed = parse_url(url)
    _, given = parsed.get_dialect()().create_connect_args(parsed)
    assert {name: str(given[name]) for name in parts} == parts


@pytest.mark.parametrize("url", ["mysql://me:hunter2@db", "postgresql://me:hunter2@db:x/name"])
def test_a_wrong_url_is_named_without_its_password(url):
    with pytest.raises(SetupError, match="database_url") as raised:
        parse_url(url)
    assert "hunter2" not in str(raised.value)


def test_the_urls_search_path_and_second_host_are_used(postgresql, tmp_path):
    name = postgresql.new_database().partition("?")[0].rpartition("/")[2]
    hosts = ",".join(str(folder).replace("/", "%2F") for folder in (tmp_path, postgresql.folder))
    url = f"postgresql://postgres@{hosts}/{name}"
    settings = ServiceSettings(data_dir=tmp_path, database_url=f"{url}?options=-csearch_path=own")
    with pytest.raises(SetupError, match="no schema"):
        open_store(settings)
    postgresql.execute(url, "CREATE SCHEMA own")
    store = open_store(settings)
    assert work(store, accept(store, admin(store))).status == "succeeded"
    assert postgresql.execute(url, "SELECT schemaname FROM pg_tables WHERE tablename = 'jobs'") == "own"
    store.database.engine.dispose()


@pytest.mark.skipif(not shutil.which("pgbouncer"), reason="pgbouncer is not on PATH")
def test_jobs_run_through_pgbouncer_in_transaction_mode(postgresql, tmp_path):
    with postgresql.pooled(postgresql.new_database()) as url, ThreadPoolExecutor(4) as pool:
        store = open_store(ServiceSettings(data_dir=tmp_path, database_url=url))
        caller = admin(store)
        ended = pool.map(lambda _: work(store, accept(store, caller)), range(12))
        assert {job.status for job in ended} == {"succeeded"}
        store.database.engine.dispose()


def test_a_write_has_its_limits_and_the_session_keeps_none(postgresql):
    database, limit = PostgreSQL(parse_url(postgresql.new_database())), text("SHOW lock_timeout")
    with database.write() as connection:
        assert connection.scalar(limit) == "10s"
    with database.read() as connection:
        for _ in range(8):
            assert connection.scalar(limit) == "0"
            assert connection.scalar(text("SELECT count(*) FROM pg_prepared_statements")) == 0
    database.engine.dispose()
