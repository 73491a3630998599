"""`apportion verify` and `apportion verify-chain`: offline checks for auditors."""

import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from apportion_app.commands.options import ConfigFile
from apportion_store.errors import SetupError

if TYPE_CHECKING:
    from apportion_store.archive.envelopes import TrustedKeys
    from apportion_store.archive.proof import Files

File = Annotated[Path, Argument(exists=True, dir_okay=False)]
Keys = Annotated[
    list[Path],
    Option("--key", exists=True, help="A public key that you trust, or a folder of *.pub files. Repeat it."),
]
CANNOT_CHECK = 3
"""The exit code. A failed check has 1, and a mistyped command 2."""
_PEM = re.compile(rb"-----BEGIN PUBLIC KEY-----.+?-----END PUBLIC KEY-----", re.DOTALL)


def verify(
    bundle: File,
    key: Keys,
    replay: Annotated[int, Option(min=0, help="Evaluate this many stored coalitions with the model.")] = 0,
    config: ConfigFile = None,
) -> None:
    """Check a bundle's signature and digests, and recompute its values from its ledger."""
    from apportion.verification import TOLERANCE
    from apportion_store.archive.envelopes import Mismatch
    from apportion_store.archive.proof import CannotCheck, open_bundle, prove

    try:
        with open_bundle(bundle) as files:
            proof = prove(files, _read_keys(key))
            manifest = proof.manifest
            print(f"OK: job {manifest['job_id']} of {manifest['tenant']}, {manifest['status']}")
            print(f"The signature and {len(files) - 1} digests hold.")
            if proof.recomputed:
                print(f"The {manifest['estimand']} values follow from the ledger, within {TOLERANCE:g}.")
            else:
                reason = "has no result" if manifest["ledger_kept"] else "kept no ledger"
                print(f"No values were recomputed: the job {reason}.")
            if replay:
                _replay(files, replay, config)
    except CannotCheck as unchecked:
        print(f"CANNOT CHECK: {unchecked}")
        print("The signature and the digests hold. The values may be right or wrong.")
        sys.exit(CANNOT_CHECK)
    except Mismatch as mismatch:
        sys.exit(f"FAILED: {mismatch}")


def verify_chain(
    chain: File,
    head: Annotated[
        Path, Option(exists=True, dir_okay=False, help="From /v1/chain/head, at any earlier time.")
    ],
    key: Keys,
) -> None:
    """Check that no record of a chain from /v1/chain was changed, removed or moved."""
    from apportion_store.archive.envelopes import Mismatch
    from apportion_store.archive.proof import prove_chain

    try:
        with chain.open("rb") as envelopes:
            length = prove_chain(filter(bytes.strip, envelopes), head.read_bytes(), _read_keys(key))
    except Mismatch as mismatch:
        sys.exit(f"FAILED: {mismatch}")
    print(f"OK: {length} records, unbroken, and the head is among them.")


def _read_keys(paths: list[Path]) -> "TrustedKeys":
    from apportion_store.archive.envelopes import trusted_keys

    files = [file for path in paths for file in (sorted(path.glob("*.pub")) if path.is_dir() else [path])]
    try:
        if keys := trusted_keys(pem for file in files for pem in _PEM.findall(file.read_bytes())):
            return keys
    except (OSError, ValueError) as error:
        raise SetupError(f"cannot read a --key: {error}") from None
    raise SetupError("--key holds no public key in PEM form; give the service's signing.pub")


def _replay(files: "Files", count: int, config: Path | None) -> None:
    from apportion.errors import BackendError, RequestError
    from apportion.verification import replay
    from apportion_store.archive.proof import ledger_in, whole
    from apportion_store.plans import plan_again
    from apportion_store.settings import load_settings

    if "ledger.jsonl" not in files or not (ledger := ledger_in(files)).payoffs:
        raise SetupError("this bundle holds no coalitions to replay")
    try:
        plan = plan_again(whole(files, "request.json"), whole(files, "plan.json"), load_settings(config))
        drift = replay(plan, ledger, count)
    except (RequestError, BackendError) as error:
        raise SetupError(f"cannot replay: {error}. --config must declare the manifest's model") from None
    print(f"Replayed {min(count, len(ledger.payoffs))} coalitions. The largest drift is {drift:.3g}.")
