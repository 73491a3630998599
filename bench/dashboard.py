"""Times the dashboard's pages on the server and in Chromium, beside the API's answers for the same data.

python bench/dashboard.py
"""

import shutil
import tempfile
import time
from statistics import median

from playwright.sync_api import sync_playwright

from tests.dashboard.visitor import Visitor
from tests.service.harness import Deployment, scripted_job

PLAYERS = (5, 1000, 2000)
LISTED = 50
# Quick to compute. The page does not depend on the estimator, as long as it gives intervals.
METHOD = {"estimator": "permutation", "budget": {"per_player": 4}}
PAINTED = """async () => {
    await new Promise(done => requestAnimationFrame(() => setTimeout(done)));
    return performance.now();
}"""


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


def main():
    with tempfile.TemporaryDirectory() as folder, Deployment(folder) as site, sync_playwright() as playwright:
        site.serve()
        for _ in range(LISTED):
            site.finish(scripted_job(words=2, metadata={"ticket": "4711"}))
        pages = {f"list of {LISTED}": ("/dashboard", "/v1/jobs")}
        for players in PLAYERS:
            job = site.finish(scripted_job(words=players, explanation=METHOD))
            assert site.result(job)["intervals"]
            pages[f"{players} players"] = (f"/dashboard/jobs/{job['id']}", f"/v1/jobs/{job['id']}/result")
        visitor = Visitor(site).sign_in(site.key("read"))
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(
            base_url=site.url
        )
        page.goto("/")
        page.get_by_label("API key").fill(visitor.key)
        page.keyboard.press("Enter")
        page.wait_for_url("/dashboard")
        print("page | kB | server ms | API's JSON ms | painted ms")
        for name, (path, api_path) in pages.items():
            figures = [
                len(visitor.http.get(path).content) / 1000,
                milliseconds(visitor.http, path, 21),
                milliseconds(site.admin, api_path, 21),
                median(painted(page, path) for _ in range(5)),
            ]
            print(name, *(f"{figure:.1f}" for figure in figures), sep=" | ", flush=True)


if __name__ == "__main__":
    main()
