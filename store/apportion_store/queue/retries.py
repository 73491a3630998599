"""Idempotency: the same key and the same JSON get the first job."""

from typing import NamedTuple

from sqlalchemy import Connection, select

from apportion.errors import RequestError
from apportion.schema.parsing import decode
from apportion.schema.settings import canonical
from apportion_store.core import Store
from apportion_store.jobs import Job, find_job, part_of
from apportion_store.tables import tags
from apportion_store.tags import tag


class Idempotency(NamedTuple):
    tenant: str
    key: str
    body: bytes
    """As it was posted."""
    parent_id: str | None = None

    def tags(self) -> list[bytes]:
        """A derived job does not store the body that asked for it, so it gets a tag for that too."""
        body = [tag(self.tenant, "body", self.key, canonical(decode(self.body)))] if self.parent_id else []
        return [tag(self.tenant, "idempotency", self.key), *body]


def first_job(connection: Connection, posted: Idempotency) -> Job | None:
    """None if the key is new."""
    own = posted.tags()
    tagged = connection.scalars(select(tags.c.job_id).where(tags.c.digest.in_(own))).all()
    if not tagged:
        return None
    job = find_job(connection, posted.tenant, tagged[0])
    same = len(tagged) == len(own) and job.parent_id == posted.parent_id
    if same and not job.parent_id:
        first = part_of(connection, job, "request")
        same = first == posted.body or decode(first) == decode(posted.body)
    if not same:
        raise RequestError("Idempotency-Key", "this key was used with another body; use a new key")
    return job


def get_first_job(store: Store, posted: Idempotency) -> Job | None:
    with store.database.read() as connection:
        return first_job(connection, posted)
