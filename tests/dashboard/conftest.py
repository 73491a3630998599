import re
import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.dashboard.visitor import Visitor
from tests.service.harness import Deployment


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("dashboard"), "max_body_bytes = 200000") as site:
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
    """For one module only: Playwright keeps an event loop running in this thread."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(site, api, browser):
    """Signed in by keyboard as that tenant's admin. Any script error or breach of the policy fails."""
    complaints = []
    with browser.new_context(base_url=site.url) as context:
        page = context.new_page()
        page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error.message))
        page.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
        page.goto("/")
        page.get_by_label("API key").fill(site.key("admin", tenant=api.tenant))
        page.keyboard.press("Enter")
        page.wait_for_url("/dashboard")
        yield page
    # Chromium also logs a refused form, and a progress stream that ends at the sign-in page.
    assert [one for one in complaints if not re.search("status of 422|^EventSource's response", one)] == []
