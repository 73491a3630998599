"""The driver and its ledger."""

import json
from dataclasses import replace

import numpy as np
import pytest

from apportion import BackendError, RequestError, ShapleyAggregator, estimate
from apportion.games.driver import Chunk, collect
from apportion.games.estimator import Draws, Task
from apportion.games.ledger import Fact, Ledger, pack, unpack
from apportion.games.registry import estimators
from tests.games.known_games import Watched

TASK = Task(3, 5, ShapleyAggregator())
STORED = [
    b'{"type":"fact","name":"answer","value":"Yes"}\n',
    b'{"type":"round","players":3,"coalitions":["01","06","01"],"notes":{"tags":[7,8,9]}}\n',
    b'{"type":"evaluations","coalitions":["00","07"],"payoffs":[10.0,17.0],"outputs":["a","b"]}\n',
    b'{"type":"evaluations","coalitions":["01","07"],"payoffs":[11.0,99.0],"outputs":["c","d"]}\n',
]


def drawing(*rounds):
    def sample(task, rng):
        for rows in rounds:
            yield Draws(np.array(rows, dtype=bool))

    return replace(estimators()["exact"], name="scripted", sample=sample)


def backwards(game):
    """Streams one row at a time, last first."""
    return lambda batch: (Chunk([row], [payoff]) for row, payoff in list(enumerate(game(batch)))[::-1])


def worth(coalitions):
    return (10.0 + coalitions @ [1, 2, 4]).tolist()


@pytest.mark.parametrize("n", [1, 8, 9, 1000])
def test_keys_hold_any_number_of_players(n):
    coalitions = np.vstack([np.random.default_rng(0).random((20, n)) < 0.5, np.zeros(n, dtype=bool)])
    np.testing.assert_array_equal(unpack(pack(coalitions), n), coalitions)


def test_each_coalition_is_paid_for_once_and_measured_from_the_empty_one():
    game = Watched(worth)
    script = drawing([[1, 0, 0], [1, 0, 0], [0, 0, 0]], [[0, 1, 1], [1, 0, 0], [1, 1, 1]], [[0, 1, 1]])
    evidence = collect(script, TASK, 0, backwards(game), Ledger())
    assert evidence.payoffs.tolist() == [1, 1, 0, 6, 1, 7, 6]
    assert (evidence.total, len(game.asked), game.batches) == (7, 4, 2)


def test_a_round_over_the_budget_is_stopped_before_any_evaluation():
    game = Watched(worth)
    with pytest.raises(RuntimeError, match="scripted drew 6 coalitions"):
        collect(drawing([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0]]), TASK, 0, backwards(game), Ledger())
    assert not game.asked


def test_a_stored_ledger_wins_over_new_draws_and_later_writes():
    game, ledger = Watched(worth), Ledger(STORED)
    evidence = collect(drawing([[0, 1, 0]]), TASK, 0, backwards(game), ledger)
    assert (evidence.payoffs.tolist(), evidence.total) == ([1, 6, 1], 7)
    assert evidence.note("tags").tolist() == [7, 8, 9]
    assert game.asked == [bytes([0, 1, 1])]
    assert ledger.outputs[b"\x07"] == "b"
    assert ledger.once(Fact("answer"), lambda: "No") == "Yes"


def test_the_ledger_writes_the_format_that_it_reads():
    lines = []
    ledger = Ledger(sink=lambda new, _: lines.extend(new))
    ledger.once(Fact("answer"), lambda: "Yes")
    ledger.add_round(Draws(unpack([b"\x01", b"\x06", b"\x01"], 3), {"tags": np.array([7, 8, 9])}))
    ledger.add_evaluations([b"\x00", b"\x07"], [10.0, 17.0], ["a", "b"])
    assert lines == STORED[:3]


def test_a_brief_ledger_counts_the_same_without_outputs_and_rounds():
    whole, brief = Ledger(STORED), Ledger(STORED, brief=True)
    assert (brief.drawn, brief.payoffs) == (whole.drawn, whole.payoffs)
    assert (brief.drawn, brief.rounds, brief.outputs) == ({b"\x01", b"\x06"}, [], {})


def test_a_long_round_is_written_over_several_lines(monkeypatch):
    monkeypatch.setattr("apportion.games.ledger._BYTES_A_LINE", 8)
    lines, rounds = [], [np.eye(3, dtype=bool)[order] for order in ([0, 1, 2, 1, 0], [2, 2])]
    ledger = Ledger(sink=lambda new, _: lines.extend(new))
    for coalitions in rounds:
        ledger.add_round(Draws(coalitions))
    ledger.flush()
    assert len(lines) == 4
    assert [one.coalitions.tolist() for one in Ledger(lines).rounds] == [one.tolist() for one in rounds]


def test_a_part_keeps_its_own_game_among_the_same_lines():
    lines, counts = [], []
    ledger = Ledger(sink=lambda new, count: (lines.extend(new), counts.append(count)))
    for one, payoff in ((ledger, 1.0), (ledger.part("zoom"), 2.0)):
        one.add_usage({"calls": 1})
        one.once(Fact("payoff"), payoff.conjugate)
        one.add_evaluations([b"\x01"], [payoff])
    again = Ledger(lines)
    assert (again.payoffs, again[Fact("payoff")]) == ({b"\x01": 1.0}, 1.0)
    assert (again.part("zoom").payoffs, again.part("zoom")[Fact("payoff")]) == ({b"\x01": 2.0}, 2.0)
    assert (counts[-1], again.usage, ledger.usage) == (2, {"calls": 2}, {"calls": 2})


def test_a_sink_hears_of_every_chunk_and_can_stop_the_run():
    lines, progress = [], []

    def sink(new, evaluated):
        lines.extend(new)
        progress.append(evaluated)
        if evaluated == 3:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        collect(drawing([[1, 0, 0], [0, 1, 0], [0, 0, 1]]), TASK, 0, backwards(worth), Ledger(sink=sink))
    assert progress == [1, 2, 3]
    assert [json.loads(line)["type"] for line in lines] == ["round", *["evaluations"] * 3]


@pytest.mark.parametrize("payoff", [np.nan, np.inf, -1e200])
def test_a_payoff_that_would_poison_the_result_is_an_error(payoff):
    with pytest.raises(BackendError, match="not a finite number"):
        estimate(lambda z: np.where(z.all(axis=1), payoff, 0.0), 3, 8)


def test_a_game_of_the_wrong_shape_is_an_error():
    with pytest.raises(ValueError, match=r"shape \(8, 3\) for 8 coalitions"):
        estimate(lambda z: z, 3, 8)


@pytest.mark.parametrize("wrong", [{"n": 0}, {"budget": -1}, {"top_k": 0}, {"interactions": -1}])
def test_a_bad_argument_is_named(wrong):
    with pytest.raises(RequestError) as refusal:
        estimate(worth, **{"n": 3, "budget": 8} | wrong)
    assert [refusal.value.field] == list(wrong)
