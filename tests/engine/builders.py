"""Short ways to write requests."""

import pytest

from apportion import Catalog, RequestError
from apportion.backends.declarations import DEFAULT_MODEL_ID
from apportion.plan import make_plan
from apportion.schema.parsing import parse
from apportion.schema.request import Request

MOCK = {"kind": "mock", "model_id": "stub"}
REAL = {"kind": "transformers", "model_id": DEFAULT_MODEL_ID}


def user(content):
    return {"role": "user", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


def chat(*messages, backend=MOCK, generation=None, **explanation):
    return {
        "snapshot": {"messages": [user(one) if isinstance(one, str) else one for one in messages]},
        "config": {"backend": backend, "generation": generation or {}, "explanation": explanation},
    }


def table(payoffs, **explanation):
    names = [f"p{index}" for index in range(len(payoffs).bit_length() - 1)]
    return {"snapshot": {"players": names, "payoffs": list(payoffs)}, "config": {"explanation": explanation}}


def plan(request, catalog=None):
    return make_plan(parse(Request, request), catalog or Catalog())


def players(request):
    return [label.text for label in plan(request).summary().players]


def refusal(request, catalog=None):
    with pytest.raises(RequestError) as caught:
        plan(request, catalog)
    return caught.value
