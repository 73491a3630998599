"""A stored job means what it meant, whatever splitter, reader and estimator new jobs get."""

import gzip
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sqlalchemy import select

from apportion import BackendError, RequestError
from apportion.errors import NotInstalled
from apportion.explain import run
from apportion.games.estimator import Estimate
from apportion.games.ledger import Ledger
from apportion.games.registry import estimators, versions
from apportion.reanalysis import derive
from apportion.schema.result import PlanSummary, Result
from apportion.stored import restore_plan
from apportion.verification import recompute, replay
from apportion_store import tables
from apportion_store.archive.verification import verify_job
from apportion_store.core import open_store
from apportion_store.jobs import job_by_number, read_ledger, read_part, split_lines
from apportion_store.plans import stored_plan
from apportion_store.queue.attempts import seize
from apportion_store.settings import ServiceSettings
from tests.engine.builders import chat, table
from tests.fixtures.make_jobs import CATALOG, DOCUMENTS, JOBS, stored
from tests.store.steps import work

FIXTURES = Path(__file__).parents[1] / "fixtures"
RELEASED = {
    f"{path.parent.name}: {name}": job
    for path in sorted(FIXTURES.glob("*/jobs.json.gz"))
    for name, job in json.loads(gzip.decompress(path.read_bytes())).items()
}
each_released_job = pytest.mark.parametrize("job", RELEASED.values(), ids=list(RELEASED))
# A model's last digits depend on the processor.
DRIFT = 1e-3


def parts(job):
    return PlanSummary.model_validate_json(job["plan"]), Result.model_validate_json(job["result"])


def restored(job, **changes):
    return restore_plan(job["request"]["snapshot"], parts(job)[0].model_copy(update=changes), CATALOG)


def finished(plan, lines):
    """The result, which must verify, and the ledger."""
    lines = list(lines)
    result = run(plan, Ledger(lines, lambda new, _: lines.extend(new)))
    assert recompute(plan.summary(), Ledger(lines), result) == []
    return result, Ledger(lines)


def upgrade(monkeypatch):
    """No splitter may run any more, and new jobs get estimators whose values are all 7."""
    monkeypatch.setattr("apportion.subjects.conversation.divide", lambda *_: pytest.fail("divided again"))
    for one in estimators().values():
        newer = replace(one, version=one.version + 1, conclude=lambda task, _: Estimate(np.full(task.n, 7.0)))
        monkeypatch.setitem(versions(), (newer.name, newer.version), newer)


def texts(ledger):
    """`mock` answers with a digest of the prompt, so equal texts mean equal prompts."""
    return {key: output.get("text") for key, output in ledger.outputs.items()}


@each_released_job
def test_it_verifies_resumes_and_reanalyses_after_an_upgrade(job, monkeypatch):
    upgrade(monkeypatch)
    (summary, result), old = parts(job), Ledger(job["ledger"])
    assert recompute(summary, Ledger(job["ledger"]), result) == []

    rounds_only = [line for line in job["ledger"] if json.loads(line)["type"] == "round"]
    resumed, ledger = finished(restored(job), rounds_only)
    assert {key: ledger.payoffs[key] for key in old.payoffs} == pytest.approx(old.payoffs, abs=DRIFT)
    assert texts(ledger) == texts(old)
    assert (resumed.labels, resumed.answer) == (result.labels, result.answer)
    assert resumed.values == pytest.approx(result.values, abs=DRIFT)

    changes = {"estimand": "banzhaf"} if estimators()[summary.estimator].shares_draws else {"top_k": 1}
    child, lines = derive(restored(job), old, changes, CATALOG)
    child = restore_plan(job["request"]["snapshot"], child.summary(), CATALOG)
    derived, ledger = finished(child, lines)
    assert (derived.labels, ledger.payoffs) == (result.labels, old.payoffs)
    assert derived.values == [7] * len(result.labels)
    assert replay(child, ledger, 2) < DRIFT


