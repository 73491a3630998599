"""What the pages say, against what the API says."""

import html
import json
import random
import re

import pytest

from apportion import explain
from apportion.display.transcript import transcript
from apportion.schema.result import RULES, Label
from apportion.schema.snapshot import Snapshot
from apportion.stored import read_stored
from apportion_app.dashboard.reading import Reading
from apportion_store.jobs import get_job
from apportion_store.tables import contents
from tests.dashboard.visitor import chart, marks, section, text_of
from tests.media.samples import audio, bursts, drawing, image, recorded, showing
from tests.service.harness import mock_job, scripted_job, table_job


@pytest.fixture
def show(site, api, visit):
    """Runs a job, and returns its page."""
    visitor = visit("read")
    return lambda body: visitor.job(site.finish(body, api))


def test_the_waterfall_leads_from_base_to_grand_value(show):
    page = show(table_job([10, 13, 9, 14]))
    assert chart(page, "waterfall") == [("With no parts", 10), ("p0", 4), ("p1", 0), ("With all parts", 14)]
    assert "The score was raised most by p0." in text_of(page)
    assert "The values are exact" in page
    assert "The values add up" in page


def test_regions_and_stretches_stand_in_the_conversation_by_name(show):
    asked = showing(image(drawing()), audio(recorded(bursts())), "What is this?")
    page = show(mock_job(asked["content"], {"regions": 2, "zoom": 1}))
    assert "[image 1, top right]" in text_of(page)
    assert "[audio 1, 0.00-0." in text_of(page)
    assert "\ufffc" not in page


def test_a_residual_has_its_own_bar(show):
    page = show(table_job([0, 1, 2, 10], {"estimator": "loo"}))
    assert chart(page, "waterfall")[1:] == [("p1", 9), ("p0", 8), ("Residual", -7), ("With all parts", 10)]
    assert "They leave a residual of −7." in text_of(page)
    assert "no intervals" in page


def test_other_estimands_have_no_waterfall(show):
    page = show(table_job([0, 1, 1, 2, 0, 1, 1, 2], {"estimand": "banzhaf", "interactions": 1}))
    assert chart(page, "bars") == [("p0", 1), ("p1", 1), ("p2", 0)]
    assert 'id="waterfall"' not in page
    audit = text_of(section(page, "audit"))
    assert "need not add up" in audit
    assert "Never changes the score: p2." in audit
    assert "Interchangeable in every combination: p0, p1." in audit


def test_a_game_that_never_moves_has_no_colour(show):
    page = show(table_job([5, 5, 5, 5]))
    assert "No combination of parts changed the score" in page
    assert re.findall('<mark class="(.*?)"', page) == ["level0"] * 2


def test_documents_tools_and_the_held_question(show):
    snapshot = {
        "messages": [{"role": "user", "content": "<doc>Go.</doc><doc id=7>Stay.</doc> Why <i?"}],
        "tools": [{"type": "function", "function": {"name": "walk", "description": "Walks far."}}],
    }
    page = show({"snapshot": snapshot, "config": {"backend": {"kind": "mock"}}})
    assert [name for name, _ in chart(page, "documents")] == [
        "Tool walk",
        "Document 2",
        "Document 7",
    ]
    tool, *documents = re.findall("<mark.*?>(.*?)</mark>", section(page, "transcript"))
    assert (json.loads(html.unescape(tool)), documents) == (snapshot["tools"][0], ["Go.", "Stay."])
    assert re.findall('class="held question"[^>]*>(.*?)</span>', page) == ["Why &lt;i?"]
    assert "so its claims have no sources of their own" in page


def test_a_zoomed_job_shows_its_pieces(show):
    snapshot = {"messages": [{"role": "user", "content": "<doc>Go on. Stay put.</doc> Why?"}]}
    config = {"backend": {"kind": "mock"}, "explanation": {"players": "documents", "zoom": 1}}
    page = show({"snapshot": snapshot, "config": config})
    assert chart(page, "zoom-1") == [("Go on.", 0.5), ("Stay put.", 0.5)]


def test_themes_pairs_and_curves(show):
    asked = {"groups": {"<b>both": [0, 1]}, "interactions": 1, "curves": True, "normalizer": "abs_sum"}
    page = show(table_job([0, 1, 2, 7], asked))
    assert chart(page, "themes") == [("<b>both", 7)]
    assert chart(page, "pairs") == [("p0 with p1", 4)]
    assert section(page, "curves").count('class="ranked"') == 4
    assert "p1+4.000.571" in text_of(page)


