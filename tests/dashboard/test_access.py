"""Sessions, forged forms, scopes and tenants."""

import json
import time

import pytest
from fastapi.testclient import TestClient

from apportion_app.dashboard.sessions import COOKIE, LIFETIME_SECONDS
from apportion_store.keys import key_digest
from tests.dashboard.visitor import Visitor, text_of
from tests.service.harness import mock_job, scripted_job, table_job

MARKER = "zebrawood"
BELOW_A_JOB = ["", "/report", "/verification", "/progress", "/bundle", "/result", "/envelope"]


def access_log(api):
    return [(entry["key_id"], entry["action"]) for entry in api.get("/v1/access-log").json()["items"]]


def test_the_cookie_hides_the_key_and_the_key_stays_out_of_the_log(site):
    visitor, key = Visitor(site), site.key("read")
    header = visitor.post("/sign-in", key=f" {key}\n").headers["set-cookie"]
    assert {"HttpOnly", "SameSite=lax", "Path=/dashboard", "Max-Age=43200"} <= set(header.split("; "))
    assert visitor.signed_in
    assert not any(secret in header + site.log for secret in (key.split("_")[2], key_digest(key).hex()))
    assert visitor.http.get("/v1/jobs", headers={"Cookie": header.partition(";")[0]}).status_code == 401
    over_tls = visitor.post("/sign-in", {"Origin": "https://localhost"}, key=key)
    assert "Secure" in over_tls.headers["set-cookie"]
    assert "Secure" not in header


def test_a_wrong_key_is_refused_and_not_repeated(site):
    visitor = Visitor(site)
    response = visitor.post("/sign-in", key=MARKER)
    assert (response.status_code, MARKER in response.text, visitor.signed_in) == (403, False, False)
    assert "unknown or revoked" in response.text


@pytest.mark.parametrize(
    "ending",
    [Visitor.revoke, lambda visitor: visitor.post("/sign-out"), lambda visitor: visitor.sign_in(visitor.key)],
)
def test_a_session_ends_for_a_copy_of_its_cookie_too(site, visit, ending):
    visitor, copy = visit("read"), Visitor(site)
    elsewhere = Visitor(site).sign_in(visitor.key)
    copy.http.cookies.update(visitor.http.cookies)
    assert copy.signed_in
    ending(visitor)
    assert copy.get().headers["location"] == "/dashboard/sign-in"
    assert elsewhere.signed_in == (ending is not Visitor.revoke)


def test_only_a_key_that_reads_metadata_can_filter_by_it(visit):
    blind, reader = visit("manifests"), visit("read")
    assert [one.get("?metadata=user%3D7").status_code for one in (blind, reader)] == [403, 200]
    assert ['name="metadata"' in one.read() for one in (blind, reader)] == [False, True]


def test_a_session_holds_in_another_process_until_it_expires(site, visit, monkeypatch):
    cookie = visit("read").http.cookies[COOKIE]
    here = TestClient(site.app(), follow_redirects=False)

    def status(value):
        return here.get("/dashboard", headers={"Cookie": f"{COOKIE}=".encode() + value.encode()}).status_code

    now = time.time()
    assert [status(one) for one in (cookie, cookie[:30] + cookie[30:].swapcase(), "", "é")] == [
        200,
        303,
        303,
        303,
    ]
    monkeypatch.setattr(time, "time", lambda: now + LIFETIME_SECONDS - 60)
    assert status(cookie) == 200
    monkeypatch.setattr(time, "time", lambda: now + LIFETIME_SECONDS + 2)
    assert status(cookie) == 303


@pytest.mark.parametrize(
    ("wanted", "reached"),
    [
        ("/jobs/0a/cancel", "/jobs/0a"),
        ("//localhost", ""),
        ("/../v1", ""),
        ("/new\r\nA: b", "/new"),
        ("/jobs.csv?metadata=a%3Db%26c&model=\n", "?metadata=a%3Db%26c&model=%0A"),
    ],
)
def test_signing_in_leads_only_into_the_dashboard(site, wanted, reached):
    response = Visitor(site).post("/sign-in", key=site.key("read"), next=wanted)
    assert response.headers["location"] == f"/dashboard{reached}"


