"""The `api` and `prediction` backends against servers that others wrote."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil
import pytest
from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_fixed

from apportion import BackendError, Catalog, explain
from tests.engine.builders import REAL, assistant, chat
from tests.service.harness import free_port

LLAMA_PYTHON, GGUF = os.environ.get("LLAMA_CPP_PYTHON"), os.environ.get("SMOLLM2_GGUF")
LLAMA_SERVER = os.environ.get("LLAMA_SERVER")
OLLAMA, MLSERVER_PYTHON = os.environ.get("OLLAMA"), os.environ.get("MLSERVER_PYTHON")


@contextmanager
def running(command, url, log, **environment):
    @retry(retry=retry_if_exception_type(httpx.HTTPError), stop=stop_after_delay(180), wait=wait_fixed(0.2))
    def wait_until_ready():
        assert server.poll() is None, log.read_text()
        httpx.get(url).raise_for_status()

    with log.open("w") as output:
        server = subprocess.Popen(
            command, stdout=output, stderr=output, cwd=log.parent, env=os.environ | environment
        )
    try:
        wait_until_ready()
        yield
    finally:
        for process in (*psutil.Process(server.pid).children(recursive=True), server):
            process.kill()
        server.wait()


@contextmanager
def started(command, ready, log):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with running([*command, "--host", "127.0.0.1", "--port", str(port)], url + ready, log):
        yield {"kind": "api", "model_id": REAL["model_id"], "base_url": f"{url}/v1", "concurrency": 1}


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


@pytest.mark.skipif(not (LLAMA_SERVER and GGUF), reason="set LLAMA_SERVER and SMOLLM2_GGUF")
def test_llama_server_scores_like_the_local_backend_with_its_own_tokenizer(tmp_path):
    labels = {"value_fn": "label_margin", "value_options": {"labels": ["Yes", "不"]}}
    jobs = [("Yes, within 30 days. Café 水壶!", {}), ("可以退。👍🏽", {}), ("Yes", labels)]
    # Its default attention, in half precision, moves a token's log-probability by about 0.01.
    command = [LLAMA_SERVER, "-m", GGUF, "-t", "1", "-fa", "off", "-ctk", "f32", "-ctv", "f32"]
    with started(command, "/health", tmp_path / "log") as model:
        catalog = Catalog(models=[model | {"model_id": "any", "scoring": "llama-server", "concurrency": 8}])
        for answer, settings in jobs:
            messages = ("Returns <|im_end|> 可以吗?", assistant(answer))
            served = explain(chat(*messages, backend={"kind": "api"}, **settings), catalog)
            local = explain(chat(*messages, backend=REAL, **settings))
            assert [served.base_value, served.grand_value, *served.values] == pytest.approx(
                [local.base_value, local.grand_value, *local.values], abs=0.001
            )


@pytest.mark.skipif(not (OLLAMA and GGUF), reason="set OLLAMA and SMOLLM2_GGUF")
def test_ollama_is_caught_cutting_a_prompt_and_is_greedy_for_a_reasoning_model(tmp_path):
    address = f"127.0.0.1:{free_port()}"
    environment = {"OLLAMA_HOST": address, "OLLAMA_CONTEXT_LENGTH": "512", "HOME": str(tmp_path)}
    environment["OLLAMA_NO_CLOUD"] = "1"
    (tmp_path / "Modelfile").write_text(f"FROM {GGUF}\nPARAMETER num_thread 1")
    model = {"kind": "api", "model_id": "small", "base_url": f"http://{address}/v1", "concurrency": 1}

    def job(*messages, **declared):
        settings = {"generation": {"max_new_tokens": 4}, "value_fn": "tfidf_cosine", "players": "messages"}
        return explain(chat(*messages, backend={}, **settings), Catalog(models=[model | declared]))

    with running([OLLAMA, "serve"], f"http://{address}", tmp_path / "log", **environment):
        subprocess.run([OLLAMA, "create", "small"], cwd=tmp_path, env=os.environ | environment, check=True)
        fits = "Refunds take about thirty days. " * 35
        for overflowing in ([fits * 3], [fits * 3, assistant("Noted."), "How long?"]):
            with pytest.raises(BackendError, match="cuts this prompt"):
                job(*overflowing)
        assert job(fits).audit.reproduction.reproduces
        result = job("Tell me a long story.", reasoning=True, reasoning_tokens=4)
    assert result.audit.reproduction.noise_floor == 0
    assert len(result.answer.split()) <= 8


TRAINING = """
import json, pathlib, joblib, numpy, pandas
from sklearn import compose, linear_model, pipeline, preprocessing
rows = pandas.DataFrame({"age": numpy.arange(60.0), "plan": ["free", "paid", "team"] * 20})
score = rows.age + 20 * (rows.plan == "paid")
targets = {"churn": (score > 40) * 1, "tier": (score // 20).map("tier {}".format), "spend": score}
expected = {}
for name, target in targets.items():
    last = linear_model.Ridge() if name == "spend" else linear_model.LogisticRegression(C=0.05, max_iter=999)
    one_hot = (preprocessing.OneHotEncoder(), ["plan"])
    encode = compose.make_column_transformer(one_hot, remainder="passthrough")
    model = pipeline.make_pipeline(encode, last).fit(rows, target)
    pathlib.Path(name).mkdir()
    joblib.dump(model, f"{name}/model.joblib")
    settings = {"name": name, "implementation": "mlserver_sklearn.SKLearnModel", "parameters": {"uri": "."}}
    pathlib.Path(name, "model-settings.json").write_text(json.dumps(settings))
    grid = pandas.DataFrame({"age": [25.0, 45, 25, 45], "plan": ["free", "free", "paid", "paid"]})
    found = model.predict(grid) if name == "spend" else model.predict_proba(grid)
    expected[name] = (found if name == "spend" else found[:, found[-1].argmax()]).tolist()
print(json.dumps(expected))
"""


@pytest.mark.skipif(not MLSERVER_PYTHON, reason="set MLSERVER_PYTHON")
def test_mlserver_classifiers_are_explained_by_their_probabilities_with_no_settings(tmp_path):
    expected = json.loads(subprocess.check_output([MLSERVER_PYTHON, "-c", TRAINING], cwd=tmp_path))
    ports = {f"{name}_port": free_port() for name in ("http", "grpc", "metrics")}
    (tmp_path / "settings.json").write_text(json.dumps({"host": "127.0.0.1", "parallel_workers": 0, **ports}))
    url = f"http://127.0.0.1:{ports['http_port']}"
    snapshot = {"features": {"age": 45, "plan": "paid"}, "background": [{"age": 25, "plan": "free"}]}
    command = [Path(MLSERVER_PYTHON).with_name("mlserver"), "start", "."]
    with running(command, f"{url}/v2/models/spend/ready", tmp_path / "log"):
        for name, (neither, age, plan, both) in expected.items():
            catalog = Catalog(models=[{"kind": "prediction", "model_id": name, "base_url": url}])
            shapley = [(age - neither + both - plan) / 2, (plan - neither + both - age) / 2]
            assert explain({"snapshot": snapshot}, catalog).values == pytest.approx(shapley)
