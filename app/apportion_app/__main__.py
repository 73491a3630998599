"""`python -m apportion_app`, with which `apportion serve` starts the API."""

from apportion_app.cli import main

main()
