"""Times the dashboard in Chromium.

python -m bench.dashboard           choosing a claim, and selecting words of the answer
python -m bench.dashboard --pages   each page, beside the API's answer for the same data
"""

import shutil
import sys
import tempfile
import time
from statistics import median

from playwright.sync_api import sync_playwright

from tests.dashboard.visitor import Visitor
from tests.service.harness import COPYING, Deployment, copying_job, scripted_job

PLAYERS = (5, 1000, 2000)
LISTED = 50
# Quick to compute. The page does not depend on the estimator, as long as it gives intervals.
METHOD = {"estimator": "permutation", "budget": {"per_player": 4}}
PAINTED = """async () => {
    await new Promise(done => requestAnimationFrame(() => setTimeout(done)));
    return performance.now();
}"""
PARTS, CLAIMS = 500, 10
# Each runs from the reader's action to the end of the frame that shows its colours.
CHOSEN = f"""async claim => {{
    const started = performance.now();
    claim.querySelector(".said").click();
    return await ({PAINTED})() - started;
}}"""
SELECTED = f"""async claim => {{
    const started = performance.now(), text = claim.querySelector("[data-start]").firstChild;
    const shown = new Promise(done =>
        new MutationObserver(done).observe(document.querySelector("#showing"), {{childList: true}}));
    getSelection().setBaseAndExtent(text, 0, text, text.data.indexOf(" at "));
    document.dispatchEvent(new MouseEvent("mouseup"));
    await shown;
    return await ({PAINTED})() - started;
}}"""


def milliseconds(client, path, repeats):
    times = []
    for _ in range(repeats + 1):
        started = time.perf_counter()
        client.get(path).raise_for_status()
        times.append(1000 * (time.perf_counter() - started))
    return median(times[1:])


def painted(page, path):
    """From navigation until the first frame after the load event."""
    page.goto(path)
    return page.evaluate(PAINTED)


def time_pages(site, visitor, page):
    for _ in range(LISTED):
        site.finish(scripted_job(words=2, metadata={"ticket": "4711"}))
    pages = {f"list of {LISTED}": ("/dashboard", "/v1/jobs")}
    for players in PLAYERS:
        job = site.finish(scripted_job(words=players, explanation=METHOD))
        assert site.result(job)["intervals"]
        pages[f"{players} players"] = (f"/dashboard/jobs/{job['id']}", f"/v1/jobs/{job['id']}/result")
    print("page | kB | server ms | API's JSON ms | painted ms")
    for name, (path, api_path) in pages.items():
        figures = [
            len(visitor.http.get(path).content) / 1000,
            milliseconds(visitor.http, path, 21),
            milliseconds(site.admin, api_path, 21),
            median(painted(page, path) for _ in range(5)),
        ]
        print(name, *(f"{figure:.1f}" for figure in figures), sep=" | ", flush=True)


def time_claims(site, page):
    """Under the default estimator and budget. The model only copies words, so the job is quick."""
    sentences = [f"Item w{index} costs p{index} euros at shop s{index % 17} today." for index in range(PARTS)]
    sources = sentences[PARTS // CLAIMS // 2 :: PARTS // CLAIMS]
    tens = [" ".join(sentences[first : first + 10]) for first in range(0, PARTS, 10)]
    prompts = {"one text": " ".join(tens), "documents": "\n".join(f"<doc>{ten}</doc>" for ten in tens)}
    print(f"{PARTS} parts in | claim ms: median | slowest | selection ms: median | slowest")
    for name, prompt in prompts.items():
        asked = {"players": "sentences", "keep_question": True}
        job = site.finish(copying_job(f"{prompt}\n\nWhat do they cost?", " ".join(sources), asked))
        page.goto(f"/dashboard/jobs/{job['id']}", wait_until="networkidle")
        assert page.locator("mark").count() == PARTS
        figures = []
        for action in (CHOSEN, SELECTED):
            times = []
            for claim, source in zip(page.locator(".claim[id]").all(), sources, strict=True):
                times.append(claim.evaluate(action))
                assert source in page.locator("mark.cites").all_text_contents()
            figures += [median(times), max(times)]
        print(name, *(f"{figure:.0f}" for figure in figures), sep=" | ", flush=True)


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        Deployment(folder, COPYING) as site,
        sync_playwright() as playwright,
    ):
        site.serve()
        visitor = Visitor(site).sign_in(site.key("read"))
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(base_url=site.url)
        page.goto("/")
        page.get_by_label("API key").fill(visitor.key)
        page.keyboard.press("Enter")
        page.wait_for_url("/dashboard")
        if "--pages" in sys.argv:
            time_pages(site, visitor, page)
        else:
            time_claims(site, page)


if __name__ == "__main__":
    main()
