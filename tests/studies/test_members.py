"""What a study asks of each conversation."""

import pytest

from apportion import Catalog, RequestError
from apportion.backends.declarations import ApiModel
from apportion.explain import run
from apportion.games.ledger import Ledger
from tests.engine.builders import plan
from tests.studies.shop import SYSTEM, log, logs, planned


def spent(jobs):
    return {(one.estimator.name, one.evaluations) for _, one in jobs}


def test_members_get_less_as_the_study_grows_unless_the_caller_says():
    wide = [*SYSTEM, "One more rule.", "Another rule."]
    assert spent(planned(logs(6, wide)[:5])) == {("surrogate", 128)}
    assert spent(planned(logs(10, wide))) == {("surrogate", 64)}
    assert spent(planned(logs(21, wide))) == {("antithetic", 16)}
    assert spent(planned(logs(21, wide), {"explanation": {"budget": {"evaluations": 99}}})) == {
        ("surrogate", 99)
    }
    assert spent(planned(logs(21, wide), {"explanation": {"estimand": "banzhaf"}})) == {("surrogate", 32)}


def test_where_nothing_recurs_members_are_the_jobs_that_they_would_be_alone():
    snapshots = [log(f"Why {index}?", "So.", [f"Fact {index} holds."]) for index in range(30)]
    _, member = planned(snapshots)[0]
    assert member.summary() == plan({"snapshot": snapshots[0]}).summary()


def test_a_body_gives_its_plan_again_and_holds_both_metadata():
    snapshots = [one | {"metadata": {"user": index}} for index, one in enumerate(logs(42))]
    body, member = planned(snapshots, metadata={"week": 3, "user": "any"})[41]
    assert plan(body).summary() == member.summary()
    assert body["metadata"] == {"week": 3, "user": 41}


def test_a_recurring_sentence_is_one_player_in_short_and_in_huge_conversations():
    snapshots = logs(6)
    filler = " ".join(f"Fact {number} is plain." for number in range(700))
    snapshots[1]["messages"].insert(1, {"role": "user", "content": filler})
    snapshots[2]["messages"][0]["content"] += " " + filler.replace("Fact", "Item")
    for _, member in planned(snapshots):
        assert [label.text for label in member.subject.labels[:6]] == SYSTEM
        assert len(member.subject.labels) <= 300


def test_long_prompts_keep_their_guide_and_get_fewer_passes():
    snapshots = logs(21, [f"Rule {number} says that everything must be done well." for number in range(80)])
    _, member = planned(snapshots)[0]
    alone = plan({"snapshot": snapshots[0]})
    assert member.estimator.name == "guided"
    assert member.config.explanation.budget.passes < 0.7 * alone.config.explanation.budget.passes


def test_later_members_share_system_prompts_in_blocks_whatever_else_they_hold():
    snapshots = logs(44)
    snapshots[41]["messages"].insert(1, {"role": "assistant", "content": "Welcome. Ask away."})
    jobs = planned(snapshots)

    def openings(index):
        run(jobs[index][1], ledger := Ledger())
        return {tuple(row[:6]) for row in ledger.rounds[0].coalitions if 0 < sum(row[:6]) < 6}

    assert openings(40) == openings(41) != openings(42)
    assert openings(0) != openings(1)
    assert [one.config.explanation.share_opening for _, one in jobs[38:42]] == [False, False, True, True]


def test_a_conversation_that_cannot_run_or_has_other_units_is_refused_by_its_place():
    with pytest.raises(RequestError, match=r"snapshots.6 \(line 1\): snapshot.messages"):
        planned([*logs(6), {"messages": [{"role": "nobody", "content": "Hi"}]}])
    server = ApiModel(model_id="other", base_url="http://localhost/v1")
    with pytest.raises(RequestError, match=r"snapshots.6 .* choose one model"):
        planned(
            [*logs(6), logs(6)[0] | {"model": "other"}], catalog=Catalog(models=[*Catalog().models, server])
        )
