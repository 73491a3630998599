"""A running job's page tells the truth, also when it has no news."""

from playwright.sync_api import expect

from apportion_store.jobs import get_job, update_job
from tests.dashboard.visitor import text_of
from tests.service.harness import scripted_job, wait_until


def test_the_page_follows_badge_stage_and_time_and_says_when_it_cannot(site, api, signed_in, lapse):
    ahead = site.submit(scripted_job(delay=0.5, words=100), api)
    page, slow = signed_in("read"), scripted_job(delay=0.2, words=40)
    page.route("**/progress", lambda route: route.abort())
    job = site.submit(slow, api)
    page.goto(f"/dashboard/jobs/{job['id']}")
    expect(page.locator(".notice[role=alert]")).to_contain_text(
        "The server cannot be reached. This page keeps"
    )
    assert page.get_by_role("button", name="Cancel").count() == 0

    api.post(f"/v1/jobs/{ahead['id']}/cancel")
    page.unroute("**/progress")
    expect(page.locator("#stage")).to_have_text("Asking the model")
    expect(page.locator(".facts .badge")).to_have_text("Running")
    expect(page.locator("#left")).to_contain_text("left.")
    expect(page.locator(".notice[role=alert]")).to_have_count(0)

    cookies = page.context.cookies()
    lapse(page)
    expect(page.locator(".notice[role=alert]")).to_contain_text("Your sign-in has lapsed.")
    page.context.add_cookies(cookies)
    site.hurry(slow)
    expect(page.locator(".facts .badge")).to_have_text("Succeeded")


def test_computing_the_values_is_a_stage_with_no_false_bar(site, api, visit):
    visitor, job = visit("manifests"), site.submit(scripted_job(delay=1, words=40), api)

    def while_concluding():
        """The worker writes its own stage again at each commit."""
        with site.store.database.write() as connection:
            update_job(connection, get_job(site.store, api.tenant, job["id"]).number, stage="concluding")
        return "Computing the values" in (shown := visitor.job(job, "/progress")) and shown

    shown = wait_until(while_concluding)
    assert ("value=" in shown, "left" in text_of(shown)) == (False, False)
    api.post(f"/v1/jobs/{job['id']}/cancel")
    assert visitor.get(f"/jobs/{job['id']}/progress").status_code == 204
