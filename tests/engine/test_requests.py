"""What is accepted, what is refused, and how defaults resolve."""

import json

import pytest

from apportion import Catalog, explain
from tests.engine.builders import MOCK, REAL, assistant, chat, plan, players, refusal, table, user

TWENTY = " ".join("abcdefghijklmnopqrst")
CALL = {"id": "c1", "type": "function", "function": {"name": "stock", "arguments": '{"sku": 7}'}}


@pytest.mark.parametrize(
    ("request_", "field", "remedy"),
    [
        (chat(" \n\t"), "snapshot", "nothing to attribute"),
        (chat("hi", roles=["system"]), "config.explanation.roles", "add a role"),
        (chat("hi", assistant("")), "snapshot.messages.1", "remove it"),
        (
            chat("hi", backend={"kind": "transformers", "model_id": "/etc"}),
            "config.backend.model_id",
            "SmolLM2",
        ),
        (chat("hi", backend={"kind": "api"}), "config.backend.kind", "choose one of"),
        (chat("hi", backend={**MOCK, "base_url": "x"}), "config.backend.base_url", "unknown key"),
        (chat(TWENTY, budget={"evaluations": 3}), "config.explanation.budget", "minimum of"),
        (chat(TWENTY, budget={"fraction": 1}), "config.explanation.budget", "limit of 131072"),
        (chat("hi", budget={"fraction": 1, "evaluations": 2}), "config.explanation.budget", "only one"),
        (chat(" ".join([TWENTY] * 3), estimator="exact"), "config.explanation.estimator", "use 'auto'"),
        (chat("a " * 2001, players="tokens"), "config.explanation.players", "limit of 2000"),
        (chat("a" * 500_001), "snapshot", "limit of 500000"),
        (chat("hi", estimater="exact"), "config.explanation.estimater", "did you mean 'estimator'"),
        (chat("hi", estimand="myerson"), "config.explanation.estimand", "banzhaf"),
        (chat("hi", seed=2**53), "config.explanation.seed", "less than"),
        (chat("hi", archive={"path": "/tmp/x"}), "config.explanation.archive", "cannot name a path"),
        (chat("hi", value_fn="tf_logprob"), "config.explanation.value_fn", "tfidf_cosine"),
        (chat("hi", backend=REAL, value_fn="contrastive"), "config.explanation.value_options.foil", "add it"),
        (chat("hi", value_options={"foil": "x"}), "config.explanation.value_options.foil", "remove it"),
        (chat("hi", citations=True), "config.explanation.citations", "tf_logprob"),
        (chat("hi", groups={"g": ["ho"]}), "config.explanation.groups.g.0", "no such player"),
        (chat("hi", stop={"top_k": 2}), "config.explanation.stop.top_k", "only 1 players"),
        (chat(user([{"type": "image_url", "image_url": {}}])), "snapshot.messages.0.content.0", "image_url"),
        (chat(user([{"type": "input_audio"}])), "snapshot.messages.0.content.0", "input_audio"),
        (chat({"role": "user", "text": "hi"}), "snapshot.messages.0", "rename it to `content`"),
        ({"snapshoot": {"messages": [user("hi")]}}, "snapshot", "did you mean 'snapshot'"),
        (chat("hi", budget={"evaluations": 64.5}), "config.explanation.budget.evaluations", "integer"),
        (chat("hi", language="Portuguese"), "config.explanation.language", "pattern"),
        (b'{"messages": []}\n{"messages": []}', "body", "one line at a time"),
        ({"snapshot": {}}, "snapshot", "exactly one of"),
        ({"snapshot": {"players": ["a", "b"], "payoffs": [0, 1, 2]}}, "snapshot.payoffs", "2^2"),
        (table([0, 1], players="tokens"), "config.explanation.players", "applies to conversations"),
        (chat("a\x00b"), "snapshot.messages.0.content", "NUL"),
        (chat("a\ud83d"), "snapshot.messages.0.content", "surrogate"),
        (table([0, float("nan")]), "snapshot.payoffs.1", "finite"),
        (b'{"snapshot": {}, "snapshot": {}}', "body", "twice"),
        (b"[" * 100_000, "body", "nested"),
        (b'{"snapshot": "caf\xe9"}', "body", "UTF-8"),
        (b"", "body", "not valid JSON"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_bad_request_names_the_field_and_the_remedy(request_, field, remedy):
    error = refusal(request_)
    assert error.field == field
    assert remedy in error.message


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_gives_the_same_plan(encoding):
    request = chat("Où est ma commande?\nMerci.")
    saved = json.dumps(request, indent=2, ensure_ascii=False).replace("\n", "\r\n").encode(encoding)
    assert plan(saved).summary() == plan(request).summary()


def test_both_snapshot_shapes_give_the_same_result():
    turns = {"turns": [{"messages": [{"role": "USER", "text": "stop my order"}]}]}
    assert explain({"snapshot": turns, "config": {"backend": MOCK}}) == explain(chat("stop my order"))


def test_a_logged_answer_is_explained_and_is_no_player():
    answer = {**assistant("Two weeks."), "refusal": None, "annotations": []}
    result = explain(
        chat({"role": "developer", "content": "Be brief."}, "How long?", answer, players="messages")
    )
    assert [label.role for label in result.labels] == ["developer", "user"]
    assert (result.answer, result.answer_source, result.stand_in) == ("Two weeks.", "given", None)


def test_a_final_tool_call_or_refusal_can_be_the_answer():
    assert (
        explain(chat("Any left?", {**assistant(None), "tool_calls": [CALL]})).answer
        == 'Tool call: stock({"sku": 7})'
    )
    assert explain(chat("Any left?", {**assistant(None), "refusal": "No."})).answer == "No."


def test_text_parts_are_joined_by_line_breaks():
    parts = [{"type": "text", "text": "Read this"}, {"type": "text", "text": "Costs fell"}]
    labels = plan(chat(user(parts), players="sentences")).summary().players
    assert [(label.text, label.start) for label in labels] == [("Read this", 0), ("Costs fell", 10)]


def test_tools_and_names_reach_the_model_and_ignored_keys_are_named():
    plain, with_tools = chat("hi"), chat("hi")
    with_tools["snapshot"] |= {
        "tools": [{"type": "function", "function": {"name": "stock"}}],
        "temperature": 0.7,
    }
    results = [explain(one) for one in (plain, with_tools, chat({**user("hi"), "name": "shop"}))]
    assert len({result.answer for result in results}) == 3
    assert results[0].notes == []
    assert "temperature" in results[1].notes[0]


def test_who_explains_a_logged_answer():
    request = chat("hi", assistant("Hello."), backend={})
    request["snapshot"]["model"] = REAL["model_id"]
    assert (plan(request).declaration.kind, plan(request).summary().stand_in) == ("transformers", False)
    request["snapshot"]["model"] = "some-hosted-model"
    server = {"kind": "api", "model_id": "generates-only", "base_url": "http://127.0.0.1:1"}
    summary = plan(request, Catalog(models=[server, REAL])).summary()
    assert (summary.config.backend.model_dump(), summary.stand_in) == (REAL, True)
    assert "Another model wrote" in summary.notes[0]
    assert (
        plan(request, Catalog(models=[server, REAL], default_model="generates-only")).declaration.kind
        == "api"
    )
    del request["snapshot"]["model"]
    summary = plan(request).summary()
    assert summary.stand_in is None
    assert REAL["model_id"] in summary.notes[0]


def test_whole_numbers_with_a_point_and_language_tags_with_a_region():
    typed = chat(TWENTY, budget={"evaluations": 64.0}, seed=3.0, groups={"g": [1.0]}, language="pt-BR")
    clean = chat(TWENTY, budget={"evaluations": 64}, seed=3, groups={"g": [1]}, language="pt")
    assert plan(typed).summary().model_dump_json() == plan(clean).summary().model_dump_json()


@pytest.mark.parametrize(
    ("budget", "evaluations"),
    [({}, 320), ({"per_player": 4.35}, 87), ({"fraction": 2**-10}, 1024), ({"evaluations": 99}, 99)],
)
def test_budgets(budget, evaluations):
    assert plan(chat(TWENTY, budget=budget)).evaluations == evaluations


def test_a_budget_that_covers_every_coalition_runs_exact():
    assert (
        plan(chat("a b c", estimator="leverage", budget={"evaluations": 10**9})).summary().estimator
        == "exact"
    )


@pytest.mark.parametrize(
    "request_",
    [
        chat(TWENTY, estimand="beta_shapley"),
        chat("hi", backend={}),
        chat(TWENTY, estimator="kernel"),
        table([0, 1, 2, 4]),
    ],
)
def test_the_resolved_config_plans_the_same_job(request_):
    first = plan(request_)
    assert plan({**request_, "config": first.config.model_dump(mode="json")}).summary() == first.summary()


def test_defaults_are_filled_in():
    config = plan(chat("hi there", backend={})).config
    settings = config.explanation
    assert config.backend.model_dump() == REAL
    assert config.generation.max_new_tokens == 64
    assert (settings.players, settings.value_fn, settings.budget.per_player) == ("tokens", "tf_logprob", 16)


def test_a_long_logged_answer_is_not_regenerated_cut_short():
    assert plan(chat("hi", assistant("word " * 200))).config.generation.max_new_tokens > 200


def test_a_repeated_word_is_two_players():
    assert players(chat("no no")) == ["no", "no"]
