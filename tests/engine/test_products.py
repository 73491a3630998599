"""No list or string of a request multiplies with another into more than the job needs."""

import json

import numpy as np
import pytest

from apportion import explain
from apportion.catalog import Limits
from apportion.games.ledger import Ledger
from apportion.provenance import provenance
from tests.backends.test_prediction import declared, endpoint, rows
from tests.engine.builders import REAL, assistant, chat, plan, refusal

WORDS = [f"w{index}" for index in range(1000)]


def signed(request):
    return provenance(plan(request).summary(), Ledger(), lambda text: f"{len(text):076}")


@pytest.mark.parametrize(
    "settings",
    [
        {"players": "tokens", "groups": {"g": ["w1"] * 100_000}},
        {"players": "tokens", "groups": {f"g{index}": WORDS[:100] for index in range(1000)}},
        {"spans": [{"quote": f"{word} ", "name": word} for word in WORDS[:-1]]},
        {"roles": ["user"] * 500_000},
    ],
    ids=["one long theme", "many themes", "spans", "roles"],
)
def test_a_manifest_stays_small(settings):
    assert len(signed(chat(" ".join(WORDS), **settings)).model_dump_json()) < 5000


def test_a_long_setting_is_signed_as_the_digest_of_its_json():
    groups = {"g": ["a"] * 1000}
    digest = signed(chat("a b", groups=groups)).config["explanation"]["groups"]
    assert int(digest) == len(json.dumps(groups, separators=(",", ":")))


@pytest.mark.parametrize(
    ("settings", "field"),
    [
        ({"groups": {"g": ["a"] * 100_001}}, "groups"),
        ({"value_fn": "contrastive", "value_options": {"foil": "no " * 6000}}, "value_options.foil"),
        ({"terms": [{"value_fn": "label_margin", "labels": ["yes", "no " * 6000]}]}, "terms.0.labels"),
    ],
)
def test_what_is_too_long_is_refused(settings, field):
    assert (
        refusal(chat("a b", assistant("yes"), backend=REAL, **settings)).field
        == f"config.explanation.{field}"
    )


def test_long_text_features_go_out_a_few_rows_at_a_time_and_count_against_the_limit(monkeypatch):
    monkeypatch.setattr("apportion.subjects.rows._CHARACTERS_IN_MEMORY", 20_000)
    request = rows({"text": "x" * 5000, "n": 1}, *({"text": "", "n": index} for index in range(9)))
    with endpoint(lambda text, n: np.char.str_len(text) + n) as server:
        catalog = declared(server.url)
        assert explain(request, catalog).values == pytest.approx([5000, -3])
    assert max(len(json.dumps(body)) for body in server.bodies) < 21_000
    catalog.limits = Limits(rows=100)
    assert "36 predictions, whose text makes each count as 5" in refusal(request, catalog).message
