"""The HTTP API, the dashboard and the `apportion` command."""
