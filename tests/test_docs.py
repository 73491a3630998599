"""The examples in the README and the docs run as written."""

import re
from pathlib import Path

import pytest

from apportion import Catalog, explain
from apportion.schema.parsing import decode
from apportion_store.settings import load_settings
from tests.engine.builders import REAL, plan

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language, holding=""):
    return [
        pytest.param(block, id=f"{page.name}-{index}")
        for page in PAGES
        for index, block in enumerate(
            re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)
        )
        if holding in block
    ]


@pytest.mark.parametrize("body", blocks("json", '"snapshot"'))
def test_requests(body):
    endpoint = {"kind": "prediction", "model_id": "delivery-time", "base_url": "http://127.0.0.1:1"}
    planned = plan(body, Catalog(models=[REAL, endpoint]))
    assert planned.evaluations >= 2
    if planned.declaration.kind == "transformers" and planned.evaluations <= 16:
        assert len(explain(decode(body)).values) == planned.task.n


@pytest.mark.parametrize("text", blocks("toml"))
def test_config_files(text, tmp_path):
    (tmp_path / "config.toml").write_text(text)
    assert load_settings(tmp_path / "config.toml") != load_settings() or "[encoders]" in text


@pytest.mark.parametrize("code", blocks("python", "import apportion"))
def test_python(code):
    assert "assert " in code, "an example shows its result with an assert"
    exec(code, {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings]
