"""The database of 0.1.0 is migrated whole, on SQLite and PostgreSQL."""

import shutil
from pathlib import Path

import pytest
import sqlalchemy as sql

from apportion_app.views import view
from apportion_store.archive.search import Filter, search
from apportion_store.archive.verification import verify_job
from apportion_store.core import open_store
from apportion_store.database.postgresql import PostgreSQL, parse_url
from apportion_store.migrations import migrate
from apportion_store.settings import ServiceSettings
from tests.store.steps import accept, admin, work

FIRST = Path(__file__).parents[1] / "fixtures" / "0.1.0" / "data.zip"


def copy_to_postgresql(source, url):
    """As 0.1.0 would have left it there."""
    migrate(database := PostgreSQL(parse_url(url)), "0001")
    with database.write() as target:
        (first := sql.MetaData()).reflect(target)
        for name, table in first.tables.items():
            columns = [column for column in table.c if not column.computed]
            if name != "alembic_version" and (rows := source.execute(sql.select(*columns)).mappings().all()):
                target.execute(table.insert(), rows)
        for name in ("job_secrets", "access_log"):
            target.exec_driver_sql(f"SELECT setval('{name}_number_seq', max(number)) FROM {name}")
    database.engine.dispose()


@pytest.mark.parametrize("where", ["sqlite", "postgresql", "postgresql, with a search_path that it ignored"])
def test_every_job_is_still_there_and_verifies(where, request, tmp_path):
    shutil.unpack_archive(FIRST, tmp_path)
    url = None
    with sql.create_engine(f"sqlite:///{tmp_path}/apportion.db", poolclass=sql.NullPool).begin() as first:
        # As erasure left a caller's own name for the model.
        first.exec_driver_sql("UPDATE jobs SET model = 'mock:of Ann' WHERE erased_at IS NOT NULL")
        ids = first.exec_driver_sql("SELECT id FROM jobs ORDER BY id DESC").scalars().all()
        if where != "sqlite":
            copy_to_postgresql(first, url := request.getfixturevalue("postgresql").new_database())
    if "search_path" in where:
        url += "&options=-csearch_path=own"

    store = open_store(ServiceSettings(data_dir=tmp_path, database_url=url))
    jobs = search(store, "default", Filter(), limit=500).jobs
    assert [job.id for job in jobs] == ids
    assert [job.model for job in jobs if job.erased_at] == ["mock:mock"]
    [queued] = search(store, "default", Filter(metadata={"case": "queued"})).jobs
    assert view(queued._replace(evaluated=1), admin(store))["seconds_left"] is None, "nobody timed its work"
    ended = [
        job for job in jobs if (job.status != "succeeded" and job.finished) or job.erased_at or job.on_hold
    ]
    for job in [*ended, work(store, queued), work(store, accept(store, admin(store)))]:
        assert verify_job(store, job).verified, job
    store.database.engine.dispose()
