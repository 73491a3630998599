"""A result in a notebook, and the names and folds that it shares with the dashboard."""

import random
import re

import pytest

from apportion import explain
from apportion.display.findings import Findings
from apportion.display.folds import folds
from apportion.display.names import names_of
from apportion.display.transcript import transcript, transcript_of
from apportion.schema.result import RULES, Label, Result
from apportion.stored import read_stored
from tests.dashboard.shop import DESCALING, RETURNS, shop_job
from tests.dashboard.visitor import text_of
from tests.service.harness import mock_job, table_job


@pytest.fixture(scope="module")
def result(site):
    """From its JSON alone, as a client has it."""
    return Result.model_validate(site.result(site.finish(shop_job())))


def test_it_shows_claims_sources_and_colours_with_no_script_or_style_sheet(result, signed_in):
    shown, page = result._repr_html_(), signed_in()
    assert "<script" not in shown
    assert "\u202e" not in shown
    page.set_content(
        f'<body style="color: white; background: black">{re.sub("(?s)<style>.*</style>", "", shown)}'
    )
    first, second, third = page.locator(".claim").all_inner_texts()
    assert (RETURNS in first, DESCALING in second) == (True, True)
    assert third.split("\n\n") == ["3 Zebras win $5 <b>or $6</b>.", "No source in the prompt."]
    looks = "mark => [getComputedStyle(mark).color, getComputedStyle(mark).backgroundColor]"
    assert page.locator("mark.up5").evaluate(looks) == ["rgb(255, 255, 255)", "rgba(230, 140, 20, 0.62)"]
    assert page.locator("mark").all_text_contents() == [label.text for label in result.labels]
    assert page.locator(".question").text_content() == "What now?"
    assert page.locator("[id], [href], input").count() == 0


def test_results_without_claims_show_their_strongest_parts():
    assert "The score was raised most by p0." in text_of(explain(table_job([0, 3, 0, 3]))._repr_html_())
    call = {"function": {"name": "track", "arguments": '{"order": 12}'}}
    messages = [
        {"role": "assistant", "content": "A … b.", "tool_calls": [call]},
        {"role": "tool", "content": "c"},
    ]
    spread = explain(mock_job(explanation={"players": "messages"}) | {"snapshot": {"messages": messages}})
    first = transcript_of(Findings(spread)).turns[0]
    assert (first.content[0].text, first.calls[0][1][0].text) == ("A … b.", '{"order": 12}')
    assert spread.answer in spread._repr_html_()


def test_tables_of_players_and_of_citations(result):
    players, cited = result.to_pandas(), result.to_pandas("citations")
    assert players["value"].tolist() == result.values
    assert list(zip(players["low"], players["high"], strict=True)) == result.intervals
    assert players.groupby("document_name")["value"].sum().idxmax() == "returns"
    assert cited["text"].tolist()[:2] == [RETURNS, DESCALING]
    assert (cited["support"].tolist(), cited["player"].isna().tolist()) == (
        ["prompt", "prompt", "none"],
        [False, False, True],
    )
    assert explain(table_job()).to_pandas("citations").empty
    with pytest.raises(ValueError, match='"players" or "citations"'):
        result.to_pandas("claims")


def test_parts_that_start_alike_and_repeated_words_have_different_names():
    opening = "Please keep the order number at hand, because our colleagues at the"
    texts = [f"{opening} {desk} desk cannot look up a case without it." for desk in ("returns", "repairs")]
    returns, repairs = names_of([Label(text=text) for text in texts])
    assert ("returns desk" in returns.within(70), "repairs desk" in repairs.within(70)) == (True, True)
    assert returns.within(70).startswith("Please keep")
    words = names_of([Label(text=word, role="user") for word in ("the", "cat", "saw", "the", "<i>", "the")])
    places = [text_of(name.place) for name in words if name.repeated]
    assert places == ["user, 1 of 3", "user, 2 of 3, after saw", "user, 3 of 3, after <i>"]


@pytest.mark.parametrize(("half_width", "uncertain"), [(0.1, False), (0.8, True)])
def test_the_order_of_the_top_parts_is_uncertain_where_their_errors_reach(half_width, uncertain):
    exact = explain(table_job([0, 3, 2, 5]))
    intervals = [(value - half_width, value + half_width) for value in exact.values]
    sampled = exact.model_copy(update={"intervals": intervals, "standard_errors": [half_width / 2] * 2})
    assert ("uncertain: p0 and p1" in text_of(sampled._repr_html_())) == uncertain


@pytest.mark.parametrize("seed", range(6))
def test_folds_hold_every_character_once_and_one_document_each(seed):
    pick = random.Random(seed)
    texts = [f"Text {index}. " + "Word " * pick.choice([3, 60]) + "end." for index in range(4)]
    shape = pick.choice(['<doc id="1">\n{}\n</doc>\n', '{{"text": "{}"}}\n', "Document 1: {}\n\n"])
    body = mock_job("".join(map(shape.format, texts)) + "\nWhy?", {"estimator": "loo"})
    (turn,) = transcript(*read_stored(body["snapshot"], RULES), Findings(explain(body))).turns
    folded = list(folds(turn.content))
    whole = "".join(piece.text for fold in folded for piece in fold.pieces)
    assert whole == body["snapshot"]["messages"][0]["content"]
    documents = [{part.label.document for part in one.parts} for one in folded if one.document is not None]
    assert documents == [{index} for index, text in enumerate(texts) if len(text) > 200]
