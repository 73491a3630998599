import json
import os
import subprocess
import sys
from pathlib import Path

from tests.engine.builders import chat

EXAMPLE = Path(__file__).parents[2] / "examples" / "plugin"


def test_the_installed_example_adds_one_of_each_kind(tmp_path):
    site, config = tmp_path / "site", tmp_path / "apportion.toml"
    install = ["pip", "install", "--quiet", "--no-deps", "--no-build-isolation", "--target", site, EXAMPLE]
    subprocess.run([sys.executable, "-m", *install], check=True)
    config.write_text('[[models]]\nkind = "parrot"\nmodel_id = "twice"\ntimes = 2\n')
    request = chat(
        "Well, if it rains, stay in", backend={}, players="clauses", value_fn="length", estimator="alone"
    )
    finished = subprocess.run(
        [Path(sys.executable).with_name("apportion"), "explain", "-", "--json", "--config", config],
        input=json.dumps(request).encode(),
        env=os.environ | {"PYTHONPATH": str(site)},
        stdout=subprocess.PIPE,
        check=True,
    )
    result = json.loads(finished.stdout)
    assert [label["text"] for label in result["labels"]] == ["Well,", "if it rains,", "stay in"]
    assert (result["estimator"], result["values"]) == ("alone", [2, 6, 4])
