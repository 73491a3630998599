"""A server that reads only part of a prompt fails the job, however it cuts."""

import pytest

from apportion import BackendError
from apportion.explain import run
from apportion.games.ledger import Ledger
from tests.backends.api_jobs import job, keyword, planned_job
from tests.backends.fake_server import completion, serving
from tests.engine.builders import assistant

# Two words, then 300, then one. With 64 for the answer, they need a context of about 370.
MESSAGES = ("Hello there", assistant("word " * 300), "refund", assistant("yes"))


def drop_messages(sizes, context):
    while len(sizes) > 1 and sum(sizes) > context:
        sizes = sizes[1:]
    return sum(sizes)


def drop_tokens(sizes, context):
    return min(sum(sizes), context)


def drop_blocks(sizes, context):
    return sum(sizes) if sum(sizes) <= context else sum(sizes) % (context // 2) + 1


def counting(read, context):
    def respond(body):
        sizes = [len(message["content"].split()) for message in body["messages"]]
        return keyword(body) | {"usage": {"prompt_tokens": read(sizes, context)}}

    return serving(respond)


@pytest.mark.parametrize("read", [drop_messages, drop_tokens, drop_blocks])
@pytest.mark.parametrize("context", [100, 302, 360])
def test_a_cut_fails_the_job_before_any_coalition_is_paid_for(read, context):
    with counting(read, context) as server, pytest.raises(BackendError, match="cuts this prompt"):
        job(server, *MESSAGES, players="messages")
    assert len(server.bodies) == 2


def test_a_prompt_that_fits_costs_two_calls_more_as_planned():
    ledger = Ledger()
    with counting(drop_messages, 380) as server:
        planned = planned_job(server, *MESSAGES, players="messages")
        assert run(planned, ledger).values == pytest.approx([0, 0, 1])
    assert len(server.bodies) == planned.summary().model_calls == ledger.usage["calls"] == 8 + 2


@pytest.mark.parametrize(
    "probed", [completion("the"), completion("the") | {"usage": None}, (400, {"error": "Too long."})]
)
def test_a_server_that_gives_no_true_count_is_not_accused(probed):
    with serving(lambda body: probed if body["max_tokens"] == 1 else keyword(body)) as server:
        assert job(server, *MESSAGES, players="messages").values == pytest.approx([0, 0, 1])


def test_the_check_can_be_declared_off():
    with counting(drop_tokens, 100) as server:
        job(server, *MESSAGES, players="messages", model={"check_context": False})
    assert len(server.bodies) == 8