def test_every_form_needs_its_own_token_and_origin(site, api, visit):
    visitor, job = visit("admin"), site.submit(scripted_job(delay=0.5, words=100), api)
    fields = {"key": site.key("read"), "user": "Hello", "model": "mock:mock"}
    foreign = visit("admin").token()
    fields["ids"] = job["id"]
    of_the_job = f"/jobs/{job['id']}/cancel", f"/jobs/{job['id']}/hold", f"/erase?id={job['id']}"
    for path in ("/sign-in", "/sign-out", "/new", *of_the_job):
        refused = [
            *(visitor.post(path, token=token, **fields) for token in ("", "é", foreign)),
            *(
                visitor.post(path, {"Sec-Fetch-Site": where}, **fields)
                for where in ("cross-site", "same-site")
            ),
        ]
        assert [(one.status_code, "set-cookie" in one.headers) for one in refused] == [(403, False)] * 5, path
    without_cookie = site.client(None).post("/dashboard/sign-in", data={"token": foreign, **fields})
    assert without_cookie.status_code == 403
    assert [one["finished_at"] for one in api.get("/v1/jobs").json()["items"]] == [None]
    assert visitor.post(f"/jobs/{job['id']}/cancel").status_code == 303
    assert site.poll(job, api)["status"] == "canceled"


def test_signing_out_with_an_old_token_needs_the_browsers_word(site, visit):
    visitor = visit("read")
    for headers in (
        {},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": site.url, "Sec-Fetch-Site": "same-site"},
    ):
        refused = visitor.post("/sign-out", headers, token="old")
        assert (refused.status_code, "still signed in" in refused.text, visitor.signed_in) == (
            403,
            True,
            True,
        )
    assert visitor.post("/sign-out", {"Origin": site.url}, token="old").status_code == 303
    assert not visitor.signed_in


def test_strangers_and_other_tenants_get_nothing(site, api):
    job = site.finish(table_job(), api)
    stranger, neighbour = Visitor(site), Visitor(site).sign_in(site.key("admin", tenant="neighbour"))
    for path in (f"/jobs/{job['id']}{below}" for below in BELOW_A_JOB):
        assert stranger.get(path).headers["location"].startswith("/dashboard/sign-in?next=%2Fjobs%2F")
        assert neighbour.get(path).status_code == 404
    assert neighbour.post(f"/jobs/{job['id']}/cancel").status_code == 404
    assert job["id"] not in neighbour.read()


def test_a_key_for_manifests_sees_no_text(site, api, visit):
    quoted = {"spans": [{"quote": MARKER, "name": MARKER}], "groups": {MARKER: [0]}}
    bodies = [mock_job(f"a {MARKER}", quoted), scripted_job(MARKER, fault="backend")]
    done, failed = (site.finish(body | {"metadata": {MARKER: MARKER}}, api) for body in bodies)
    auditor, reader = visit("manifests"), visit("read")
    for job in (done, failed):
        answers = [auditor.get(f"/jobs/{job['id']}{below}") for below in BELOW_A_JOB]
        assert [one.status_code for one in answers] == [200, 200, 200, 204, 403, 403, 200]
        assert not any(MARKER in one.text for one in [*answers, auditor.get()])
        assert "hmac-sha256:" in answers[0].text
        assert "Verified." in answers[2].text
    assert [auditor.post(path).status_code for path in ("/new", f"/jobs/{done['id']}/cancel")] == [403, 403]
    assert access_log(api) == []
    assert MARKER in reader.read()
    assert f"cannot answer {MARKER}" in reader.job(failed)


def test_a_key_that_only_submits_follows_its_job_and_reads_nothing(site, api, visit):
    visitor = visit("submit")
    assert visitor.get().headers["location"] == "/dashboard/new"
    page = visitor.job(job := site.final(visitor.explain(log=json.dumps(mock_job(MARKER))), api))
    assert "Succeeded" in text_of(page)
    assert MARKER not in page
    assert "hmac-sha256" not in page
    assert visitor.get(f"/jobs/{job['id']}/report").status_code == 403


@pytest.mark.parametrize(
    ("below", "actions"),
    [
        ("", ["result", "request"]),
        ("/report", ["result", "request"]),
        ("/result", ["result"]),
        ("/bundle", ["bundle"]),
    ],
)
def test_text_is_logged_when_read_and_never_cached(site, api, visit, below, actions):
    visitor, job = visit("read"), site.finish(mock_job(), api)
    assert visitor.get(f"/jobs/{job['id']}{below}").headers["cache-control"] == "no-store"
    assert access_log(api) == [(visitor.key.split("_")[1], action) for action in actions]


def test_every_page_has_the_policy_and_none_is_in_the_spec(site, visit):
    visitor = visit("admin")
    for path in ("", "/sign-in", "/new", "/erase", "/access-log", "/jobs/0", "/nowhere", "?status=lost"):
        response = visitor.get(path)
        policy = response.headers["content-security-policy"]
        assert response.headers["content-type"].startswith("text/html")
        assert response.headers["cache-control"] == "no-store"
        assert policy.startswith("default-src 'none'")
        assert {word for word in policy.replace(";", "").split() if "-" not in word} == {"'none'", "'self'"}
        assert "unsafe" not in policy
    assert visitor.http.get("/").headers["location"] == "/dashboard"
    assert not [path for path in site.admin.get("/openapi.json").json()["paths"] if path[:3] in ("/", "/da")]
