"""The spec in openapi/ is the app's, and the app keeps to it."""

import json
import subprocess
import sys
from pathlib import Path

from tests.service.harness import mock_job

SPEC = Path(__file__).parents[2] / "openapi" / "openapi.json"
CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
    "allow_header_conformance",
    "ignored_auth",
]


def test_the_stored_spec_is_the_served_one(service):
    served = service.client(None).get("/openapi.json").json()
    assert served == json.loads(SPEC.read_text()), "run `python openapi/generate.py`"


def test_schemathesis_finds_no_server_error_and_no_mismatch(service, client, tmp_path):
    """It runs against a real job, and then against whatever ids and bodies it makes up."""
    job = service.finish(mock_job(), client)
    key = service.key("admin", "metrics", tenant=client.tenant)
    command = [
        Path(sys.executable).with_name("schemathesis"),
        "--config-file",
        tmp_path / "st.toml",
        "run",
        SPEC,
    ]
    options = [
        "--url",
        service.url,
        "-H",
        f"Authorization: Bearer {key}",
        "-c",
        ",".join(CHECKS),
        "--seed",
        "1",
    ]
    size = ["--phases", "examples,fuzzing", "--max-examples", "12", "--suppress-health-check", "all"]
    real_job = f'[[operations]]\ninclude-method = "GET"\nparameters = {{ job_id = "{job["id"]}" }}\n'
    (tmp_path / "st.toml").write_text(real_job)
    run = subprocess.run([*command, *options, *size], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-6000:]
