"""A compliance officer's work in Chromium: finding, exporting, holding and erasing jobs."""

import csv
import json
from pathlib import Path

from playwright.sync_api import expect

from apportion_store.archive.envelopes import trusted_keys, verified_payload
from tests.dashboard.visitor import text_of
from tests.service.harness import mock_study, table_job

CUSTOMER = {"customer": "c-17"}


def click(page, name, role="link"):
    with page.expect_navigation():
        page.get_by_role(role, name=name, exact=True).click()


def download(page, name, role="link"):
    with page.expect_download() as started:
        page.get_by_role(role, name=name, exact=True).click()
    return started.value.suggested_filename, Path(started.value.path()).read_bytes()


def sign_in(page, key):
    page.get_by_label("API key").fill(key)
    click(page, "Sign in", "button")


def listed(page, within="main"):
    return page.locator(f"{within} .jobs code").all_text_contents()


def said(page):
    return " ".join(page.locator("main").inner_text().split())


def erased(api):
    return {job["id"] for job in api.get("/v1/jobs", params={"only": "erased"}).json()["items"]}


def derive(site, api, parent):
    change = {"explanation": {"estimand": "banzhaf"}}
    return site.final(api.post(f"/v1/jobs/{parent}/reanalyses", json=change).json(), api)["id"]


def test_a_link_keeps_its_filters_through_sign_in_and_the_list_pages_and_exports(site, api, signed_in, lapse):
    other, *jobs = (site.finish(table_job(metadata=one), api) for one in [{}, *[CUSTOMER] * 5])
    newest, day = [job["id"] for job in jobs[::-1]], jobs[0]["created_at"][:10]
    page, key = signed_in(), site.key("read", tenant=api.tenant)
    page.goto("/dashboard?metadata=+customer+%3D+c-17%C2%A0&model=table+&limit=2")
    sign_in(page, key)
    assert (page.locator("#count strong").inner_text(), listed(page)) == ("5 jobs", newest[:2])
    for step, start in [("Older", 2), ("Older", 4), ("Newer", 2)]:
        click(page, step)
        assert listed(page) == newest[start : start + 2]

    lapse(page)
    click(page, "Export as CSV")
    assert "nothing was downloaded" in said(page)
    sign_in(page, key)
    name, content = download(page, "Export as CSV")
    rows = csv.DictReader(content.decode("utf-8-sig").splitlines())
    assert (name, [row["id"] for row in rows]) == ("jobs.csv", newest)

    page.get_by_label("From").fill(day)
    page.get_by_label("Before").fill(day)
    click(page, "Filter", "button")
    assert listed(page) == [job["id"] for job in jobs[::-1] if job["created_at"].startswith(day)]
    page.get_by_label("Job id").fill(f" {other['id'].upper()}.envelope.json ")
    click(page, "Find", "button")
    assert page.url.endswith(f"/jobs/{other['id']}")


def test_a_filter_that_cannot_match_says_why_in_the_pages_words(site, api, visit):
    spaced, visitor = site.finish(table_job(metadata={"name": "Ann "}), api), visit("read")
    assert spaced["id"] in visitor.read("?metadata=name%3DAnn+")
    for path, words in {
        "?created_from=2027-01-02&created_before=2027-01-01": "Before must be later than From.",
        "?created_from=2027": "Write From as a date",
        "/jobs.csv?status=lost": "cannot use: “status”",
        "?metadata=a%3D1&metadata=a%3D2": "A job has one value for each key",
        "/find?id=0664": "An id has 32 digits",
        f"/find?id={'0' * 32}": "has no job with this id",
    }.items():
        page = text_of(visitor.get(path).text)
        assert (words in page, "No job matches" in page) == (True, False), path


def test_holds_are_placed_inherited_lifted_and_logged(site, api, signed_in):
    parent, _ = (site.finish(table_job(), api)["id"] for _ in range(2))
    child, page = derive(site, api, parent), signed_in("admin")
    page.goto(f"/dashboard/jobs/{child}")
    click(page, "Place a legal hold", "button")
    page.goto("/dashboard?only=held")
    assert listed(page) == [child, parent]
    assert page.locator(".badge.held").all_text_contents() == ["Legal hold", "Inherited hold"]
    page.goto(f"/dashboard/erase?id={parent}")
    assert "Nothing can be erased until an admin lifts the hold" in said(page)
    assert page.locator("main button").count() == 0

    click(page, parent)
    assert "inherits a legal hold" in said(page)
    click(page, child)
    click(page, "Lift the hold", "button")
    assert not api.get(f"/v1/jobs/{child}").json()["on_hold"]
    click(page, "Who has read it")
    done = [what for what in page.locator("td:nth-child(2)").all_text_contents() if "Read" not in what]
    assert done == ["Lifted the legal hold", "Placed a legal hold"]
    assert set(page.locator("td a").all_text_contents()) == {child}


