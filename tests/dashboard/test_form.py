"""The one form: what it reads, what it shows before anything is spent, and that it loses nothing."""

import html
import json
import re

import pytest
from playwright.sync_api import expect

from apportion_app.dashboard.wording import duration, in_page_words, price
from tests.dashboard.visitor import marks, section, text_of
from tests.media.samples import image, noise, showing
from tests.service.harness import mock_job, mock_study, table_job

MESSAGES = [
    {"role": "system", "content": "Returns take 30 days. The café is closed."},
    {"role": "user", "content": "How long do returns take?"},
    {"role": "assistant", "content": "Returns take 30 days."},
]
LOG = {"model": "gpt-4o", "messages": MESSAGES}
MOCK = {"model": "mock:mock"}
HOSTILE = "\n</textarea><script>alert(1)</script> {{7*7}} a+b&c=d%20\u202e\n"


def request_of(api, job):
    return api.get(f"/v1/jobs/{job['id']}/request").json()


def job_ids(api):
    return [job["id"] for job in api.get("/v1/jobs").json()["items"]]


def fields_in(page):
    texts = re.findall(r'<textarea id="(\w+)"[^>]*>\n(.*?)</textarea>', page, re.S)
    chosen = re.findall(r'<select id="(\w+)"(?:(?!</select>).)*?value="([^"]*)" selected', page, re.S)
    budget = re.findall(r'<input id="(budget)"[^>]* value="(.*?)"', page)
    ticked = re.findall(r'id="(curves)"[^>]* checked', page)
    found = [*texts, *chosen, *budget, *((name, "on") for name in ticked)]
    return {name: html.unescape(value) for name, value in found if value}


def upload(visitor, content, **fields):
    """As the script posts a file."""
    line = str(visitor.http.build_request("GET", "", params={"token": visitor.token(), **fields}).url.params)
    headers = {"Content-Type": "application/octet-stream"}
    return visitor.http.post(
        "/dashboard/new", content=f"{line}&file=log\n".encode() + content, headers=headers
    )


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def test_every_setting_applies_to_a_pasted_log_and_the_preview_is_the_plan(site, api, visit):
    visitor, own = visit("submit"), {"explanation": {"players": "tokens", "seed": 5}}
    chosen = {"model": "copying:copier", "players": "sentences", "budget": "6", "curves": "on"}
    fields = chosen | {"log": json.dumps(LOG | {"config": own, "metadata": {"ticket": 7}})}
    preview = section(visitor.post("/new", **fields).text, "preview")
    assert job_ids(api) == []
    assert "Your choice replaces the log’s own way to split the text." in text_of(preview)

    posted = request_of(api, job := visitor.explain(**fields))
    explanation = {"players": "sentences", "seed": 5, "budget": {"evaluations": 6}, "curves": True}
    config = {"explanation": explanation, "backend": {"kind": "copying", "model_id": "copier"}}
    assert posted == {"snapshot": LOG, "metadata": {"ticket": 7}, "config": config}
    assert [text for _, text in marks(preview)] == [one["text"] for one in site.result(job, api)["labels"]]
    plan, again = api.post("/v1/plans", json=posted).json(), text_of(visitor.post("/new", **fields).text)
    assert f"About {price(plan['estimated_price'])}, in the currency" in again
    assert f"Time {duration(plan['estimated_seconds']).capitalize()}" in again


def test_only_what_was_previewed_runs_and_only_once(api, visit):
    visitor = visit("admin")
    for given in ({"user": "Two\r\nlines"}, {"log": json.dumps(mock_study(2))}):
        fields = visitor.previewed(**given, **MOCK)
        changed = visitor.post("/new", **fields | {"players": "messages"})
        assert "had changed since its preview, so nothing was run" in changed.text
        assert len({visitor.post("/new", **fields).headers["location"] for _ in range(2)}) == 1
    *_, typed = ids = job_ids(api)
    assert len(ids) == 3
    assert request_of(api, {"id": typed})["snapshot"] == {
        "messages": [{"role": "user", "content": "Two\nlines"}]
    }


