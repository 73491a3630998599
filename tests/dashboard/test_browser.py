"""The dashboard in headless Chromium. The `page` fixture fails on any breach of the security policy."""

import json
import zipfile

import pytest
from playwright.sync_api import expect

from apportion_store.keys import list_keys, revoke_key
from tests.service.harness import scripted_job, table_job

expect.set_options(timeout=60_000)
SCRIPT = "<script>alert(1)</script> <img/src=x/onerror=alert(2)> &amp; {{7*7}}"


def open_job(page, job, below=""):
    page.goto(f"/dashboard/jobs/{job['id']}{below}")


def test_sign_in_submit_watch_and_read(site, api, page):
    slow = scripted_job(delay=0.3)
    page.get_by_role("link", name="New explanation").click()
    page.get_by_text("Or type a conversation").click()
    page.get_by_label("Instructions").fill(slow["snapshot"]["messages"][0]["content"])
    page.get_by_label("The user’s message").fill(f"{SCRIPT}\nsecond line")
    page.get_by_label("Model", exact=True).select_option("first")
    page.get_by_label("Split the text into").select_option("tokens")
    page.get_by_role("button", name="Preview").click()
    page.get_by_role("button", name="Explain").click()

    expect(page.get_by_role("heading", name="Asking the model")).to_be_visible()
    shown = page.locator("#evaluated").inner_text()
    page.evaluate("window.sameDocument = true")
    expect(page.locator("#evaluated")).not_to_have_text(shown)
    assert page.evaluate("window.sameDocument && document.querySelector('progress').value") > int(shown)
    site.hurry(slow)

    expect(page.get_by_role("heading", name="What drove this answer?")).to_be_visible()
    expect(page.locator("#verification")).to_contain_text("Verified.")
    result = site.result({"id": page.url.rpartition("/")[2]}, api)
    assert page.locator("mark").all_text_contents() == [label["text"] for label in result["labels"]]
    assert page.locator(".turn .text").nth(1).text_content() == f"{SCRIPT}\nsecond line"
    assert page.locator("#answer").text_content() == result["answer"] == f"{SCRIPT}\nsecond line"
    assert page.locator("main script, main img").count() == 0
    assert page.locator("#bars svg[role=img]").count() == page.locator("#bars :is(.up, .down)").count() > 5
    assert page.evaluate("document.cookie") == ""

    with page.expect_download() as download:
        page.get_by_role("link", name="Download bundle").click()
    assert json.loads(zipfile.ZipFile(download.value.path()).read("result.json")) == result

    page.get_by_role("button", name="Sign out").click()
    page.goto("/dashboard")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_cancel_and_revocation_reach_a_page_that_is_watching(site, api, page):
    open_job(page, site.submit(scripted_job(delay=0.1, words=40), api))
    page.get_by_role("button", name="Cancel this job").click()
    expect(page.locator("main")).to_contain_text("This job was canceled")

    open_job(page, job := site.submit(scripted_job(delay=0.5, words=100), api))
    revoke_key(site.store, [key.id for key in list_keys(site.store) if key.tenant == api.tenant][-1])
    page.get_by_role("link", name="Sign in again").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    assert api.post(f"/v1/jobs/{job['id']}/cancel").json()["status"] == "canceled"


def test_colour_has_a_sign_beside_it_and_the_keyboard_reaches_every_value(site, api, page):
    open_job(page, site.finish(table_job([0, 3, -1, 2]), api))
    looks = """mark => [getComputedStyle(mark).backgroundColor, getComputedStyle(mark, '::after').content]"""
    (orange, up), (blue, down) = (mark.evaluate(looks) for mark in page.locator("mark").all())
    assert (orange[:17], up, blue[:17], down) == ("rgba(230, 140, 20", '"▲"', "rgba(60, 140, 220", '"▼"')

    page.locator("#summary a").last.focus()
    page.keyboard.press("Tab")
    expect(page.locator("#readout")).to_have_text("p0Value +3.00.")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#readout")).to_have_text("p1Value −1.00.")
    page.keyboard.press("Tab")
    expect(page.locator("#bars a").first).to_be_focused()

    raising, lowering = (bar.bounding_box() for bar in page.locator("#bars rect").all())
    assert raising["width"] == pytest.approx(3 * lowering["width"], rel=0.01)
    assert raising["x"] == pytest.approx(lowering["x"] + lowering["width"], abs=0.5)


def test_right_to_left_text_and_overrides_on_a_narrow_screen(site, api, page):
    leaking = "\u2069\u202eabc"
    job = site.finish(scripted_job(f"שלום עולם {leaking} {'w' * 300}", metadata={leaking: "x" * 500}), api)
    page.set_viewport_size({"width": 375, "height": 700})
    for path in ("", "/new", f"/jobs/{job['id']}/report", f"/jobs/{job['id']}"):
        page.goto(f"/dashboard{path}")
        assert page.evaluate("document.documentElement.scrollWidth") == 375, path
        assert not set("\u2069\u202e") & set(page.content())
    first, second, third, _ = page.locator("mark").all()
    assert first.bounding_box()["x"] > second.bounding_box()["x"] > 375 / 2
    assert third.text_content() == "⟨U+2069⟩⟨U+202E⟩abc"


def test_a_large_job_is_verified_on_request(site, api, page):
    open_job(page, site.finish(scripted_job(words=150, explanation={"estimator": "loo"}), api))
    expect(page.locator("#verification")).to_contain_text("Not verified yet.")
    page.get_by_role("link", name="Verify now").click()
    expect(page.locator("#verification")).to_contain_text("Verified.")
    assert not page.url.endswith("#record")


def test_the_report_prints_everything_and_no_controls(site, api, page):
    open_job(page, job := site.finish(table_job(), api))
    page.get_by_role("link", name="Printable report").click()
    expect(page.get_by_role("button", name="Print")).to_be_visible()
    page.emulate_media(media="print")
    printed = page.locator("body").inner_text()
    manifest = api.get(f"/v1/jobs/{job['id']}/manifest").json()
    assert all(
        text in printed for text in ("Verified.", "How the score adds up", manifest["digests"]["result"])
    )
    assert page.locator("#all-parts tbody tr:visible").count() == 3
    assert page.locator("button:visible, nav:visible").count() == 0