def test_one_job_is_erased_after_a_lapse_and_its_record_verifies(site, api, signed_in, lapse):
    job, _ = (site.finish(table_job(), api)["id"] for _ in range(2))
    child, page = derive(site, api, job), signed_in("erase", "manifests")
    page.goto(f"/dashboard/jobs/{job}")
    click(page, "Erase this job…")
    lapse(page)
    click(page, "Erase 2 jobs", "button")
    sign_in(page, site.key("erase", "manifests", tenant=api.tenant))
    assert (listed(page), "1 derived job" in said(page), erased(api)) == ([child, job], True, set())
    click(page, "Erase 2 jobs", "button")
    assert ("2 jobs erased" in said(page), erased(api)) == (True, {job, child})

    page.goto(f"/dashboard/jobs/{job}")
    name, record = download(page, "Download the erasure record")
    keys = trusted_keys([download(page, "Download the public key")[1]])
    signed = json.loads(verified_payload(record, keys, name))["predicate"]
    assert (name, signed["job_id"], signed["reason"]) == (f"{job}.erasure.json", job, "request")


def test_a_study_is_paged_through_and_erased_from_its_page(site, api, signed_in):
    study = api.post("/v1/studies", json=mock_study(3), headers={"Prefer": "wait=120"}).json()["id"]
    members = {one["id"] for one in api.get(f"/v1/studies/{study}/jobs").json()["items"]}
    site.finish(table_job(), api)
    page = signed_in("erase", "manifests")
    page.goto(f"/dashboard/studies/{study}?limit=2")
    with page.expect_navigation():
        page.locator("a[rel=next]").click()
    assert page.locator("#jobs tbody tr").count() == 1
    click(page, "Erase…")
    assert (f"All that is left of the study {study}" in said(page), erased(api)) == (True, set())
    click(page, "Erase 3 jobs", "button")
    assert erased(api) == members
    page.goto(f"/dashboard/studies/{study}")
    assert "This study’s text was erased" in said(page)


def test_a_customers_erasure_takes_what_it_said_and_no_more(site, api, signed_in):
    own, held = (site.finish(table_job(metadata={"customer": "c1"}), api)["id"] for _ in range(2))
    api.put(f"/v1/jobs/{held}/hold")
    study = api.post("/v1/studies", json=mock_study(3), headers={"Prefer": "wait=120"}).json()["id"]
    member = api.get(f"/v1/studies/{study}/jobs").json()["items"][1]["id"]
    page = signed_in("erase", "read")
    page.goto("/dashboard/erase")
    page.get_by_label("A customer’s jobs").fill("customer = c1 ")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    assert (listed(page, "#going"), listed(page, "#held")) == ([member, own], [held])
    assert f"1 of the 3 conversations of the study {study}" in said(page)

    late = site.finish(table_job(metadata={"customer": "c1"}), api)["id"]
    api.delete(f"/v1/jobs/{held}/hold")
    click(page, "Erase 2 jobs", "button")
    assert (erased(api), listed(page, "#going")) == ({member, own}, [late, held])
    lines = download(page, "Download the erasure records", "button")[1].splitlines()
    assert lines == [api.get(f"/v1/jobs/{one}/erasure").content for one in (member, own)]

    page.goto(f"/dashboard/erase?id={study}")
    assert f"All that is left of the study {study}: 2 conversations" in said(page)
    click(page, "Erase 2 jobs", "button")
    assert api.get(f"/v1/studies/{study}").json()["erased_at"]
    assert not {late, held} & erased(api)


def test_a_key_is_offered_and_allowed_only_what_its_scopes_give(site, api, signed_in, visit):
    job = site.finish(table_job(metadata=CUSTOMER), api)["id"]
    for scope in ("read", "manifests"):
        page, visitor = signed_in(scope), visit(scope)
        page.goto("/dashboard")
        assert (b"c-17" in download(page, "Export as CSV")[1]) == ("c-17" in said(page)) == (scope == "read")
        click(page, job)
        assert page.locator("#custody .actions > *").all_text_contents() == ["Download the public key"]
        assert not {"Erase", "Access log"} & set(page.locator("nav a").all_text_contents())
        refused = [visitor.post(path, ids=job) for path in (f"/erase?id={job}", f"/jobs/{job}/hold")]
        refused += map(visitor.get, ("/erase", "/access-log"))
        assert [one.status_code for one in refused] == [403] * 4
    assert visitor.get("/jobs.csv?metadata=customer%3Dc-17").status_code == 403

    eraser = visit("erase")
    assert eraser.get().headers["location"] == "/dashboard/erase"
    assert job in eraser.read("/erase?metadata=customer%3Dc-17")
    assert api.get("/v1/access-log").json()["items"][0]["action"] == "match"
    assert eraser.post("/erasures.jsonl", ids=job).status_code == 403


def test_a_lapsed_download_saves_nothing_and_an_older_tab_signs_out(site, api, signed_in, lapse):
    job, older = site.finish(table_job(), api)["id"], signed_in("manifests")
    older.goto("/dashboard")
    page = older.context.new_page()
    page.goto(f"/dashboard/jobs/{job}")
    expect(page.locator("#verification")).to_contain_text("Verified.")
    lapse(page)
    with page.expect_navigation() as shown:
        page.get_by_role("link", name="signed manifest").click()
    assert shown.value.status == 401
    sign_in(page, site.key("manifests", tenant=api.tenant))
    envelope = api.get(f"/v1/jobs/{job}/envelope").content
    assert download(page, "signed manifest") == (f"{job}.envelope.json", envelope)

    click(older, "Sign out", "button")
    page.reload()
    assert [one.locator("h1").inner_text() for one in (older, page)] == ["Sign in"] * 2


def test_the_api_docs_need_no_other_host(page):
    click(page, "API docs")
    expect(page.get_by_text("/v1/erasures", exact=True)).to_be_visible()
