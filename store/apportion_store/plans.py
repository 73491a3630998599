"""A stored job's plan, made again from its snapshot and the plan with which it was accepted."""

from apportion.catalog import Catalog
from apportion.plan import Plan
from apportion.schema.request import posted_snapshot
from apportion.schema.result import PlanSummary
from apportion.stored import restore_plan
from apportion_store.core import Store
from apportion_store.jobs import Job, read_part


def plan_again(request: bytes, summary: bytes, catalog: Catalog) -> Plan:
    return restore_plan(posted_snapshot(request), PlanSummary.model_validate_json(summary), catalog)


def stored_plan(store: Store, job: Job) -> Plan:
    return plan_again(read_part(store, job, "request"), read_part(store, job, "plan"), store.settings)
