"""`python -m app`, with which `apportion serve` starts the API."""

from app.cli import main

main()
