"""The summary, the cut and the comparison, on a model whose rules are known."""

import tracemalloc
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from apportion import Catalog, RequestError
from apportion.schema.result import Label
from apportion.studies import cut, recurrence
from apportion.studies.check_plans import plan_check
from apportion.studies.comparison import compare
from apportion.studies.recurrence import Member, key_of, places_of
from apportion.studies.summary import summarize
from tests.studies.shop import (
    HOURS,
    RARE,
    SYSTEM,
    TWINS,
    USELESS,
    WordModel,
    checked,
    log,
    logs,
    members,
    planned,
)


@pytest.fixture(scope="module")
def study(word_model):
    jobs = planned(logs(24))
    return jobs, members(jobs)


def by_text(found):
    return {one.text: one for one in found.players}


def safe(summary):
    return {one.text for one in summary.players if one.safe_to_cut}


def test_each_recurring_player_has_its_mean_sources_and_examples(study):
    summary, _ = summarize(lambda: study[1])
    hours = summary.players[0]
    assert (hours.text, hours.conversations, hours.source_in, hours.tokens) == (HOURS, 24, 15, 4)
    assert hours.mean == pytest.approx(15 / 24 * 8 / 3, abs=0.01)
    assert hours.interval[0] < hours.mean < hours.interval[1]
    example = by_text(summary)[RARE].examples[0]
    assert (example.member, example.job_id, example.question) == (5, "job5", "What about case 5?")
    assert (summary.cut.status, safe(summary)) == ("unchecked", set())


def test_the_cut_has_the_useless_and_one_twin_but_not_what_one_claim_needs(study):
    summary, rounds = checked(*study)
    assert safe(summary) == {*USELESS, TWINS[1]}
    players = by_text(summary)
    assert abs(players[RARE].mean) < 0.01
    assert [players[text].kept_because for text in (HOURS, RARE, TWINS[0])] == [
        "needed",
        "needed",
        "replaces",
    ]
    assert (summary.cut.status, summary.cut.conversations, len(rounds)) == ("passed", 24, 3)
    assert summary.cut.lost.worst < 0.03


def without_values(study):
    jobs, found = study
    blank = {"values": [0.0] * len(SYSTEM), "citations": []}
    return jobs, [replace(one, result=one.result.model_copy(update=blank)) for one in found]


def test_the_checks_find_the_same_cut_when_the_values_are_no_help(study):
    assert safe(checked(*without_values(study))[0]) == {*USELESS, TWINS[1]}


def test_what_could_not_be_scored_is_not_safe(study):
    summary, _ = checked(*study, fails=lambda check: check.member == 5)
    assert (safe(summary), by_text(summary)[RARE].kept_because) == ({*USELESS, TWINS[1]}, "unchecked")
    summary, _ = checked(*study, fails=lambda check: True)
    assert (safe(summary), summary.cut.players, summary.cut.status) == (set(), [], "failed")
    assert "that check the cut failed" in summary.notes[-1]
    assert checked(study[0], study[1][:7])[0].cut.status == "nothing"


def test_twins_that_matter_only_where_a_check_failed_are_not_both_safe():
    answers = ["Monday" + " suits nobody" * 2, *["We open early."] * 9]
    jobs = planned(
        [log(f"Case {index}?", one, [HOURS, *TWINS, USELESS[0]]) for index, one in enumerate(answers)]
    )
    summary, _ = checked(jobs, members(jobs), fails=lambda check: check.member == 0)
    assert safe(summary) == {USELESS[0]}


@pytest.mark.parametrize("ending", ["", " sir"])
def test_what_turns_a_label_is_not_safe(monkeypatch, ending):
    monkeypatch.setattr(WordModel, "nats_for_a_missing_word", 1.0)
    system = ["Say Yes to refunds.", USELESS[0]]
    answers = [("No" if index else "Yes") + ending for index in range(8)]
    jobs = planned([log(f"Case {index}?", answer, system) for index, answer in enumerate(answers)])
    assert safe(checked(jobs, members(jobs))[0]) == {USELESS[0]}


