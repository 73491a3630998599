"""Images and audio are sealed, digested, bundled and erased like text."""

import re
import zipfile
from hashlib import sha256
from io import BytesIO

from redis import Redis

from apportion_store.jobs import get_job
from tests.media.samples import QUESTION, audio, b64, bursts, image, noise, recorded, saved, showing
from tests.service.harness import children, run_command


def in_redis(service):
    command = " ".join(children(service.process, "redis-server")[0].cmdline())
    with Redis(unix_socket_path=re.search(r"/\S+redis\.sock", command)[0]) as redis:
        hashes = redis.scan_iter(_type="hash")
        return [*redis.keys(), *(value for key in hashes for value in redis.hvals(key))]


def test_media_are_in_the_bundle_and_nowhere_else_and_after_erasure_nowhere(service, client, tmp_path):
    files = [saved(noise(7)), recorded(bursts(hiss=0.01))]
    body = {
        "messages": [showing(image(files[0]), audio(files[1]), QUESTION)],
        "config": {"backend": {"kind": "mock"}, "explanation": {"zoom": 4}},
    }
    job = service.final(client.post("/v1/jobs", json=body).json(), client)
    path = f"/v1/jobs/{job['id']}"
    assert [one["medium"] for one in service.result(job, client)["labels"]] == ["image", *["audio"] * 3]
    (bundle := tmp_path / "bundle.zip").write_bytes(client.get(f"{path}/bundle").content)
    request = zipfile.ZipFile(BytesIO(bundle.read_bytes())).read("request.json")
    assert all(b64(file).encode() in request for file in files)
    assert run_command("verify", bundle, "--key", service.data_dir / "signing.pub")[0] == 0

    def everything_kept():
        stored = [one.read_bytes() for one in service.data_dir.rglob("*") if one.is_file()]
        served = [client.get(one).content for one in (f"{path}/manifest", f"{path}/envelope", "/v1/chain")]
        return b"".join([*stored, *served, service.log.encode(), *in_redis(service)])

    # A bare digest would show that a job held a known file.
    traces = [
        trace
        for file in files
        for trace in (file[3000:3030], b64(file)[4000:4040].encode(), sha256(file).hexdigest().encode())
    ]
    secret = get_job(service.store, client.tenant, job["id"]).secret_bytes
    assert [trace for trace in [*traces, secret] if trace in everything_kept()] == [secret]
    assert client.delete(path).status_code == 204
    kept = everything_kept()
    assert not any(trace in kept for trace in [*traces, secret[:32], secret[32:]])
    assert client.get(f"{path}/verification").json()["verified"]


def test_a_phones_photograph_needs_no_setting(service, client):
    photograph = saved(noise(0, (2600, 2000)), "JPEG", quality=90)
    body = {"messages": [showing(image(photograph), QUESTION)], "config": {"backend": {"kind": "mock"}}}
    assert len(photograph) > service.store.settings.max_body_bytes
    assert service.finish(body, client)["status"] == "succeeded"
    assert client.post("/v1/study-plans", json={"snapshots": [body]}).status_code == 200
