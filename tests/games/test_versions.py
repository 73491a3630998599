"""A newer version of an estimator serves new jobs, and leaves stored ones as they were."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from jinja2 import Environment, PackageLoader

from apportion import Catalog, RequestError
from apportion.errors import NotInstalled
from apportion.explain import run
from apportion.games.aggregators import ShapleyAggregator
from apportion.games.estimator import Estimate, Evidence, Round, Task
from apportion.games.ledger import Ledger
from apportion.games.registry import estimators, find, versions
from apportion.games.toolbox.subsets import all_coalitions
from apportion.stored import restore_plan
from apportion.verification import recompute
from apportion_store.archive.verification import verify_job
from apportion_store.core import open_store
from apportion_store.settings import ServiceSettings
from tests.engine.builders import plan, table
from tests.games.known_games import spiky_game
from tests.service.harness import run_command
from tests.store.steps import accept, admin, work

FIRST_RELEASE = Path(__file__).parents[1] / "fixtures" / "0.1.0"
VERIFY = ("verify", FIRST_RELEASE / "bundle.zip", "--key", FIRST_RELEASE / "signing.pub")


def planned(**settings):
    return plan(table(spiky_game(all_coalitions(8)).tolist(), **settings))


def planned_again(first, **changes):
    stored = first.summary().model_copy(update=changes)
    return restore_plan(first.request.snapshot.model_dump(exclude_none=True), stored, Catalog())


@pytest.fixture
def upgrade(monkeypatch):
    """Gives every estimator a newer version, whose values are all 7."""

    def upgrade():
        for one in estimators().values():
            newer = replace(
                one, version=one.version + 1, conclude=lambda task, _: Estimate(np.full(task.n, 7.0))
            )
            monkeypatch.setitem(versions(), (newer.name, newer.version), newer)

    return upgrade


@pytest.mark.parametrize("estimator", ["auto", "kernel"])
@pytest.mark.parametrize("evaluations", [40, 256])
def test_a_job_keeps_its_version_through_an_upgrade(upgrade, estimator, evaluations):
    settings, lines = {"estimator": estimator, "budget": {"evaluations": evaluations}}, []
    first = planned(**settings)
    result = run(first, Ledger(sink=lambda new, _: lines.extend(new)))
    upgrade()
    assert run(planned(**settings), Ledger()).values == [7] * 8
    assert planned(**settings).summary().estimator_version == first.summary().estimator_version + 1
    for done in (0, 2):
        assert run(planned_again(first), Ledger(lines[:done])).intervals == result.intervals
    assert not recompute(first.summary(), Ledger(lines), result)


def test_a_plan_from_before_versions_were_pinned_gets_the_first(upgrade):
    first = planned()
    upgrade()
    assert planned_again(first, estimator_version=None).estimator.version == 1


def test_a_job_keeps_its_estimator_where_auto_would_now_choose_another():
    assert planned_again(planned(), estimator="surrogate_regression").estimator.name == "surrogate_regression"


def test_a_job_whose_version_is_missing_is_refused():
    with pytest.raises(RequestError, match="version 99 of the estimator surrogate is not installed"):
        planned_again(planned(), estimator_version=99)
    with pytest.raises(NotInstalled, match="version 1 of the estimator plugin"):
        find("plugin", None)


def test_the_first_releases_bundle_verifies_after_an_upgrade(upgrade):
    upgrade()
    code, printed = run_command(*VERIFY)
    assert (code, "values follow from the ledger" in printed) == (0, True)


def test_a_missing_version_is_not_called_wrong(monkeypatch):
    monkeypatch.setattr("apportion.games.registry.versions", dict)
    code, printed = run_command(*VERIFY)
    assert code == 3
    assert printed.startswith("CANNOT CHECK: result.json: version 1 of the estimator")


def test_nor_does_the_service_call_it_wrong(tmp_path, monkeypatch):
    store = open_store(ServiceSettings(data_dir=tmp_path))
    job = work(store, accept(store, admin(store)))
    monkeypatch.setattr("apportion.games.registry.versions", dict)
    report = verify_job(store, job)
    store.database.engine.dispose()
    assert (report.verified, report.digests, report.values) == (False, "passed", "unavailable")
    templates = Environment(loader=PackageLoader("apportion_app.dashboard"), autoescape=True)
    page = templates.get_template("job/verification.html").render(verification=report)
    assert "could not be checked" in page
    assert "failed" not in page.lower()


def test_the_first_version_widens_a_noisy_full_table_as_it_did():
    evidence = Evidence(3.0, (Round(all_coalitions(2), {}, np.arange(4.0)),), repeats=(2.0, 3.0, 4.0))
    estimate = find("exact", 1).conclude(Task(2, 4, ShapleyAggregator()), evidence)
    assert estimate.standard_errors == pytest.approx([1, 1])
    assert estimate.intervals[0] == pytest.approx([1 - 4.302653, 1 + 4.302653])
