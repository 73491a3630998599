"""Prometheus metrics. They come from SQL, so they cover every host and survive restarts."""

import time
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from sqlalchemy import Connection, func, select

from apportion_store.core import Store
from apportion_store.jobs import Job
from apportion_store.queue.line import WITHHELD
from apportion_store.tables import deliveries, jobs, line, totals

# Stored totals refer to these by position.
_BUCKETS = (0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600, float("inf"))


def count(store: Store, connection: Connection, job: Job) -> None:
    seconds = job.finished_at - job.started_at if job.finished_at and job.started_at else 0.0
    place = {
        "model": job.queue,
        "outcome": job.error_code or job.status,
        "bucket": bisect_left(_BUCKETS, seconds),
    }
    amounts = {"jobs": 1, "seconds": max(seconds, 0.0), "evaluations": job.evaluated}
    sums = {name: totals.c[name] + amount for name, amount in amounts.items()}
    insert = store.database.upsert(totals).on_conflict_do_update(index_elements=list(place), set_=sums)
    connection.execute(insert, place | amounts)


def collect(store: Store) -> Iterator[Metric]:
    models = [declaration.name for declaration in store.settings.declarations()]
    with store.database.read() as connection:
        yield from _unfinished(connection, models)
        yield from _finished(connection, models)
        pending = connection.execute(select(func.count()).select_from(deliveries)).scalar_one()
    yield GaugeMetricFamily("apportion_webhooks_pending", "Webhooks not yet delivered.", pending)


def _unfinished(connection: Connection, models: list[str]) -> Iterator[Metric]:
    oldest = func.min(jobs.c.created_at).filter(line.c.lease_until.is_(None))
    by_queue = select(line.c.queue, func.count(), func.count(line.c.lease_until), oldest)
    in_line = by_queue.join_from(line, jobs, line.c.number == jobs.c.number).group_by(line.c.queue)
    rows = connection.execute(in_line.where(line.c.lease_until.is_distinct_from(WITHHELD)))
    depth = GaugeMetricFamily("apportion_queue_depth", "Jobs waiting.", labels=["model"])
    age = GaugeMetricFamily("apportion_queue_age_seconds", "Of the oldest job waiting.", labels=["model"])
    running = GaugeMetricFamily("apportion_jobs_running", "Jobs that a worker has.", labels=["model"])
    queues = dict.fromkeys(models, (0, 0, None)) | {row[0]: row[1:] for row in rows}
    for model, (unfinished, leased, created_at) in queues.items():
        depth.add_metric([model], unfinished - leased)
        age.add_metric([model], time.time() - created_at if created_at else 0)
        running.add_metric([model], leased)
    yield from (depth, age, running)


def _finished(connection: Connection, models: list[str]) -> Iterator[Metric]:
    outcomes = Counter[tuple[str, str]]()
    sums: dict[str, Counter[str | int]] = defaultdict(Counter, {model: Counter() for model in models})
    for model, outcome, bucket, number, seconds, evaluations in connection.execute(select(totals)):
        outcomes[model, outcome] += number
        sums[model].update({bucket: number, "seconds": seconds, "evaluations": evaluations})
    ended = CounterMetricFamily("apportion_jobs", "Finished jobs.", labels=["model", "outcome"])
    for labels, number in outcomes.items():
        ended.add_metric(labels, number)
    paid = CounterMetricFamily("apportion_evaluations", "Coalitions of finished jobs.", labels=["model"])
    errors = CounterMetricFamily("apportion_backend_errors", "Jobs that a model failed.", labels=["model"])
    times = HistogramMetricFamily("apportion_job_seconds", "From first start to end.", labels=["model"])
    bounds = [*map(str, _BUCKETS[:-1]), "+Inf"]
    for model, total in sums.items():
        paid.add_metric([model], total["evaluations"])
        errors.add_metric([model], outcomes[model, "backend_error"])
        within = accumulate(total[bucket] for bucket in range(len(_BUCKETS)))
        times.add_metric([model], list(zip(bounds, within, strict=True)), total["seconds"])
    yield from (ended, paid, errors, times)
