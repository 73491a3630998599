"""What an auditor can check with a bundle, the chain and a public key."""

import base64
import hashlib
import hmac
import io
import json
import zipfile

import pytest
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    PublicFormat,
    load_pem_private_key,
    load_pem_public_key,
)

from tests.service.harness import mock_job, run_command, scripted_job, statement_in, table_job

PARTS = ["envelope.json", "salt", "request.json", "plan.json", "result.json", "ledger.jsonl"]


def unzip(bundle):
    with zipfile.ZipFile(io.BytesIO(bundle)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def signed_bytes(envelope):
    kind, payload = envelope["payloadType"].encode(), base64.b64decode(envelope["payload"])
    return b"DSSEv1 %d %b %d %b" % (len(kind), kind, len(payload), payload)


def signed_again(envelope, statement, key):
    envelope = json.loads(envelope) | {"payload": base64.b64encode(json.dumps(statement).encode()).decode()}
    envelope["signatures"][0]["sig"] = base64.b64encode(key.sign(signed_bytes(envelope))).decode()
    return json.dumps(envelope).encode()


@pytest.fixture
def fetch(service, client):
    return lambda body: unzip(client.get(f"/v1/jobs/{service.finish(body, client)['id']}/bundle").content)


@pytest.fixture
def files(fetch):
    return fetch(scripted_job())


@pytest.fixture
def verify(service, tmp_path):
    def verify(files, *options, key=service.data_dir / "signing.pub"):
        with zipfile.ZipFile(tmp_path / "bundle.zip", "w") as bundle:
            for name, content in files.items():
                bundle.writestr(name, content)
        return run_command("verify", tmp_path / "bundle.zip", "--key", key, *options)

    return verify


def test_a_bundle_verifies_and_its_values_are_recomputed(files, verify):
    assert sorted(files) == sorted(PARTS)
    code, printed = verify(files)
    assert code == 0
    assert "values follow from the ledger" in printed


def test_an_envelope_and_its_digests_verify_with_plain_cryptography(service, files):
    key = load_pem_public_key((service.data_dir / "signing.pub").read_bytes())
    envelope = json.loads(files["envelope.json"])
    signature = base64.b64decode(envelope["signatures"][0]["sig"])
    key.verify(signature, signed_bytes(envelope))
    with pytest.raises(InvalidSignature):
        key.verify(signature, signed_bytes(envelope).replace(b"shapley", b"banzhaf"))
    statement = statement_in(files["envelope.json"])
    assert statement["_type"] == "https://in-toto.io/Statement/v1"
    assert {subject["name"]: subject["digest"] for subject in statement["subject"]} == {
        "salt": {"sha256": hashlib.sha256(files["salt"]).hexdigest()},
        **{
            name: {"hmac-sha256": hmac.digest(files["salt"], files[name], "sha256").hex()}
            for name in PARTS[2:]
        },
    }


@pytest.mark.parametrize("part", PARTS)
def test_changing_or_removing_any_part_fails_and_names_it(files, verify, part):
    content = files[part]
    flipped = [
        content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]
        for at in range(0, len(content), len(content) // 9)
    ]
    altered = [files | {part: other} for other in (*flipped, content[:-1], content + b"0", b"")]
    for bundle in (*altered, {name: files[name] for name in PARTS if name != part}):
        code, printed = verify(bundle)
        assert code == 1
        assert printed.startswith(f"FAILED: {part}: ")


def test_a_key_inside_the_bundle_is_never_trusted(files, verify):
    forger = Ed25519PrivateKey.generate()
    pem = forger.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    forged = signed_again(files["envelope.json"], statement_in(files["envelope.json"]), forger)
    assert verify(files | {"envelope.json": forged, "signing.pub": pem})[1].startswith(
        "FAILED: envelope.json"
    )
    assert verify(files | {"signing.pub": pem})[1].startswith("FAILED: signing.pub")


def test_wrong_values_fail_even_under_the_services_own_signature(service, files, verify):
    result, statement = json.loads(files["result.json"]), statement_in(files["envelope.json"])
    result["values"][0] += 1e-3
    files["result.json"] = json.dumps(result).encode()
    [subject] = [one for one in statement["subject"] if one["name"] == "result.json"]
    subject["digest"]["hmac-sha256"] = hmac.digest(files["salt"], files["result.json"], "sha256").hex()
    key = load_pem_private_key((service.data_dir / "signing.key").read_bytes(), None)
    code, printed = verify(files | {"envelope.json": signed_again(files["envelope.json"], statement, key)})
    assert code == 1
    assert printed.startswith("FAILED: result.json: does not follow from the ledger")


@pytest.mark.parametrize(
    ("body", "absent", "reason"),
    [
        (scripted_job(fault="backend"), "result.json", "has no result"),
        (mock_job(explanation={"archive": {"path": ""}}), "ledger.jsonl", "kept no ledger"),
    ],
)
def test_a_bundle_with_nothing_to_recompute_verifies_and_says_so(fetch, verify, body, absent, reason):
    files = fetch(body)
    assert absent not in files
    code, printed = verify(files)
    assert code == 0
    assert reason in printed


def test_replay_reports_the_drift(fetch, verify):
    assert "Replayed 5 coalitions. The largest drift is 0." in verify(fetch(mock_job()), "--replay", 5)[1]
    assert "--config must declare" in verify(fetch(scripted_job()), "--replay", 5)[1]


def test_after_a_rotation_new_records_have_the_new_key_and_old_ones_still_verify(
    service, client, fetch, verify
):
    old = fetch(table_job())
    assert run_command("keys", "rotate-signing", "--data-dir", service.data_dir)[0] == 0
    new = fetch(table_job())
    assert verify(new)[0] == verify(old, key=service.data_dir / "public-keys")[0] == 0
    assert "public-keys" in verify(old)[1]
    [active] = [key for key in client.get("/v1/signing-keys").json() if key["active"]]
    assert active["pem"] == (service.data_dir / "signing.pub").read_text()
    for job in client.get("/v1/jobs").json()["items"]:
        assert client.get(f"/v1/jobs/{job['id']}/verification").json()["verified"]


def test_a_record_removed_from_the_chain_or_moved_in_it_is_named(service, client, tmp_path):
    jobs = [service.finish(table_job(), client) for _ in range(3)]
    client.delete(f"/v1/jobs/{jobs[0]['id']}")
    (tmp_path / "head").write_bytes(client.get("/v1/chain/head").content)
    service.finish(table_job(), client)
    chain = client.get("/v1/chain").content.splitlines(keepends=True)

    def verify(records):
        (tmp_path / "chain").write_bytes(b"".join(records))
        options = ["--head", tmp_path / "head", "--key", service.data_dir / "public-keys"]
        return run_command("verify-chain", tmp_path / "chain", *options)[1]

    assert verify(chain).startswith("OK: 5 records")
    for index in range(4):
        assert verify(chain[:index] + chain[index + 1 :]).startswith(f"FAILED: record {index + 1}: missing")
        assert verify(chain[:index]).startswith(f"FAILED: record {index + 1}: missing")
    assert verify([chain[1], chain[0], *chain[2:]]).startswith("FAILED: record 1: ")
    key = load_pem_private_key((service.data_dir / "signing.key").read_bytes(), None)
    for index in (1, 3):
        rewritten = signed_again(chain[index], statement_in(chain[index]) | {"note": "new"}, key)
        records = [*chain[:index], rewritten + b"\n", *chain[index + 1 : 4]]
        assert verify(records).startswith(f"FAILED: record {index + 1}: replaced")
