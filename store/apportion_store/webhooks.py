"""Standard Webhooks. A delivery is committed with the final state, and deleted once it is accepted."""

import json
import logging
import os
import time
from datetime import UTC, datetime
from http import HTTPStatus
from typing import NamedTuple

import httpx
from sqlalchemy import Connection, select
from standardwebhooks.webhooks import EmptyWebhookSecretError, Webhook

from apportion.backends.server_errors import requested_wait
from apportion_store.core import Store
from apportion_store.errors import SetupError
from apportion_store.jobs import Job
from apportion_store.studies.records import Study
from apportion_store.tables import deliveries
from apportion_store.times import timestamp

log = logging.getLogger("apportion")

TIMEOUT_SECONDS = 10
RETRY_SECONDS = (1, 2, 5, 10, 30, 60, 300, 1800, 7200, 18_000, 36_000, 86_400, 86_400)


def schedule(connection: Connection, ended: Job | Study) -> None:
    if ended.webhook:
        kind = "study" if isinstance(ended, Study) else "job"
        data = {"id": ended.id, "status": ended.status, "error_code": ended.error_code}
        event = {"type": f"{kind}.{ended.status}", "timestamp": timestamp(ended.finished_at), "data": data}
        delivery = {
            "job_id": ended.id,
            "webhook": ended.webhook,
            "body": json.dumps(event),
            "due_at": time.time(),
        }
        connection.execute(deliveries.insert(), delivery)


class _Failure(NamedTuple):
    cause: str
    gone: bool = False
    """The receiver wants no further try."""
    wait: float = 0
    """How long it asks to be left alone."""


class Courier:
    """Delivers to one declared endpoint, so that a slow endpoint delays no other."""

    def __init__(self, store: Store, name: str) -> None:
        self._store, self._name = store, name
        endpoint = store.settings.webhooks[name]
        self._url = str(endpoint.url)
        try:
            self._signer = Webhook(os.environ[endpoint.secret_env])
        except (KeyError, ValueError, EmptyWebhookSecretError):
            raise SetupError(
                f"set {endpoint.secret_env} to the secret of webhook {name}: whsec_ and 32 bytes in base64"
            ) from None
        self._quiet_until = 0.0
        self._client = httpx.Client(timeout=TIMEOUT_SECONDS, follow_redirects=False)

    def deliver_due(self) -> None:
        due = select(deliveries.c.job_id, deliveries.c.body, deliveries.c.tries).where(
            deliveries.c.webhook == self._name, deliveries.c.due_at <= time.time()
        )
        with self._store.database.read() as connection:
            rows = connection.execute(due.order_by(deliveries.c.due_at).limit(500)).all()
        for job_id, body, tries in rows:
            if time.time() < self._quiet_until:
                return
            self._try(job_id, body, tries)

    def _try(self, job_id: str, body: str, tries: int) -> None:
        this = deliveries.c.job_id == job_id
        with self._store.database.write() as connection:
            untouched = deliveries.update().where(this, deliveries.c.tries == tries)
            if not connection.execute(
                untouched.values(tries=tries + 1, due_at=time.time() + TIMEOUT_SECONDS)
            ).rowcount:
                return
        failure = self._post(job_id, body)
        again = failure and not failure.gone and tries < len(RETRY_SECONDS)
        self._quiet_until = time.time() + (failure.wait if failure else 0)
        with self._store.database.write() as connection:
            if again:
                due_at = max(time.time() + RETRY_SECONDS[tries], self._quiet_until)
                connection.execute(deliveries.update().where(this).values(due_at=due_at))
            else:
                connection.execute(deliveries.delete().where(this))
        if failure:
            message = "a webhook failed" if again else "a webhook failed for the last time"
            log.warning(message, extra={"job_id": job_id, "webhook": self._name, "cause": failure.cause})

    def _post(self, job_id: str, body: str) -> _Failure | None:
        now, message_id = datetime.now(UTC), f"msg_{job_id}"
        headers = {
            "content-type": "application/json",
            "webhook-id": message_id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer.sign(message_id, now, body),
        }
        try:
            with self._client.stream("POST", self._url, content=body, headers=headers) as response:
                if response.is_success:
                    return None
                wait = min(requested_wait(response.headers) or 0, RETRY_SECONDS[-1])
                return _Failure(f"HTTP {response.status_code}", response.status_code == HTTPStatus.GONE, wait)
        except httpx.HTTPError as error:
            return _Failure(type(error).__name__)