def test_a_refusal_marks_its_field_in_plain_words_and_keeps_every_field(api, visit):
    visitor, log = visit("admin"), json.dumps(LOG)
    settings = lambda **keys: {"log": json.dumps(mock_job(explanation=keys))}  # noqa: E731
    for sent, field, said in [
        ({}, "log", "Paste a log, choose a file, or type a conversation."),
        (
            {"system": "Be brief.", "user": " \u200b", "assistant": HOSTILE},
            "user",
            "Type what the user asked.",
        ),
        ({"log": log, "assistant": "Yes"}, "user", "holds a pasted log and a typed conversation"),
        ({"log": "Why?"}, "log", "type it as a conversation"),
        ({"log": f"{log}\n\n{log[:-1]}\n{log}"}, "log", "At line 3: Not valid JSON"),
        ({"log": f'{log}\n{{"messages": 5}}', **MOCK}, "log", "At line 2, messages:"),
        (settings(budgett=1), "log", "At config.explanation.budgett: Unknown key; did you mean 'budget'?"),
        (settings(language="no such"), "log", "Give a language's code"),
        (settings(value_fn="tfidf_cosine", citations=True), "log", "cannot find each claim's sources"),
        (
            {"user": "a " * 2001, "players": "tokens"},
            "players",
            "2000 parts; split the text into larger parts",
        ),
        ({"user": "Hi", "players": "documents"}, "players", "No documents were found; split the text into"),
        ({"log": log, "model": "api:gone"}, "model", "This model is not offered here"),
        ({"log": log, "budget": "1,000", "curves": "on"}, "budget", "Give a whole number"),
        ({"log": json.dumps(table_job()), "players": "tokens"}, "players", "This applies to conversations"),
    ]:
        response = visitor.post("/new", **sent)
        marked = re.findall(r'id="(\w+)"[^>]*aria-invalid', response.text)
        alert = text_of(re.search('id="mistake".*?>(.*?)</p>', response.text)[1])
        assert (response.status_code, marked, said in alert) == (422, [field], True), alert
        assert fields_in(response.text) == sent
    assert "save it in a file" in visitor.post("/new", log="a" * 1_600_001).text
    assert (
        "over 200000 bytes"
        in upload(visitor, json.dumps(mock_job("€" * 70_000), ensure_ascii=False).encode()).text
    )
    unasked = {"messages": [MESSAGES[0], {"role": "user", "content": " "}]}
    assert "last message is empty" in visitor.post("/new", log=json.dumps(unasked), **MOCK).text
    assert job_ids(api) == []


def test_files_as_people_save_them_give_the_same_preview(visit):
    visitor, line = visit("submit"), json.dumps(LOG, ensure_ascii=False)
    for text, title in [
        (json.dumps(LOG, indent=2), "One explanation"),
        (f"{line}\n\n{line}\n", "A study of 2"),
    ]:
        saved = [text.replace("\n", "\r\n").encode(codec) for codec in ("utf-8-sig", "utf-16", "utf-16-be")]
        [seen] = {text_of(upload(visitor, one, **MOCK).text) for one in (text.encode(), *saved)}
        assert title in seen
        assert "The café is closed." in seen
    assert "save it as UTF-8" in upload(visitor, line.encode("cp1252"), **MOCK).text
    assert "There is no conversation" in upload(visitor, b"", **MOCK).text


def test_an_image_may_take_a_pasted_log_past_the_limit_for_text(site, api, visit):
    log = json.dumps(
        mock_job(showing(image(noise(0, (400, 400))), "What is this?")["content"], {"regions": 2})
    )
    visitor = visit("admin")
    assert len(log) > 600_000
    assert "[image 1, top right]" in dict(marks(visitor.post("/new", log=log).text)).values()
    assert site.final(visitor.explain(log=log), api)["status"] == "succeeded"


def test_any_job_can_be_run_again(site, api, visit):
    visitor = visit("admin")
    typed = {
        "system": "Be brief.",
        "user": HOSTILE,
        "players": "tokens",
        "budget": "20",
        "curves": "on",
        **MOCK,
    }
    first = site.final(visitor.explain(**typed), api)
    assert f"/dashboard/new?job={first['id']}" in visitor.job(first)
    assert fields_in(visitor.read(f"/new?job={first['id']}")) == typed

    derived = api.post(f"/v1/jobs/{first['id']}/reanalyses", json={"explanation": {"estimand": "banzhaf"}})
    bodies = [table_job(), mock_job("One\r\ntwo", metadata={"a": 1}), LOG | {"config": mock_job()["config"]}]
    for job in [derived.json(), *(site.submit(body, api) for body in bodies)]:
        again = visitor.explain(**fields_in(visitor.read(f"/new?job={job['id']}")))
        before, after = (api.post("/v1/plans", json=request_of(api, one)).json() for one in (job, again))
        assert (before["config"], before["players"]) == (after["config"], after["players"])
        assert site.poll(again, api)["metadata"] == job["metadata"]

    assert visit("submit").get(f"/new?job={first['id']}").status_code == 403
    assert "/dashboard/new" not in visit("read").job(first)


