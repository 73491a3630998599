"""The `api` backend against servers that others wrote."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_fixed

from apportion import BackendError, Catalog, explain
from tests.engine.builders import REAL, assistant, chat
from tests.service.harness import free_port

LLAMA_PYTHON, GGUF = os.environ.get("LLAMA_CPP_PYTHON"), os.environ.get("SMOLLM2_GGUF")


@contextmanager
def started(command, ready, log):
    port = free_port()
    url = f"http://127.0.0.1:{port}"

    @retry(
        retry=retry_if_exception_type(httpx.TransportError), stop=stop_after_delay(180), wait=wait_fixed(0.2)
    )
    def wait_until_ready():
        assert server.poll() is None, log.read_text()
        httpx.get(url + ready).raise_for_status()

    with log.open("w") as output:
        server = subprocess.Popen(
            [*command, "--host", "127.0.0.1", "--port", str(port)], stdout=output, stderr=output
        )
    try:
        wait_until_ready()
        yield {"kind": "api", "model_id": REAL["model_id"], "base_url": f"{url}/v1", "concurrency": 1}
    finally:
        server.kill()
        server.wait()


def test_transformers_serve_generates_what_the_local_backend_does(tmp_path):
    command = [
        Path(sys.executable).with_name("transformers"),
        "serve",
        REAL["model_id"],
        "--dtype",
        "float32",
    ]
    settings = {"generation": {"max_new_tokens": 7}, "value_fn": "tfidf_cosine", "noise_repeats": 1}
    with started(command, "/health", tmp_path / "log") as model:
        served = explain(chat("France's capital?", backend={}, **settings), Catalog(models=[model]))
        with pytest.raises(BackendError, match=r"answered 4|ignored `echo`"):
            explain(
                chat("Hi", assistant("Hello."), backend={"kind": "api"}),
                Catalog(models=[model | {"scoring": "text"}]),
            )
    local = explain(chat("France's capital?", backend=REAL, **settings))
    assert served.answer == local.answer
    assert served.values == pytest.approx(local.values)
    assert served.audit.reproduction.noise_floor == 0


@pytest.mark.skipif(not (LLAMA_PYTHON and GGUF), reason="set LLAMA_CPP_PYTHON and SMOLLM2_GGUF")
def test_llama_cpp_python_scores_like_the_local_backend(tmp_path):
    messages = ("Can I return it?", assistant("Yes, within 30 days. Café 水壶!"))
    # Older converters do not find the rotary base in the config of transformers 5.
    command = [LLAMA_PYTHON, "-m", "llama_cpp.server", "--model", GGUF, "--rope_freq_base", "100000"]
    with started(command, "/v1/models", tmp_path / "log") as model:
        served = explain(
            chat(*messages, backend={"kind": "api"}), Catalog(models=[model | {"scoring": "text"}])
        )
    local = explain(chat(*messages, backend=REAL))
    assert served.value_fn == "tf_logprob"
    assert [served.base_value, served.grand_value, *served.values] == pytest.approx(
        [local.base_value, local.grand_value, *local.values], abs=0.001
    )
