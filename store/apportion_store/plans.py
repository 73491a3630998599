"""A stored job's plan, made again from its snapshot and the config that was resolved when it was accepted."""

from apportion.catalog import Catalog
from apportion.plan import Plan, make_plan
from apportion.schema.parsing import decode
from apportion.schema.request import Request
from apportion.schema.result import PlanSummary
from apportion_store.core import Store
from apportion_store.jobs import Job, read_part


def plan_again(request: bytes, summary: bytes, catalog: Catalog) -> Plan:
    stored = PlanSummary.model_validate_json(summary)
    return make_plan(Request(snapshot=decode(request)["snapshot"], config=stored.config), catalog, stored)


def stored_plan(store: Store, job: Job) -> Plan:
    return plan_again(read_part(store, job, "request"), read_part(store, job, "plan"), store.settings)