def test_many_players_are_all_coloured_and_folded_in_charts(site, api, visit):
    job = site.finish(
        scripted_job(words=120, explanation={"estimator": "leverage", "budget": {"per_player": 4}}), api
    )
    page, result = visit("read").job(job), site.result(job, api)
    assert marks(page) == [(number, label["text"]) for number, label in enumerate(result["labels"], 1)]
    assert page.count(' unclear" id="part-') == len(result["audit"]["indistinguishable_from_zero"]) > 0
    largest = sorted(result["values"], key=abs, reverse=True)[:12]
    assert [value for _, value in chart(page, "bars")] == pytest.approx(largest, abs=abs(largest[0]) / 100)
    (_, base), *steps, (_, grand) = chart(page, "waterfall")
    assert steps[-1][0] == "112 others"
    assert base + sum(value for _, value in steps) == pytest.approx(grand, abs=0.01)


def test_players_in_several_spans_and_in_tool_calls(show):
    call = {"function": {"name": "track", "arguments": '{"order": 12}'}}
    messages = [
        {"role": "system", "content": "😀 Be brief."},
        {"role": "user", "content": "😀 Where is it?"},
        {"role": "assistant", "content": "Looking.", "tool_calls": [call]},
        {"role": "tool", "content": "Due Friday."},
    ]
    snapshot = {"snapshot": {"messages": messages}}
    page = show(mock_job(explanation={"players": "messages", "roles": ["assistant"]}) | snapshot)
    assert marks(page) == [(1, "Looking."), (1, '{"order": 12}')]
    spans = [{"quote": "Friday", "name": "when"}, {"quote": "brief"}, {"quote": "Where", "name": "when"}]
    page = show(mock_job(explanation={"spans": spans}) | snapshot)
    assert marks(page) == [(2, "brief"), (1, "Where"), (1, "Friday")]
    assert all(message["content"] in text_of(section(page, "transcript")) for message in messages)
    assert dict(chart(page, "messages")).keys() == {"Several messages", "Message 1 system"}
    assert "The mock model is for testing" in page


@pytest.mark.parametrize("seed", range(20))
def test_a_transcript_holds_every_character_once(seed):
    pick = random.Random(seed)
    pieces = ["a", "שלום", "你好", "😀", ". ", " ", "\n", "\n\n", "\t", "<"]
    texts = ["".join(["x", *pick.choices(pieces, k=8)]) for _ in range(3)]
    snapshot = {"messages": [{"role": "user", "content": text} for text in texts]}
    asked = {"players": pick.choice(["tokens", "sentences", "paragraphs", "messages"]), "estimator": "loo"}
    result = explain(mock_job(explanation=asked) | {"snapshot": snapshot})
    turns = transcript(*read_stored(snapshot, RULES), Reading(result)).turns
    assert ["".join(piece.text for piece in turn.content) for turn in turns] == texts
    coloured = [piece.text for turn in turns for piece in turn.content if piece.part]
    assert coloured == [label.text for label in result.labels]


def test_features_show_their_values():
    labels = [Label(text=f"{name} = 3", name=name) for name in "ab"]
    reading = Reading(explain(table_job([0, 1, 2, 3])).model_copy(update={"labels": labels}))
    snapshot = Snapshot(features={"a": 3, "b": 3}, background=[{"a": 0, "b": 0}])
    assert [item.text for item in transcript(snapshot, None, reading).items] == ["a = 3", "b = 3"]
    assert [row.bar.name for row in reading.bars().rows] == ["b = 3", "a = 3"]


@pytest.mark.parametrize("size", [5e-324, 1e-200, 1e-9, 1, 1e9, 1e99])
@pytest.mark.parametrize("offset", [0, 1e15, -3])
def test_charts_stay_in_their_frames_at_any_scale(size, offset):
    pick = random.Random(0)
    payoffs = [offset + size * pick.uniform(-3, 3) for _ in range(8)]
    reading = Reading(explain(table_job(payoffs, {"curves": True})))
    for drawn in (reading.bars(), reading.waterfall()):
        assert all(0 <= place <= 100 for row in drawn.rows for place in (row.start, row.end))
        assert 1 <= len(drawn.scale.ticks) <= 6
        assert len({text for _, text in drawn.scale.ticks}) == len(drawn.scale.ticks)
    assert all(0 <= y <= 100 for plot in reading.plots().values() for (_, y), _ in plot.by_value)


