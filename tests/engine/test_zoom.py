import json

import pytest

from apportion import Catalog, explain
from apportion.explain import run
from apportion.games.ledger import Ledger
from apportion.reanalysis import derive
from apportion.stored import restore_plan
from apportion.verification import recompute, replay
from tests.engine.builders import REAL, assistant, chat, plan, refusal

DOCUMENTS = (
    "<doc>Vans are blue. They seat two.</doc>\n"
    "<doc>The shop is old. The gate code is 7391. Dogs may come.</doc>\n"
    "<doc>Tea is free</doc>\n"
    "What is the gate code?"
)
RECORDS = json.dumps([{"id": i, "text": "The rule holds in all of our many shops. " * 12} for i in range(6)])


class Interrupted(Exception):
    pass


def recorded(planned, lines=(), stop_after=None):
    lines = list(lines)

    def sink(new, _):
        lines.extend(new)
        if stop_after and sum(b'"part":"zoom' in one and b'"evaluations"' in one for one in new):
            raise Interrupted

    try:
        return run(planned, Ledger(lines, sink)), lines
    except Interrupted:
        return None, lines


def test_zoom_finds_the_sentence_within_the_document():
    result = explain(chat(DOCUMENTS, assistant("It is 7391."), backend=REAL, players="documents", zoom=1))
    (zoom,) = result.zoom
    assert zoom.player == 1
    assert [DOCUMENTS[one.start : one.end] for one in zoom.labels] == [one.text for one in zoom.labels]
    assert [one.text for one in zoom.labels] == [
        "The shop is old.",
        "The gate code is 7391.",
        "Dogs may come.",
    ]
    first, code, last = zoom.values
    assert code > 10 * max(abs(first), abs(last))
    assert code == pytest.approx(result.values[1], rel=0.2)


def test_each_player_goes_one_level_down():
    result = explain(chat(DOCUMENTS, players="documents", zoom=5))
    parts = {one.player: [label.text for label in one.labels] for one in result.zoom}
    assert (parts[0], parts[2]) == (["Vans are blue.", "They seat two."], ["Tea", "is", "free"])
    assert all(label.document == one.player for one in result.zoom for label in one.labels)

    record = chat({"role": "tool", "content": '[{"a": 1, "b": "x y"}, {"a": 2}]'}, zoom=2)
    assert [[label.text for label in one.labels] for one in explain(record).zoom] == [['"a": 1', "x", "y"]]
    (zoom,) = explain(chat("Go on. Stop it now. Sit.", spans=[{"quote": "on. Stop it"}], zoom=1)).zoom
    assert [label.text for label in zoom.labels] == ["on.", "Stop it"]
    assert "divided further" in refusal(chat("Only words.", zoom=1)).message


@pytest.mark.parametrize(
    "asked",
    [
        chat(DOCUMENTS, players="documents", zoom=2),
        chat(DOCUMENTS, zoom=2, estimand="owen"),
        chat("Which rule?", {"role": "tool", "content": RECORDS}, zoom=3),
        chat("Which rule?", {"role": "tool", "content": RECORDS}, players="documents", zoom=2),
    ],
)
def test_a_zoomed_job_keeps_to_its_plan_resumes_and_verifies(asked):
    summary = plan(asked).summary()
    result, lines = recorded(plan(asked))
    ledger = Ledger(lines)
    assert 2 < len(ledger.parts["zoom"].payoffs) <= summary.zoom_evaluations
    assert result.evaluations <= summary.evaluations - summary.zoom_evaluations
    unzoomed = asked["config"] | {"explanation": asked["config"]["explanation"] | {"zoom": None}}
    assert result.values == explain(asked | {"config": unzoomed}).values

    restored = restore_plan(asked["snapshot"], summary, Catalog())
    unfinished, begun = recorded(restored, stop_after=True)
    assert unfinished is None
    assert recorded(restored, begun)[0] == result

    assert recompute(summary, ledger, result) == []
    assert replay(restored, ledger, 5) == 0
    result.zoom[0].values[0] += 0.5
    assert recompute(summary, ledger, result) == [
        "`zoom.values` in the result does not follow from the ledger"
    ]
    zoomed = ledger.parts["zoom"].payoffs
    zoomed.update({key: payoff + 1 for key, payoff in zoomed.items()})
    assert replay(restored, ledger, 5) == pytest.approx(1)


def test_zoom_costs_no_more_than_a_long_prompts_first_game():
    planned = plan(chat("Which rule?", {"role": "tool", "content": RECORDS}, backend=REAL, zoom=3))
    assert planned.zoom.estimator.name == "guided"
    assert planned.zoom.cost.tokens.prompt <= planned.cost.tokens.prompt
    assert (
        planned.summary().estimated_tokens.prompt
        == planned.cost.tokens.prompt + planned.zoom.cost.tokens.prompt
    )


def test_a_reanalysis_can_zoom():
    parent = plan(chat(DOCUMENTS, players="documents"))
    child, lines = derive(parent, Ledger(recorded(parent)[1]), {"zoom": 1}, Catalog())
    assert recorded(child, lines)[0].zoom == explain(chat(DOCUMENTS, players="documents", zoom=1)).zoom


def test_listed_players_are_zoomed_into_however_weak():
    result = explain(chat(DOCUMENTS, players="documents", zoom=[2, 0, 2]))
    assert sorted(one.player for one in result.zoom) == [0, 2]
    assert "indices from 0 to" in refusal(chat(DOCUMENTS, players="documents", zoom=[99])).message
    assert "from 1 to 20" in refusal(chat(DOCUMENTS, players="documents", zoom=[])).message