def test_the_first_data_folder_verifies_resumes_and_reanalyses_after_an_upgrade(monkeypatch, tmp_path):
    upgrade(monkeypatch)
    shutil.unpack_archive(FIXTURES / "0.1.0" / "data.zip", tmp_path)
    store = open_store(ServiceSettings(data_dir=tmp_path))
    with store.database.read() as connection:
        jobs = [
            job_by_number(connection, number)
            for number in connection.scalars(select(tables.jobs.c.number)).all()
        ]
    for job in jobs:
        if not job.finished:
            if abandoned := seize(store, job.number):
                abandoned.release()
            job = work(store, job)
            assert job.status == "succeeded"
        if job.status == "succeeded" and not job.erased_at:
            assert verify_job(store, job).values == "passed"
            result = Result.model_validate_json(read_part(store, job, "result"))
            ledger = Ledger(split_lines(read_ledger(store, job)))
            derived, _ = finished(*derive(stored_plan(store, job), ledger, {"top_k": 1}, CATALOG))
            assert (derived.labels, set(derived.values)) == (result.labels, {7})
            assert 7 not in result.values


@pytest.mark.parametrize("name", ["indented JSON", "a long log"])
def test_a_job_stored_today_keeps_its_players(monkeypatch, name):
    job = stored(JOBS[name])
    upgrade(monkeypatch)
    result = parts(job)[1]
    begun, ledger = finished(restored(job), [])
    assert (begun.labels, begun.fixed, begun.values) == (result.labels, result.fixed, result.values)
    assert texts(ledger) == texts(Ledger(job["ledger"]))
    last_chunk = max(index for index, line in enumerate(job["ledger"]) if '"type":"evaluations"' in line)
    assert finished(restored(job), job["ledger"][:last_chunk])[0] == result


def test_a_job_is_refused_where_its_players_would_stand_for_other_prompts():
    job = stored(chat(DOCUMENTS, budget={"per_player": 2}))
    job["request"] = chat("Read as something else. " + DOCUMENTS)
    with pytest.raises(RequestError, match="other prompts"):
        restored(job)


def test_a_job_is_refused_where_its_outputs_would_get_other_payoffs(monkeypatch):
    job = stored(chat("a b c"))
    monkeypatch.setattr("apportion.values.overlap._terms", lambda text: [])
    plan, lines = derive(restored(job), Ledger(job["ledger"]), {"curves": True}, CATALOG)
    ledger = Ledger(lines)
    del ledger.payoffs[b"\x01"]
    with pytest.raises(BackendError, match="other payoffs"):
        run(plan, ledger)


def test_a_job_keeps_the_budget_that_it_was_given():
    job = stored(table(np.arange(256.0).tolist()))
    assert restored(job, evaluations=40).task.budget == 40


def test_a_job_from_a_later_release_is_neither_run_nor_called_wrong():
    job = stored(chat("a b"))
    summary, result = parts(job)
    with pytest.raises(RequestError, match="later release"):
        restored(job, rules=99)
    with pytest.raises(NotInstalled):
        recompute(summary.model_copy(update={"rules": 99}), Ledger(job["ledger"]), result)


def forgeries(node, path=()):
    """Yields each leaf's path and, meanwhile, changes that leaf. Of a list, only the last entry."""
    for key in list(node) if isinstance(node, dict) else range(len(node))[-1:]:
        value = node[key]
        if isinstance(value, dict | list):
            yield from forgeries(value, (*path, key))
        elif value is not None:
            node[key] = value + "!" if isinstance(value, str) else not value if value is True else value + 1
            yield (*path, key)
            node[key] = value


@pytest.mark.parametrize("name", ["a sampled table", "named spans", "a think block", "a long log"])
def test_no_field_of_a_result_can_be_wrong_and_pass(name):
    job = stored(JOBS[name])
    result, passed = json.loads(job["result"]), set()
    for path in forgeries(result):
        try:
            forged = Result.model_validate(result)
        except ValueError:
            continue
        if not recompute(parts(job)[0], Ledger(job["ledger"]), forged):
            passed.add(path[: 2 if path[0] == "groups" else 1])
    assert passed <= {("notes",), ("groups", "method")}


def test_another_machines_choice_among_tied_pairs_verifies_but_a_weaker_pair_does_not():
    payoffs = [float(index & 7 == 7) for index in range(16)]
    job = stored(table(payoffs, interactions=1))
    summary, result = parts(job)
    for pair, faults in (((1, 2), 0), ((1, 3), 1)):
        result.interactions[0].players = pair
        assert len(recompute(summary, Ledger(job["ledger"]), result)) == faults
