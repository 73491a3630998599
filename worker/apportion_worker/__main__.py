"""`python -m apportion_worker [MODEL ...]`, which `apportion worker` and `apportion serve` run."""

import sys

from apportion_store.core import open_store
from apportion_store.errors import SetupError
from apportion_store.logs import configure_logs
from apportion_store.settings import load_settings
from apportion_worker.process import WorkerProcess

try:
    settings = load_settings()
    configure_logs(settings.log_level)
    process = WorkerProcess(open_store(settings), sys.argv[1:])
except SetupError as error:
    sys.exit(f"error: {error}")
process.run()