def test_no_check_is_made_of_a_conversation_that_now_has_other_players(study):
    body, plan = study[0][0]
    with pytest.raises(RequestError, match="other players"):
        plan_check(body, plan.summary(), cut.Check(0, [[1]]), Catalog(limits={"players": 3}))


def test_a_small_loss_in_every_conversation_is_not_safe():
    answer = "Kindly " + "note that nothing said depends on any prompt " * 4
    jobs = planned([log(f"Case {index}?", answer, ["Kindly help.", *USELESS]) for index in range(8)])
    summary, _ = checked(jobs, members(jobs))
    assert (safe(summary), by_text(summary)["Kindly help."].kept_because) == (set(USELESS), "adds_up")


def test_a_cut_is_checked_with_no_filler_in_its_place():
    system = ["Doors open early.", USELESS[0]]
    config = {"explanation": {"replacement": "Doors open early."}}
    jobs = planned([log(f"Case {index}?", "We open early.", system) for index in range(8)], config)
    assert safe(checked(jobs, members(jobs))[0]) == {USELESS[0]}


def test_a_cut_that_never_passes_is_not_safe(study, monkeypatch):
    monkeypatch.setattr(cut, "MOST_ATTEMPTS", 1)
    summary, _ = checked(*without_values(study))
    assert (summary.cut.status, safe(summary)) == ("failed", set())
    assert summary.cut.lost.worst > summary.cut.allowed.worst


def test_players_are_the_same_by_text_or_name_but_not_by_their_place():
    def document(name, text):
        return key_of(Label(text=text, name=name, document_name=name, role="user"))

    assert document("faq.md", "Old.") == document("faq.md", "New.") != document("terms.md", "Old.")
    assert document("[1]", "Caf\xe9") == document("[1]", "Cafe\u0301")
    for first, second in (("[1]", "[2]"), ("Document 1", "Document 12"), ("Source A", "Source B")):
        assert document(first, "Same\n text.") == document(second, "Same text.") != document(first, "Other.")


def test_the_first_images_of_two_conversations_are_not_one_player():
    assert places_of([Label(text="[image 1]", medium="image"), Label(text="Hi."), Label(text="Hi.")]) == {
        key_of(Label(text="Hi.")): [1, 2]
    }


def test_memory_does_not_grow_with_players_that_never_recur(study, monkeypatch):
    monkeypatch.setattr(recurrence, "_REMEMBERED", 200)
    result = study[1][0].result

    def many(count):
        for index in range(count):
            own = [Label.model_construct(text=f"{index} {one}") for one in range(10)]
            changes = {"labels": [*result.labels, *own], "values": [0.5] * 16, "citations": None}
            yield Member(index, None, result.model_copy(update=changes))

    def peak(count):
        tracemalloc.start()
        summary, _ = summarize(lambda: many(count))
        assert [one.conversations for one in summary.players] == [count] * len(SYSTEM)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(450) < 1.2 * peak(150)


def test_two_studies_are_compared_in_pairs(study):
    system = [one for one in SYSTEM if one != TWINS[1]] + ["A new rule."]
    pairs = list(zip(study[1], members(planned(logs(24, system))), strict=True))
    comparison = compare(lambda: pairs)
    players = by_text(comparison)
    twin = comparison.players[0]
    assert (twin.text, twin.conversations) == (TWINS[0], 24)
    assert twin.difference == pytest.approx(8 / 24 * 4 / 3 / 2, abs=0.01)
    assert twin.interval[0] > 0
    # Its own interval is about 1 wide, since conversations differ much more than the studies do.
    assert np.ptp(players[HOURS].interval) < 0.05
    assert (players[TWINS[1]].second, players["A new rule."].first, players["A new rule."].interval) == (
        None,
    ) * 3


def test_studies_of_other_conversations_or_in_other_units_are_not_compared(study):
    found = study[1]
    with pytest.raises(RequestError, match="23 of the 23 conversations have another question"):
        compare(lambda: pairwise(found))
    other = replace(found[0], result=found[0].result.model_copy(update={"value_fn": "tf_jsd"}))
    with pytest.raises(RequestError, match="value_fn"):
        compare(lambda: [(found[0], other)])
