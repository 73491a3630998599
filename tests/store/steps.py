"""A job's steps, taken directly on a store."""

import json
import threading
from dataclasses import replace

from app.submitting import plan_job
from store.jobs import get_job
from store.keys import authenticate, create_key, key_digest
from store.queue.attempts import claim
from store.queue.submission import submit
from tests.service.harness import table_job
from worker.turn import Turn


def admin(store, tenant="default"):
    return authenticate(store, key_digest(create_key(store, tenant, ["admin"])))


def submission(store, caller, body=None, **changes):
    return replace(plan_job(store, caller, json.dumps(body or table_job()).encode()), **changes)


def accept(store, caller, body=None, **changes):
    return submit(store, [submission(store, caller, body, **changes)])[0]


def reread(store, job):
    return get_job(store, job.tenant, job.id)


def work(store, job):
    """Run the job as a worker does, and return it as it then is."""
    Turn(claim(store, job.number), [], threading.Event()).take()
    return reread(store, job)
