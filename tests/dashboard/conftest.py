import re
import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from apportion_app.dashboard.sessions import COOKIE, HOME
from tests.dashboard.visitor import Visitor
from tests.service.harness import COPYING, Deployment


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    config = (
        f"max_body_bytes = 200000\nmax_media_bytes = 800000\n{COPYING}prices = {{input = 3, output = 15}}\n"
    )
    with Deployment(tmp_path_factory.mktemp("dashboard"), config) as site:
        site.serve()
        yield site


@pytest.fixture
def api(site):
    """The admin of a new tenant."""
    return site.new_tenant()


@pytest.fixture
def visit(site, api):
    """Signs in to that tenant over HTTP, with a new key of the given scopes."""
    return lambda *scopes: Visitor(site).sign_in(site.key(*scopes, tenant=api.tenant))


@pytest.fixture(scope="module")
def browser():
    """It finds no host by name. Playwright's event loop holds this thread until the module ends."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    expect.set_options(timeout=60_000)
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium, args=["--disable-gpu", "--disable-quic", offline]
        )


@pytest.fixture
def signed_in(site, visit, browser):
    """Opens a blank page in a new profile, with a key of the given scopes, or signed out with none.

    Any script error, breach of the policy or request to another host fails the test.
    """
    complaints, own = [], (f"{site.url}/", "data:", "blob:")

    def open_page(*scopes):
        context = contexts.enter_context(browser.new_context(base_url=site.url))
        context.set_default_timeout(60_000)
        context.on("console", lambda message: message.type == "error" and complaints.append(message.text))
        context.on("weberror", lambda failure: complaints.append(failure.error.message))
        context.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
        context.on("request", lambda request: request.url.startswith(own) or complaints.append(request.url))
        if scopes:
            cookie = {"name": COOKIE, "value": visit(*scopes).http.cookies[COOKIE].strip('"')}
            context.add_cookies([cookie | {"domain": "127.0.0.1", "path": HOME, "httpOnly": True}])
        return context.new_page()

    with ExitStack() as contexts:
        yield open_page
    # Chromium also logs a refusal, and a request that a test cuts off.
    assert [one for one in complaints if not re.search(r"status of 4\d\d|net::ERR_FAILED", one)] == []


@pytest.fixture
def page(signed_in):
    """That tenant's admin, at the list of jobs."""
    page = signed_in("admin")
    page.goto(HOME)
    return page


@pytest.fixture
def lapse():
    """Does to a page's sign-in what its browser does after 12 hours."""
    return lambda page: page.context.clear_cookies()
