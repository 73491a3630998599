"""Rewrites openapi.json from the app: `python openapi/generate.py`."""

import json
from pathlib import Path

from apportion_app.api import create_app

Path(__file__).with_name("openapi.json").write_text(json.dumps(create_app().openapi(), indent=1) + "\n")
