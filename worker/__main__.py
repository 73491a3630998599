"""`python -m worker [MODEL ...]`, which `apportion worker` and `apportion serve` run."""

import sys

from store.core import open_store
from store.errors import SetupError
from store.logs import configure_logs
from store.settings import load_settings
from worker.process import WorkerProcess

try:
    settings = load_settings()
    configure_logs(settings.log_level)
    process = WorkerProcess(open_store(settings), sys.argv[1:])
except SetupError as error:
    sys.exit(f"error: {error}")
process.run()
