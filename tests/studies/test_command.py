"""`apportion explain logs.jsonl`."""

import csv
import json

import pytest
from typer.testing import CliRunner

from apportion import BackendError, RequestError
from apportion.studies import check_plans
from apportion_app.cli import cli
from apportion_app.commands.saved_work import SavedWork
from apportion_store.errors import SetupError
from tests.studies.shop import SYSTEM, TWINS, USELESS, WordModel, logs

QUICK = {"config": {"explanation": {"estimator": "antithetic", "budget": {"per_player": 2}}}}


def saved(path, snapshots):
    path.write_text("".join(json.dumps(one) + "\n" for one in [QUICK, *snapshots]))
    return str(path)


def explain(*arguments, **options):
    return CliRunner().invoke(cli, ["explain", *map(str, arguments)], env={"COLUMNS": "120"}, **options)


@pytest.fixture
def scored(monkeypatch):
    """Every prompt scored, one a chunk. `stop` may raise before one."""
    score, seen = WordModel.score, type("Seen", (list,), {"stop": staticmethod(lambda prompt: None)})()

    def one_by_one(self, prompts, answers, reference=None):
        for row, scores in next(score(self, prompts, answers)):
            seen.stop(prompts[row])
            seen.append(prompts[row])
            yield [(row, scores)]

    monkeypatch.setattr(WordModel, "score", one_by_one)
    return seen


def test_a_study_is_shown_and_written_as_csv_with_its_text_as_text(tmp_path):
    file = saved(tmp_path / "logs.jsonl", logs(9, [*SYSTEM, "=[bold]1 \x1b[2J."]))
    shown = explain(file, "--csv", tmp_path / "out.csv").stdout
    listed = shown.partition("Safe to cut together")[2].partition("Scored without them, 9 conversations")[0]
    assert all(text in listed for text in [*USELESS, TWINS[1], r"=[bold]1 \x1b[2J."])
    assert f"stands in for another: {TWINS[0]}" in shown
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines()))
    assert {row["text"][:3] for row in rows if row["safe_to_cut"] == "True"} == {"Our", "Fer", "Exp", "'=["}


def test_an_interrupted_study_goes_on_and_pays_for_nothing_twice(tmp_path, scored):
    file = saved(tmp_path / "logs.jsonl", logs(9))
    whole = explain("-", "--json", input=(tmp_path / "logs.jsonl").read_bytes()).stdout
    needed = len(scored)

    def interrupt(prompt):
        if len(scored) == limit:
            raise KeyboardInterrupt

    scored.clear()
    scored.stop = interrupt
    for limit in (30, needed - 5):  # noqa: B007
        assert "The same command goes on" in explain(file, "--json").stderr
    limit = None
    assert explain(file, "--json").stdout == whole
    assert len(scored) == needed


def test_a_member_that_fails_is_named_and_tried_again_by_the_next_run(tmp_path, scored):
    def refuse(prompt):
        if "case 2" in prompt.messages[-1].content:
            raise BackendError("the server is down")

    file, scored.stop = saved(tmp_path / "logs.jsonl", logs(6)), refuse
    ended = explain(file, "--json")
    assert (ended.exit_code, json.loads(ended.stdout)["conversations"]) == (0, 5)
    assert "line 4 failed: the server is down" in ended.stderr
    del scored.stop
    assert json.loads(explain(file, "--json").stdout)["conversations"] == 6


def test_a_check_that_cannot_be_planned_does_not_cost_the_summary(tmp_path, monkeypatch):
    def refuse(*_):
        raise RequestError("config.explanation.budget", "over the limit")

    monkeypatch.setattr(check_plans, "make_plan", refuse)
    summary = json.loads(explain(saved(tmp_path / "logs.jsonl", logs(8)), "--json").stdout)
    assert (summary["conversations"], summary["cut"]["status"]) == (8, "failed")


def test_a_bad_line_is_refused_before_anything_runs(tmp_path, scored):
    ended = explain(saved(tmp_path / "logs.jsonl", [*logs(6), {"messages": []}]))
    assert (ended.exit_code, scored) == (2, [])
    assert "error: line 8: snapshot" in ended.stderr
    assert [one.name for one in tmp_path.iterdir()] == ["logs.jsonl"]


def test_a_study_is_compared_with_an_earlier_one(tmp_path):
    before = saved(tmp_path / "before.jsonl", logs(6))
    after = saved(tmp_path / "after.jsonl", logs(6, SYSTEM[1:]))
    first_row = explain(after, "--against", before).stdout.splitlines()[2]
    assert (first_row.split()[:3], first_row.split()[-1]) == (SYSTEM[0].split(), "absent")
    same = json.loads(explain(before, "--against", before, "--json").stdout)
    assert {one["difference"] for one in same["players"]} == {0}


def test_two_runs_never_share_a_file_of_work(tmp_path):
    file, other = saved(tmp_path / "logs.jsonl", logs(6)), SavedWork(tmp_path / "logs.jsonl.work")
    explain(file)
    other._database.execute("SELECT * FROM results")
    with pytest.raises(SetupError, match="database is locked"):
        explain(file, catch_exceptions=False)
    other.close()
