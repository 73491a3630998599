"""A finished job's page in a browser: from the answer's claims to their sources."""

import re

import pytest
from playwright.sync_api import expect

from apportion_store.tables import jobs
from tests.dashboard.shop import ANSWER, DESCALING, RETURNS, shop_job
from tests.dashboard.visitor import section, text_of
from tests.media.samples import audio, bursts, drawing, image, recorded, showing
from tests.service.harness import copying_job, mock_job, table_job


@pytest.fixture
def opened(site, api, signed_in):
    """Runs a job, and opens its page with a key of these scopes."""

    def open_job(body, *scopes):
        job, page = site.finish(body, api), signed_in(*scopes)
        page.goto(f"/dashboard/jobs/{job['id']}")
        return page

    return open_job


def select(page, words):
    """Drags the mouse over these words of a claim."""
    start, end = page.locator(".said [data-start]", has_text=words).evaluate(
        """(run, words) => {
            const range = new Range(), at = run.textContent.indexOf(words);
            range.setStart(run.firstChild, at), range.setEnd(run.firstChild, at + words.length);
            const lines = [...range.getClientRects()];
            return [[lines[0].left + 1, lines[0].top + 5], [lines.at(-1).right - 1, lines.at(-1).top + 5]];
        }""",
        words,
    )
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end)
    page.mouse.up()


def test_claims_and_selections_lead_to_their_sources_with_a_key_that_only_reads(opened, api, lapse):
    page = opened(shop_job(), "read")
    cited, selection = page.locator("mark.cites"), page.locator("#selection")
    whole = page.locator("mark").evaluate_all("marks => marks.map(mark => mark.className)")
    assert page.locator(".document").count() == 3
    assert page.locator(".document[open]").count() == 1

    page.locator(".said").nth(2).click()
    expect(cited).to_have_text([DESCALING])
    expect(cited).to_be_in_viewport(ratio=1)
    expect(page.locator("mark.up5")).to_have_text([DESCALING])
    expect(page.locator(".document[open] summary")).to_contain_text(["Document “care”"])
    assert page.locator("#zoom").count() == 0

    page.keyboard.press("ArrowDown")
    expect(page.locator("#showing")).to_contain_text("No source in the prompt.")
    assert page.locator("mark.cites, mark.up2, mark.up5, .document[open]").count() == 0
    page.locator(".said").first.click()
    assert page.locator("mark").evaluate_all("marks => marks.map(mark => mark.className)") == whole

    # An emoji and a direction override stand before these words, and a browser counts both otherwise.
    select(page, "ninety days")
    expect(selection.locator(".said")).to_have_text("ninety days")
    expect(cited).to_have_text([RETURNS])
    expect(cited).to_be_in_viewport(ratio=1)

    page.locator(".said input").nth(2).focus()
    for key in ("ArrowLeft", "Shift+ArrowLeft"):
        page.keyboard.press(key)
    expect(selection.locator(".said")).to_have_text("citric acid")
    expect(cited).to_have_text([DESCALING])
    assert len(api.get("/v1/jobs").json()["items"]) == 1

    page.locator("#unsourced a").click()
    expect(page.locator("#claim-3 input")).to_be_checked()

    lapse(page)
    select(page, "ninety")
    expect(selection).to_contain_text("Your sign-in has lapsed.")
    page.locator(".said").nth(1).click()
    expect(cited).to_have_text([RETURNS])
    select(page, "ninety")
    selection.get_by_role("link", name="Sign in again").click()
    expect(page).to_have_url(re.compile("sign-in.next=%2Fjobs%2F"))


def test_a_claims_source_is_zoomed_into(opened):
    page = opened(shop_job(), "admin")
    page.set_viewport_size({"width": 375, "height": 700})
    page.locator(".said").nth(2).click()
    expect(page.locator("mark.cites")).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    page.get_by_role("button", name="Zoom in").click()
    expect(page.locator(".within mark")).to_have_text(DESCALING.split())
    expect(page.locator(".within mark.up5")).to_have_text(["Descale", "citric", "acid."])
    expect(page.locator("#showing")).to_contain_text("Descale it using citric acid.")


def test_regions_lie_on_their_image_and_a_stretch_plays(opened):
    asked = showing(image(drawing()), audio(recorded(bursts())), "What is this?")
    page = opened(mock_job(asked["content"], {"regions": 2, "estimator": "loo"}), "read")
    assert page.locator(".picture img").evaluate("image => image.naturalWidth") == 64
    whole = page.locator(".picture img").bounding_box()
    corner = page.locator("mark", has_text="top right").bounding_box()
    halves = [whole["x"] + whole["width"] / 2, whole["y"], whole["width"] / 2, whole["height"] / 2]
    assert list(corner.values()) == pytest.approx(halves, abs=1)

    stretch = page.locator("[data-seconds]").nth(1)
    stretch.click()
    start, end = map(float, stretch.get_attribute("data-seconds").split())
    page.wait_for_function("() => (audio = document.querySelector('audio')).played.length && audio.paused")
    played = page.locator("audio").evaluate("audio => [audio.played.start(0), audio.played.end(0)]")
    assert played[0] == pytest.approx(start, abs=0.01)
    assert played[1] >= end


