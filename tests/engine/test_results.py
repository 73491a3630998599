"""Results, from games whose values are known."""

import hashlib
import json

import numpy as np
import pytest

from apportion import BackendError, explain
from apportion.explain import run
from apportion.games.ledger import Ledger
from apportion.provenance import provenance
from apportion.verification import recompute, replay
from tests.engine.builders import REAL, assistant, chat, plan, table

# Players 0 and 1 each earn 2 alone and no more together; 2 costs 1; 3 does nothing.
REDUNDANT = [2.0 * bool(index & 3) - bool(index & 4) + 5 for index in range(16)]
FOURTEEN = " ".join("abcdefghijklmn")


def recorded(request):
    lines = []
    planned = plan(request)
    return planned, run(planned, Ledger(sink=lambda new, _: lines.extend(new))), lines


@pytest.mark.parametrize(("estimand", "value"), [("shapley", 0.25), ("banzhaf", 0.125)])
def test_the_mock_is_a_unanimity_game(estimand, value):
    settings = {"estimator": "exact", "estimand": estimand, "absence_policy": "pad", "archive": {"path": ""}}
    result = explain(chat("cancel my old plan", **settings))
    assert result.values == pytest.approx([value] * 4)
    assert result.estimand == estimand


def test_one_player_gets_the_whole_gain():
    result = explain(chat("Help"))
    assert result.values == [result.grand_value - result.base_value] == [1.0]


def test_a_thousand_players():
    result = explain(chat(" ".join(f"w{i}" for i in range(1000)), players="tokens", budget={"per_player": 4}))
    assert result.evaluations <= 4000
    assert result.values == pytest.approx([0.001] * 1000, abs=1e-6)


def test_the_audit_of_a_full_table():
    result = explain(table(REDUNDANT, interactions=1))
    assert result.values == pytest.approx([1, 1, -1, 0])
    assert (result.base_value, result.grand_value) == (5, 6)
    assert (result.interactions[0].players, result.interactions[0].value) == ((0, 1), pytest.approx(-2))
    audit = result.audit
    assert (audit.exact, audit.constant, audit.efficiency_residual) == (True, False, pytest.approx(0))
    assert (audit.dummy_players, audit.symmetric_players, audit.indistinguishable_from_zero) == (
        [3],
        [[0, 1]],
        [3],
    )


def test_equal_values_are_not_taken_for_symmetry():
    two_pairs = [float(index & 3 == 3) + float(index & 12 == 12) for index in range(16)]
    assert explain(table(two_pairs)).audit.symmetric_players == [[0, 1], [2, 3]]


def test_a_sample_claims_no_dummies_and_banzhaf_no_efficiency():
    audit = explain(chat(FOURTEEN, estimand="banzhaf")).audit
    assert (audit.exact, audit.dummy_players, audit.efficiency_residual) == (False, None, None)


def test_a_game_that_never_moves_says_so():
    result = explain(table([3.0] * 8, normalizer="abs_sum"))
    assert result.audit.constant
    assert "nothing to attribute" in result.notes[0]
    assert result.values == result.normalized.values == [0, 0, 0]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"normalizer": "abs_sum"}, [1 / 3, 1 / 3, -1 / 3, 0]),
        ({"normalizer": "min_max"}, [1, 1, 0, 0.5]),
        ({"normalizer": "power_shift"}, [0.4, 0.4, 0, 0.2]),
        ({"normalizer": "power_shift", "normalizer_power": 2}, [4 / 9, 4 / 9, 0, 1 / 9]),
    ],
)
def test_normalized_values_stand_beside_the_raw_ones(settings, expected):
    result = explain(table(REDUNDANT, **settings))
    assert result.normalized.values == pytest.approx(expected)
    assert result.values == pytest.approx([1, 1, -1, 0])


def test_groups_are_sums():
    groups = explain(
        chat({"role": "system", "content": "a"}, "b c b", groups={"ends": [0, "b"]}, absence_policy="pad")
    ).groups
    assert [(total.role, total.value) for total in groups.messages] == [
        ("system", pytest.approx(0.25)),
        ("user", pytest.approx(0.75)),
    ]
    assert (groups.themes[0].players, groups.themes[0].value) == ([0, 1, 3], pytest.approx(0.75))
    assert "sum" in groups.method


def test_curves_follow_the_values_and_are_planned():
    weights = np.arange(1.0, 11)
    payoffs = ((np.arange(1024)[:, None] >> np.arange(10)) & 1) @ weights
    request = table(payoffs.tolist(), curves=True, budget={"evaluations": 60})
    result, summary = explain(request), plan(request).summary()
    curves = result.audit.curves
    assert curves.insertion.by_value == pytest.approx([0, *np.cumsum(weights[::-1])])
    assert curves.deletion.by_value == pytest.approx(55 - np.array(curves.insertion.by_value))
    assert curves.deletion.area_gain == pytest.approx(curves.insertion.area_gain)
    assert curves.deletion.area_gain > 0
    assert result.evaluations <= 60
    assert 0 < curves.evaluations <= summary.curve_evaluations == summary.evaluations - 60


def test_resuming_from_any_line_gives_the_same_result_and_pays_once():
    planned, result, lines = recorded(
        chat(FOURTEEN, budget={"evaluations": 600}, curves=True, noise_repeats=2)
    )
    for cut in range(len(lines) + 1):
        kept = lines[:cut]
        assert run(planned, Ledger(kept, lambda new, _, kept=kept: kept.extend(new))) == result
        paid = [
            key
            for line in map(json.loads, kept)
            if line["type"] == "evaluations"
            for key in line["coalitions"]
        ]
        assert len(paid) == len(set(paid))


def test_a_ledger_is_not_continued_with_another_revision():
    planned, _, lines = recorded(chat("a b"))
    changed = [line.replace(b'"revision":"1"', b'"revision":"0"') for line in lines[:3]]
    with pytest.raises(BackendError, match="revision of the model changed"):
        run(planned, Ledger(changed))


def test_verification_names_what_does_not_follow():
    planned, result, lines = recorded(table(REDUNDANT))
    assert recompute(planned.summary(), Ledger(lines), result) == []
    assert replay(planned, Ledger(lines), 16) == 0
    forged = result.model_copy(update={"values": [1.001, 0.999, -1, 0], "estimand": "banzhaf"})
    assert [problem.split("`")[1] for problem in recompute(planned.summary(), Ledger(lines), forged)] == [
        "values",
        "estimand",
    ]
    assert recompute(planned.summary(), Ledger(lines[:-1]), result) == [
        "the ledger lacks a record that the estimator needs"
    ]
    assert replay(plan(table([*REDUNDANT[:-1], 6.5])), Ledger(lines), 16) == 0.5


def test_provenance_holds_no_text_of_the_caller():
    terms = [
        {"value_fn": "contrastive", "foil": "SECRET foil", "answer_span": {"quote": "SECRET"}},
        {"value_fn": "label_margin", "labels": ["SECRET", "SECRET too"]},
    ]
    spans = [{"name": "SECRET name", "quote": "SECRET"}]
    request = chat(
        "a SECRET",
        assistant("SECRET"),
        backend=REAL,
        spans=spans,
        groups={"SECRET theme": ["SECRET name"]},
        terms=terms,
    )
    record = provenance(
        plan(request).summary(), Ledger(), lambda text: hashlib.md5(text.encode()).hexdigest()
    )
    assert "SECRET" not in record.model_dump_json()
    assert record.config["explanation"]["terms"][1]["value_fn"] == "label_margin"
    assert (record.evaluations, record.model.revision, record.players) == (0, None, 1)
