"""A job's steps, taken directly on a store."""

import json
import threading
from dataclasses import replace

from apportion_app.bodies import JobRequest
from apportion_app.posted import Posted
from apportion_app.spool import spool_in
from apportion_app.studying import submit_study
from apportion_app.submitting import plan_job
from apportion_store.jobs import get_job, job_by_number
from apportion_store.keys import Credential, authenticate, create_key, key_digest
from apportion_store.queue.attempts import claim
from apportion_store.queue.line import front
from apportion_store.queue.retries import Idempotency
from apportion_store.queue.submission import submit
from apportion_store.studies.records import get_study
from apportion_store.studies.tending import tend_studies
from apportion_worker.shift import Shift
from tests.service.harness import table_job

QUEUE = "mock:mock"


def admin(store, tenant="default"):
    return authenticate(store, Credential(key_digest(create_key(store, tenant, ["admin"]))))


def submission(store, caller, body=None, idempotency_key=None, **changes):
    posted = Posted(JobRequest, json.dumps(body or table_job()).encode())
    idempotency = idempotency_key and Idempotency(caller.tenant, idempotency_key, posted.content)
    return replace(plan_job(store, caller, posted), idempotency=idempotency, **changes)


def accept(store, caller, body=None, **changes):
    return submit(store, [submission(store, caller, body, **changes)])[0]


def accept_study(store, caller, body, idempotency_key=None):
    with spool_in(store.settings.data_dir) as spool:
        spool.append(json.dumps(body).encode())
        return submit_study(store, caller, spool, idempotency_key)


def reread(store, job):
    return get_job(store, job.tenant, job.id)


def work(store, job):
    """Run the job as a worker does, and return it as it then is."""
    Shift(claim(store, job.number), [], threading.Event(), step_aside=lambda: False).work()
    return reread(store, job)


def again(store, study):
    return get_study(store, study.tenant, study.id)


def next_job(store):
    with store.database.read() as connection:
        return next(
            (job_by_number(connection, one) for one in front(store.database, QUEUE, 1).values()), None
        )


def drain(store):
    while job := next_job(store):
        work(store, job)


def run_out(store, study):
    while not (study := again(store, study)).finished:
        drain(store)
        tend_studies(store)
    return study