def test_without_a_script_a_lapsed_sign_in_loses_nothing_and_another_site_plants_nothing(api, visit):
    visitor = visit("admin")
    fields, own = visitor.previewed(user=HOSTILE, **MOCK), {"Sec-Fetch-Site": "same-origin"}
    outdated = visitor.post("/new", own, token="earlier", **fields)
    planted = visitor.post("/new", {"Sec-Fetch-Site": "cross-site"}, **fields)
    visitor.http.cookies.clear()
    lapsed = visitor.http.post("/dashboard/new", data=fields, headers=own)
    assert fields_in(outdated.text) == fields_in(lapsed.text) == {"user": HOSTILE, **MOCK}
    assert ("earlier sign-in" in outdated.text, "has lapsed" in lapsed.text) == (True, True)
    assert (planted.status_code, fields_in(planted.text), job_ids(api)) == (403, {}, [])


def test_in_a_browser_a_file_outlasts_mistakes_a_lapse_and_an_outage(site, api, page, lapse):
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto("/dashboard/new")
    saved = json.dumps(LOG, indent=2, ensure_ascii=False).replace("\n", "\r\n").encode("utf-16")
    page.get_by_label("Or choose a file").set_input_files({"name": "a.json", "mimeType": "", "buffer": saved})
    page.get_by_label("Paste a log").fill(HOSTILE)
    page.get_by_label("Model", exact=True).select_option("mock:mock")
    press(page, "Preview")
    expect(page.get_by_role("alert")).to_contain_text("holds a pasted log and a file")
    expect(page.get_by_label("Or choose a file")).to_be_focused()
    assert page.get_by_label("Paste a log").input_value() == HOSTILE
    page.get_by_label("Paste a log").fill("")

    lapse(page)
    press(page, "Preview")
    with page.context.expect_page() as opened:
        page.get_by_role("link", name="Sign in again in a new tab").click()
    opened.value.get_by_label("API key").fill(site.key("admin", tenant=api.tenant))
    opened.value.keyboard.press("Enter")
    opened.value.wait_for_url("/dashboard")
    press(page, "Preview")
    expect(page.locator("#preview mark").first).to_have_text("Returns")
    page.get_by_label("Split the text into").select_option("Sentences")
    expect(page.locator("#preview")).to_have_count(0)
    press(page, "Preview")
    expect(page.locator("#preview mark").nth(1)).to_have_text("The café is closed.")
    assert page.evaluate("document.documentElement.scrollWidth") == 375

    # The job is accepted, but its answer never arrives.
    page.route("**/new*", lambda route: (route.fetch(), route.abort()), times=1)
    press(page, "Explain")
    expect(page.get_by_role("alert")).to_contain_text("The server cannot be reached.")
    page.get_by_role("button", name="Explain").dblclick()
    page.wait_for_url("/dashboard/jobs/*")
    assert job_ids(api) == [page.url.rpartition("/")[2]]
    page.get_by_role("link", name="Run again").click()
    assert json.loads(page.get_by_label("Paste a log").input_value()) == {"snapshot": LOG}
    assert page.get_by_label("Split the text into").input_value() == "sentences"


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("no player has 3 evaluations", "No part has 3 combinations."),
        ("set `players` in snapshot.players to 'player'", "Set <code>players</code> in snapshot.players to"),
        (
            "unknown key; the keys here are snapshot, config",
            "Unknown key; the keys here are snapshot, config.",
        ),
        ("`<b>` \u202e", "<code>&lt;b&gt;</code> ⟨U+202E⟩."),
    ],
)
def test_page_words_leave_keys_and_quoted_text_alone(message, shown):
    assert in_page_words(message).startswith(shown)


def test_estimates_are_rounded_as_people_say_them():
    said = ["a few seconds", "about 45 seconds", "about 2 minutes", "about 80 minutes", "about 3 days"]
    assert list(map(duration, [0.2, 43, 100, 4800, 250_000])) == said
    assert list(map(price, [0, 0.000123, 0.5, 1234.5])) == ["0.00", "0.00012", "0.50", "1,234.50"]
