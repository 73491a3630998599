"""The caller's own text for an absent player."""

import json

import numpy as np
import pytest

from apportion import Catalog, RequestError
from apportion.explain import run
from apportion.games.ledger import Ledger
from apportion.reanalysis import derive
from apportion.stored import restore_plan
from tests.backends.api_jobs import job, keyword
from tests.backends.fake_server import last_message, serving
from tests.engine.builders import assistant, chat, plan, refusal


def test_a_server_reads_it_in_place_of_each_absent_player_and_part():
    with serving(keyword) as server:
        settings = {"players": "sentences", "replacement": "[cut]", "zoom": 1}
        result = job(server, "Be kind. No refund.", assistant("yes"), **settings)
    sent = {last_message(body) for body in server.bodies}
    assert sent >= {"[cut] [cut]", "Be kind. [cut]", "[cut] No refund.", "Be kind. [cut] refund."}
    assert result.values == pytest.approx([0, 1])
    assert result.zoom[0].values == pytest.approx([0, 1])


@pytest.mark.parametrize("players", ["tokens", "sentences", "documents"])
def test_json_parses_whatever_it_holds(players):
    record = json.dumps({"note": "Pay now. Or later.", "inner": json.dumps({"a": "One. Two."}), "n": 3})
    call = {"function": {"name": "find", "arguments": record}}
    messages = ["Hi.", assistant(None) | {"tool_calls": [call]}, {"role": "tool", "content": record}, "So?"]
    request = chat(*messages, players=players, keep_tools=False, replacement='a "b"\\\n')
    request["snapshot"]["tools"] = [{"name": "find", "description": "Finds it. Quickly."}] * 2
    game = plan(request).subject.game
    for prompt in game.renderer.render(~np.eye(len(game.players), dtype=bool)):
        for text in (prompt.tools, prompt.messages[1].tool_calls[0].arguments, prompt.messages[2].content):
            parsed = json.loads(text or "[]")
            if isinstance(parsed, dict) and "inner" in parsed:
                assert isinstance(json.loads(parsed["inner"]), dict)


def test_it_is_priced_and_limited():
    def planned(**settings):
        return plan(chat("one two six ten", assistant("Yes"), **settings))

    deleted, replaced = planned(), planned(replacement="x" * 40)
    extra = replaced.summary().estimated_tokens.prompt - deleted.summary().estimated_tokens.prompt
    assert extra == pytest.approx(16 * 2 * 10, abs=1)
    pricing = replaced.subject.pricing
    empty, full = pricing.prices.of(np.array([[False] * 4, [True] * 4]))
    assert full == pytest.approx(1)
    assert (empty - full) * pricing.tokens == pytest.approx(4 * 10 - 15 / 4)
    small = Catalog(limits={"prompt_characters": 100})
    for request in (chat("a b c", replacement="x" * 40), chat("a", replacement="x", absence_policy="pad")):
        assert refusal(request, small).field == "config.explanation.replacement"


def test_a_stored_job_keeps_it_and_a_reanalysis_cannot_change_it():
    request, ledger = chat("one two", replacement="[cut]"), Ledger()
    parent = plan(request)
    run(parent, ledger)
    restored = restore_plan(request["snapshot"], parent.summary(), Catalog())
    child, _ = derive(restored, ledger, {"normalizer": "abs_sum"}, Catalog())
    assert child.subject.game.renderer.render(np.array([[True, False]]))[0].messages[0].content == "one [cut]"
    with pytest.raises(RequestError, match="replacement: the stored coalitions depend on this"):
        derive(parent, ledger, {"replacement": "[gone]"}, Catalog())