def test_an_erased_job_keeps_only_its_record(site, api, visit):
    job = site.finish(mock_job("zebrawood", metadata={"who": "zebrawood"}), api)
    assert api.delete(f"/v1/jobs/{job['id']}").status_code == 204
    visitor = visit("read")
    report = text_of(visitor.job(job, "/report"))
    assert all(text in report for text in ("text was erased", "on request", "Verified.", "Not checked"))
    assert "zebrawood" not in report + visitor.job(job) + visitor.read()
    assert visitor.get(f"/jobs/{job['id']}/bundle").status_code == 410


def store_result(site, api, job, result):
    stored = get_job(site.store, api.tenant, job["id"])
    content = stored.secret.encrypt(json.dumps(result).encode())
    with site.store.database.write() as connection:
        connection.execute(contents.update().where(contents.c.number == stored.number).values(result=content))


def test_citations_name_the_parts_that_raise_each_sentence(site, api, visit):
    """Only a model that scores gives citations, so these are written into a stored result."""
    job = site.finish(table_job(), api)
    rest = {"start": 0, "end": 4, "intervals": None, "base_value": 0, "grand_value": 1}
    cited = [{"text": "<i>", "values": [1, -2, 3], **rest}, {"text": "Two.", "values": [0, -1, 0], **rest}]
    store_result(site, api, job, site.result(job, api) | {"answer": "Text.", "citations": cited})
    shown = text_of(section(visit("read").job(job), "citations"))
    assert "1 <i> +3.00 p2 1 more source. +1.00 p0 2 Two. No source in the prompt." in shown


def test_citations_show_only_the_sources_that_the_result_names(site, api, visit):
    job = site.finish(table_job(), api)
    rest = {"start": 0, "end": 4, "values": [1, -2, 3], "intervals": None, "base_value": 0, "grand_value": 1}
    argument = {"kind": "tool_argument", "tool": "<b>", "argument": "id"}
    cited = [
        {"text": "Made up.", "support": "none", "sources": [], **rest},
        {"text": "7", "support": "prompt", "sources": [2], **argument, **rest},
    ]
    store_result(site, api, job, site.result(job, api) | {"answer": "Text.", "citations": cited})
    shown = text_of(section(visit("read").job(job), "citations"))
    assert "1 Made up. No source in the prompt. 2 <b>(id): 7 +3.00 p2 The answer" in shown


def test_a_changed_record_fails_verification(site, api, visit):
    job = site.finish(table_job(), api)
    store_result(site, api, job, site.result(job, api) | {"notes": ["Added later."]})
    report = text_of(visit("read").job(job, "/report"))
    assert report.index("Verification failed. The stored files are not") < report.index("Explanation report")
    assert "Failed The stored files" in report
    assert "Verified." not in report


def test_the_list_filters_and_pages(site, api, visit):
    made = [site.finish(table_job(metadata={"team": "a&b" if i % 2 else "c"}), api)["id"] for i in range(6)]
    failed = site.finish(scripted_job(fault="backend"), api)["id"]
    visitor = visit("read")

    def listed(query):
        page = visitor.read(query)
        older = re.search('rel="next" href="/dashboard(.*?)"', page)
        rest = listed(html.unescape(older[1])) if older else []
        return [re.findall('href="/dashboard/jobs/(.*?)"', page), *rest]

    assert listed("?status=&model=&metadata=") == [[failed, *made[::-1]]]
    assert listed("?status=failed") == listed("?model=first") == [[failed]]
    assert listed("?metadata=team%3Da%26b&limit=2") == [[made[5], made[3]], [made[1]]]
    assert listed("?created_before=2020-01-01") == listed("?estimand=banzhaf") == [[]]
    refused = visitor.get("?metadata=team")
    assert (refused.status_code, "key=value" in refused.text) == (422, True)


def test_a_full_table_of_noisy_payoffs_keeps_its_values_and_intervals():
    result = explain(table_job([0, 1, 2, 3]))
    noisy = {"standard_errors": [0.6, 0.6], "intervals": [(-0.5, 2.5), (0.5, 3.5)]}
    noisy["audit"] = result.audit.model_copy(update={"indistinguishable_from_zero": [0]})
    first, second = Reading(result.model_copy(update=noisy)).parts
    assert (first.value, first.interval, first.unclear, second.unclear) == (1, (-0.5, 2.5), True, False)