def test_a_failed_verification_stands_at_the_top_and_says_why(site, api, signed_in, lapse):
    job, page = site.finish(table_job(), api), signed_in("manifests")
    with site.store.database.write() as connection:
        connection.execute(jobs.update().where(jobs.c.id == job["id"]).values(estimator="other"))
    page.route("**/verification", lambda route: route.fulfill(status=429, body="Busy"), times=1)
    page.goto(f"/dashboard/jobs/{job['id']}")
    expect(page.locator("#verification")).to_contain_text("could not run. The server answered with the error")
    assert page.locator("mark, .claim").count() == 0

    cookies = page.context.cookies()
    lapse(page)
    page.get_by_role("link", name="Verify now").click()
    expect(page.locator("#verification")).to_contain_text("could not run. Your sign-in has lapsed.")
    page.context.add_cookies(cookies)
    page.get_by_role("link", name="Verify now").click()
    expect(page.get_by_role("alert")).to_contain_text("Verification failed. The model, method, times")
    assert page.get_by_role("alert").bounding_box()["y"] < page.locator("h1").bounding_box()["y"]


def test_the_report_opens_with_the_job_the_time_and_the_key_and_unfolds_all(site, api, visit):
    job = site.finish(shop_job(), api)
    report = visit("read").job(job, "/report")
    key = site.store.signer.active_id()
    cover = rf"Job{job['id']} Verification Passed at (20.{{17}}) UTC Signing key {key}"
    verified_at = re.fullmatch(cover, text_of(section(report, "cover")))[1]
    assert verified_at >= job["finished_at"][:19].replace("T", " ")
    assert report.index('id="cover"') < report.index('id="citations"')
    assert report.count('class="document" open') == 3


def test_a_selection_has_the_values_of_a_reanalysis_and_is_logged(site, api, visit):
    job, visitor = site.finish(shop_job(), api), visit("read")
    span = {"start": ANSWER.index("ninety"), "end": ANSWER.index(" days")}
    found = text_of(visitor.get(f"/jobs/{job['id']}/sources", params=span).text)
    assert [one["action"] for one in api.get("/v1/access-log").json()["items"]] == ["result"]
    asked = {"explanation": {"value_options": {"answer_span": span}}}
    child = api.post(f"/v1/jobs/{job['id']}/reanalyses", json=asked).json()
    assert found == f"ninety {max(site.result(child, api)['values']):+.2f} {RETURNS} document “returns”"


def test_what_cannot_be_looked_at_says_why(site, api, visit):
    admin, auditor = visit("admin"), visit("manifests")
    thought = site.finish(copying_job("Go on. Stop.", "<think>Hm.</think>Go.", {"players": "sentences"}), api)
    forgotten = site.finish(copying_job("Go on.", "Go.", {"archive": {"path": ""}}), api)
    whole = site.finish(mock_job(), api)
    for job, said in [(thought, "not scored"), (forgotten, "kept none"), (whole, "only as a whole")]:
        assert said in admin.get(f"/jobs/{job['id']}/sources?start=0&end=9").text
    here = f"/jobs/{thought['id']}"
    assert "cannot be divided further" in admin.post(f"{here}/zoom", choice="2").text
    assert admin.get(f"{here}/media/0").status_code == 404
    refused = [auditor.get(here + below) for below in ("/sources?start=18&end=20", "/media/0")]
    refused += [visit(scope).post(f"{here}/zoom", choice="1") for scope in ("read", "submit")]
    assert [one.status_code for one in refused] == [403] * 4
    api.delete(f"/v1{here}")
    assert {admin.get(here + below).status_code for below in ("/sources?start=18&end=20", "/media/0")} == {
        410
    }


def test_a_large_jobs_changed_record_is_shown_unasked(site, api, signed_in):
    job, page = (
        site.finish(mock_job("word " * 150, {"players": "tokens", "estimator": "loo"}), api),
        signed_in("read"),
    )
    assert page.request.get(f"/dashboard/jobs/{job['id']}/alarm").text().strip() == ""
    with site.store.database.write() as connection:
        connection.execute(jobs.update().where(jobs.c.id == job["id"]).values(estimator="other"))
    page.goto(f"/dashboard/jobs/{job['id']}")
    expect(page.get_by_role("alert")).to_contain_text("Verification failed.")
    expect(page.locator("#verification")).to_contain_text("Not verified yet.")
    with page.expect_download() as download:
        page.get_by_role("link", name="signed manifest").click()
    assert download.value.suggested_filename == f"{job['id']}.envelope.json"
