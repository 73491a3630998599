"""Studies in the dashboard."""

import json

import pytest
from playwright.sync_api import expect

from tests.dashboard.visitor import Visitor, text_of
from tests.service.harness import mock_study, scripted_job

NEEDED, USELESS = "Returns take thirty days.", "Ferns <b>grow</b> quickly."


def log(index):
    texts = [f"{NEEDED} {USELESS}", f"What about order {index}?", NEEDED]
    roles = ("system", "user", "assistant")
    return {"messages": [{"role": role, "content": text} for role, text in zip(roles, texts, strict=True)]}


def test_a_study_is_uploaded_followed_read_and_downloaded(api, page, signed_in):
    lines = "".join(json.dumps(log(index)) + "\r\n" for index in range(8)).encode("utf-8-sig")
    page.goto("/dashboard/new")
    page.get_by_label("Or choose a file").set_input_files(
        {"name": "a.jsonl", "mimeType": "", "buffer": lines}
    )
    page.get_by_label("Model", exact=True).select_option("copier")
    page.get_by_role("button", name="Preview").click()
    expect(page.locator("#preview h2")).to_have_text("A study of 8 conversations")
    page.get_by_role("button", name="Run the study").click()

    expect(page.locator("#safe li")).to_have_text([USELESS])
    address = f"/v1/studies/{page.url.rpartition('/')[2]}/summary"
    summary = api.get(address).json()
    expect(page.locator("#check")).to_contain_text(
        f"{summary['cut']['conversations']} conversations fell by 0.000"
    )
    assert page.locator("#recurring summary .text").all_text_contents() == [NEEDED, USELESS]
    strongest, row = summary["players"][0], page.locator("#recurring tbody tr").first
    interval = row.get_by_role("img").get_attribute("aria-label").replace("−", "-").split()
    shown = [float(number) for number in (row.locator(".number").inner_text().rstrip("○"), *interval[1::2])]
    assert shown == pytest.approx([strongest["mean"], *strongest["interval"]], abs=0.01)
    with page.expect_download() as download:
        page.get_by_role("link", name="Download as CSV").click()
    assert download.value.path().read_bytes() == api.get(address, params={"format": "csv"}).content

    page.set_viewport_size({"width": 375, "height": 700})
    row.locator("summary").click()
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    row.get_by_role("link").first.click()
    page.wait_for_url(f"/dashboard/jobs/{strongest['examples'][0]['job_id']}")
    page.get_by_role("link", name="a study").click()
    expect(page.locator("#safe")).to_be_visible()

    for scope, sees_text in [("read", True), ("manifests", False)]:
        other = signed_in(scope)
        other.goto("/dashboard")
        other.get_by_role("link", name="Studies").click()
        expect(other.locator("tbody tr")).to_contain_text("8 of 8 conversations")
        other.locator("tbody a").click()
        expect(other.locator("#jobs tbody tr")).to_have_count(8)
        assert (NEEDED in other.content(), "summary.csv" in other.content()) == (sees_text, sees_text)
        assert other.get_by_role("link", name="New explanation").count() == 0
    assert other.goto("/dashboard/new").status == 403


def test_a_running_study_shows_its_progress_and_can_be_canceled(api, page):
    bodies = [scripted_job(words=3), scripted_job(words=3), scripted_job(delay=0.3, words=40)]
    study = api.post("/v1/studies", json=bodies).json()
    page.goto(f"/dashboard/studies/{study['id']}")
    expect(page.locator("[data-progress]")).to_contain_text("2 of 3 conversations done.")
    expect(page.locator("#left")).to_be_visible()
    page.get_by_role("link", name="Show what it has found so far").click()
    expect(page.locator("#cut")).to_contain_text("Not checked yet.")
    page.get_by_role("button", name="Cancel this study").click()
    expect(page.locator("main")).to_contain_text(
        "This study was canceled with 2 of 3 conversations explained."
    )


def test_each_key_gets_only_its_part_of_a_study(site, api, visit):
    study = api.post("/v1/studies", json=mock_study(3), headers={"Prefer": "wait=120"}).json()
    here, reader = f"/studies/{study['id']}", visit("read")
    paths = ["/studies", here, f"{here}/progress", f"{here}/summary.csv"]
    neighbour = Visitor(site).sign_in(site.key("admin", tenant="neighbour"))
    for visitor, statuses in [
        (reader, [200, 200, 204, 200, 403]),
        (visit("manifests"), [200, 200, 204, 403, 403]),
        (visit("submit"), [403, 200, 204, 403, 303]),
        (neighbour, [200, 404, 404, 404, 404]),
        (Visitor(site), [303] * 5),
    ]:
        answers = [*map(visitor.get, paths), visitor.post(f"{here}/cancel")]
        assert [one.status_code for one in answers] == statuses
        assert any("Ferns" in one.text or "customer" in one.text for one in answers) == (visitor is reader)
    assert visit("admin").post(f"{here}/cancel", token="").status_code == 403

    assert "Nothing was checked. That takes 8 conversations" in text_of(reader.read(here))
    later = reader.read(f"{here}?limit=2").partition('rel="next" href="/dashboard')[2].partition('"')[0]
    assert text_of(reader.read(later).partition('id="jobs"')[2]).count("Conversation ") == 1
    api.delete(f"/v1{here}")
    erased = reader.read(here)
    assert ("text was erased" in erased, "Ferns" in erased) == (True, False)
