import random

from apportion_store.archive.erasure import erase_job
from apportion_store.core import open_store
from apportion_store.queue.ending import cancel
from apportion_store.queue.submission import submit
from apportion_store.settings import ServiceSettings
from tests.store.steps import admin, submission


def test_no_copy_of_an_erased_secret_stays_in_any_page_as_the_table_grows(tmp_path):
    store, rng = open_store(ServiceSettings(data_dir=tmp_path)), random.Random(0)
    caller, kept, erased = admin(store), [], []
    for _ in range(6):
        kept += submit(store, [submission(store, caller)] * 60)
        for _ in range(15):
            erased.append(cancel(store, kept.pop(rng.randrange(len(kept)))))
            erase_job(store, caller, erased[-1])
    content = b"".join(path.read_bytes() for path in tmp_path.glob("apportion.db*"))
    assert all(job.secret_bytes in content for job in kept)
    assert not any(
        job.secret_bytes[start : start + 16] in content for job in erased for start in range(0, 64, 16)
    )
